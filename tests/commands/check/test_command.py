import gzip
import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from embcli.commands.shared.audit import CODES
from tests.support import (
    ROOT,
    TINY,
    imported_by,
    on_terminal,
    peak_memory,
    run,
    save_table,
    without_colour,
)

WORDS = [f"w{index}" for index in range(100)]


def clean(rows=100, dim=32):
    return np.random.default_rng(0).standard_normal((rows, dim), np.float32)


def findings(*args, **options):
    report = run("check", *args, "--format", "json", **options).json()
    return {finding["code"]: finding for finding in report["findings"]}


@pytest.fixture
def sound(tmp_path):
    return save_table(tmp_path / "sound.safetensors", clean(), WORDS)


@pytest.fixture
def faulty(tmp_path):
    values = clean()
    values[4, 0], values[7], values[30] = np.nan, 0, values[20]
    return save_table(tmp_path / "faulty.safetensors", values, WORDS)


@pytest.fixture
def model(tmp_path, write):
    def make(config, tokens=WORDS, **tokenizer):
        write("model/config.json", json.dumps({"model_type": "bert", **config}))
        write("model/vocab.txt", "".join(f"{token}\n" for token in tokens))
        write("model/tokenizer_config.json", json.dumps(tokenizer))
        tensors = {"embeddings.word_embeddings.weight": clean()}
        tensors["embeddings.position_embeddings.weight"] = clean(16)
        save_file(tensors, tmp_path / "model/model.safetensors")
        return tmp_path / "model"

    return make


def test_the_summary_is_true(sound):
    report, values = run("check", sound, "--format", "json").ok().json(), clean()
    summary, norms = report["summary"], np.linalg.norm(values, axis=1)
    cosines = (values / norms[:, None]) @ (values / norms[:, None]).T
    assert (report["findings"], report["passed"]) == ([], True)
    assert (summary["min"], summary["max"]) == (values.min(), values.max())
    assert summary["norm_median"] == pytest.approx(np.median(norms))
    assert summary["mean_cosine"] == pytest.approx((cosines.sum() - 100) / 9900, abs=1e-6)
    histogram = summary["norm_histogram"]
    wide = np.linalg.norm(values.astype(np.float64), axis=1).clip(*histogram["edges"][::8])
    assert histogram["counts"] == np.histogram(wide, histogram["edges"])[0].tolist()


def test_findings_in_json(faulty):
    found = findings(faulty)
    assert list(found) == ["non-finite", "zero-rows", "duplicate-rows"]
    assert found["non-finite"]["severity"] == "error"
    twins = found["duplicate-rows"]
    assert (twins["count"], twins["ids"], twins["tokens"]) == (2, [20, 30], ["w20", "w30"])
    assert twins["groups"] == [[20, 30]]


def test_exit_codes(faulty):
    assert run("check", faulty).code == 1
    assert run("check", faulty, "--ignore", "non-finite").code == 0
    assert run("check", faulty, "--ignore", "non-finite", "--strict").code == 1
    quiet = ["--ignore", "non-finite,zero-rows", "--ignore", "duplicate-rows"]
    assert run("check", faulty, "--strict", *quiet).code == 0
    run("check", faulty, "--ignore", "zero-row").fails("'zero-row'", "Did you mean zero-rows?")


def test_tsv_has_a_row_for_each_finding(faulty):
    header, *rows = run("check", faulty, "--ignore", "non-finite", "--format", "tsv").tsv()
    assert " ".join(header) == "severity code count message advice ids tensor inherited"
    assert [(row[1], row[5]) for row in rows] == [("zero-rows", "7"), ("duplicate-rows", "20 30")]


def test_the_report_fits_a_terminal_and_escapes_tokens(tmp_path):
    values = clean()
    values[:2] = 0
    table = save_table(tmp_path / "t.safetensors", values, ["\x1b[2J", "x" * 500, *WORDS[2:]])
    screen = without_colour(on_terminal("check", table).ok().out)
    assert "0 (\\x1b[2J)" in screen
    assert screen.index("Rows by norm") < screen.index("zero-rows") < screen.index("Passed")
    assert max(len(line) for line in screen.split("\n") if str(tmp_path) not in line) <= 80


@pytest.mark.parametrize("values", [[[1.0]], [[0.0, 0.0]] * 3, [[np.nan]] * 2, [[1.0], [2.0]]])
@pytest.mark.parametrize("name", ["table", "json", "markdown", "csv"])
def test_degenerate_tables_get_a_report(tmp_path, values, name):
    result = run("check", save_table(tmp_path / "t.safetensors", values), "--format", name)
    assert (result.code, result.err) == (int(np.isnan(values).any()), "")


@pytest.mark.parametrize(
    "config",
    [
        {"vocab_size": 100, "hidden_size": 32},
        {"vocab_size": 100, "hidden_size": 768, "embedding_size": 32},
        {"hidden_size": 1024, "text_config": {"vocab_size": 100, "hidden_size": 32}},
        {"vocab_size": "many", "pad_token_id": -1},
    ],
)
def test_a_configuration_that_agrees(model, config):
    assert findings(model(config)) == {}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"vocab_size": 120}, "120 rows"),
        ({"text_config": {"vocab_size": 90}}, "90 rows"),
        ({"hidden_size": 64}, "hidden_size is 64"),
        ({"pad_token_id": 100}, "padding ID 100"),
    ],
)
def test_a_configuration_that_does_not(model, config, words):
    found = findings(model(config))
    assert list(found) == ["config-mismatch"]
    assert words in found["config-mismatch"]["message"]
    assert findings(model(config), "--tensor", "position") == {}


def test_the_tokenizer_pads_with_another_id(model):
    mismatch = findings(model({"pad_token_id": 0}, pad_token="w3"))["config-mismatch"]
    assert (mismatch["count"], mismatch["ids"]) == (1, [0, 3])


def test_a_token_was_added_and_the_table_not_resized(model):
    found = findings(model({"vocab_size": 100}, additional_special_tokens=["<tool>"]))
    assert list(found) == ["tokens-beyond-table"]
    assert found["tokens-beyond-table"]["tokens"] == ["<tool>"]


def test_spare_rows_are_only_a_note(model):
    assert list(findings(model({"vocab_size": 100}, WORDS[:96]))) == ["rows-without-token"]


@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, lambda data: data.decode().encode("utf-16")]
)
def test_bad_input_ids(sound, write, pack):
    lines = [
        "0 1 99",
        "5,100,100",
        "",
        '{"input_ids": [1, 2], "labels": [-100, 2]}',
        '{"input_ids": [[1, 2], [250]]}',
        "tensor([[1, 2],",
        "        [3, -1]])",
        "[7, 8]",
    ]
    data = write("data", pack("\r\n".join(lines).encode()))
    found = findings(sound, "--input", data)["bad-input-ids"]
    assert (found["ids"], found["lines"], found["occurrences"]) == ([-1, 100, 250], [2, 5, 6], 4)
    assert found["places"][0] == {"line": 2, "pos": 1, "id": 100}
    assert run("check", sound, "--input", data).code == 1


@pytest.mark.parametrize("bad", [100, 2**64 + 5, 10**40])
def test_a_bad_id_deep_in_a_long_stream(sound, bad):
    data = "1 2 3 4 5 6 7 8 9 10 11 12\n" * 80_000 + f"3 {bad}\n"
    report = run("check", sound, "--input", "-", "--format", "json", stdin=data).json()
    assert report["input_ids_checked"] == 960_002
    assert report["findings"][0]["lines"] == [80_001]
    assert report["findings"][0]["ids"] == [min(bad, 2**63 - 1)]


@pytest.mark.parametrize(
    "line",
    ["the cat", "007", "1.5", "[1, 2", "[1, x]", '{"text": "a"}', '{"input_ids": [true]}', "{1"],
)
def test_input_that_is_not_ids_is_refused(sound, write, line):
    run("check", sound, "--input", write("data", f"1 2\n{line}\n")).fails("data, line 2")


def test_empty_input_is_no_silent_pass(sound, write):
    run("check", sound, "--input", write("data", "\n")).fails("data holds no IDs")


def test_stdin_serves_once():
    run("check", "-", "--input", "-").fails("both be standard input")


def test_a_fresh_table_passes_strictly():
    assert run("check", TINY, "--dim", 5, "--strict").ok().out.endswith("no findings.\n")


def test_a_large_fresh_table_is_not_drawn(write):
    vocab = write("vocab.json", '{"a": 0, "<pad>": 70000, "b": 1999999}')
    assert "torch" not in imported_by("check", vocab, "--no-cache")
    report = run("check", vocab, "--format", "json").ok().json()
    (finding,) = report["findings"]
    assert (finding["code"], finding["count"]) == ("rows-without-token", 2_000_000 - 3)
    assert report["not_checked"]


def test_torch_is_not_imported(sound):
    assert "torch" not in imported_by("check", sound)


def test_a_sparse_vocabulary_costs_a_few_numbers_for_each_id(write, tmp_path, sound):
    rows = 2_000_000
    vocab = write("vocab.json", f'{{"a": 0, "b": {rows - 1}}}')
    np.save(tmp_path / "table.npy", clean(rows, 2))
    peak = peak_memory("check", tmp_path / "table.npy", "--vocab", vocab)
    assert peak - peak_memory("check", sound) < 80 * rows


def test_the_manual_has_every_code():
    page = (ROOT / "docs/reference/check.md").read_text()
    assert [code for code in CODES if f"| `{code}` | {CODES[code].severity} |" not in page] == []


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "google-bert/bert-base-uncased",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "FacebookAI/roberta-base",
        "google-t5/t5-small",
        "google/flan-t5-small",
        "openai/whisper-tiny",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
        "google/vit-base-patch16-224",
        "facebook/detr-resnet-50",
    ],
)
def test_real_models_get_no_false_alarm(hub_model, name):
    found = findings(hub_model(name))
    serious = {code for code in found if found[code]["severity"] != "note"}
    assert serious <= {"undertrained", "norm-outliers", "duplicate-rows"}
    if "Smol" in name:
        assert (found["duplicate-rows"]["ids"], found["padding-is-eos"]["ids"]) == ([5, 9], [2])
    if "t5" in name:
        in_table = findings(hub_model(name), "--tensor", "token")["undertrained"]
        assert in_table["tokens"] == ["▁Its", "▁mes"]
        assert found["rows-without-token"]["ids"] == list(range(32100, 32128))
