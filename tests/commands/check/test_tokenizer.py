"""Tokenizers that the tokenizers library trained, sound and then spoiled."""

import json
import shutil

import pytest
import tokenizers
import transformers

import embcli
from embcli.commands.shared.audit import errors_in
from tests.commands.check.support import (
    TABLE,
    change_json,
    faults,
    only_fault,
    report_of,
    saved,
    tiny_llama,
    trained_tokenizer,
)
from tests.support import run

ROWS = 600


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("bpe"), tiny_llama(True, ROWS), trained_tokenizer(ROWS))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def change_tokenizer(folder, change):
    document = json.loads((folder / "tokenizer.json").read_text())
    change(document)
    (folder / "tokenizer.json").write_text(json.dumps(document))
    return folder


def library(folder):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


def with_token(content, token_id):
    return lambda document: document["added_tokens"].append(
        {**document["added_tokens"][0], "id": token_id, "content": content, "special": False}
    )


def test_a_sound_one_passes_and_the_report_says_what_was_examined(original):
    report = report_of(original, "--strict")
    assert (report["passed"], "the tokenizer" in report["examined"]) == (True, True)
    assert "the values of inner layers" in report["not_examined"]
    assert "data (no --input)" in " ".join(run("check", original).out.split())
    assert "the tokenizer" not in report_of(original, "--tensor", "token")["examined"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda d: d["post_processor"]["special_tokens"]["<s>"].update(ids=[101]), "ID 101"),
        (lambda d: d["model"]["merges"].append(["no", "such"]), "failed"),
        (lambda d: d.update(normalizer={"type": "Unheard"}), "failed"),
        (lambda d: d["model"]["vocab"].update(twin=300), "share ID 300"),
        (lambda d: d["added_tokens"][1].update(id=7), "ID 7"),
        (with_token("<new>", 300), "ID 300"),
        (lambda d: d.pop("model"), "damaged"),
    ],
)
def test_a_broken_one_is_an_error(folder, change, said):
    finding = faults(change_tokenizer(folder, change))["tokenizer-broken", TABLE]
    assert (finding["severity"], said in finding["message"]) == ("error", True), finding["message"]


def test_a_file_that_is_cut_short(folder):
    path = folder / "tokenizer.json"
    path.write_bytes(path.read_bytes()[:5000])
    assert only_fault(folder)["code"] == "tokenizer-broken"


def test_files_that_disagree(folder):
    vocab = library(folder).get_vocab()
    (folder / "vocab.json").write_text(json.dumps(vocab))
    assert faults(folder) == {}
    change_json(folder / "vocab.json", a=vocab["b"], b=vocab["a"])
    assert "vocab.json gives '" in only_fault(folder)["message"]
    (folder / "vocab.json").unlink()
    change_json(folder / "tokenizer_config.json", added_tokens_decoder={"9": {"content": "</s>"}})
    assert "tokenizer_config.json gives '</s>' the ID 9" in only_fault(folder)["message"]


@pytest.mark.filterwarnings("ignore:.*does not follow on")
def test_an_added_id_is_the_one_that_the_library_gives(folder, tmp_path):
    change_tokenizer(folder, with_token("<new>", 5600))
    assert library(folder).token_to_id("<new>") == ROWS
    finding = only_fault(folder)
    assert (finding["code"], finding["ids"]) == ("tokens-beyond-table", [ROWS])
    embcli.edit(folder, tmp_path / "fixed", fix=True)
    table = embcli.open_table(tmp_path / "fixed")
    assert (table.rows, table.vocab.token(ROWS)) == (ROWS + 1, "<new>")


def test_lost_merges(folder):
    merges = json.loads((folder / "tokenizer.json").read_text())["model"]["merges"]
    change_tokenizer(folder, lambda d: d["model"].update(merges=merges[:20]))
    finding, loaded = only_fault(folder), library(folder)
    assert (finding["code"], finding["count"] > 250) == ("unreachable-tokens", True)
    assert all(len(loaded.model.tokenize(token)) > 1 for token in finding["tokens"])


def test_a_normaliser_that_hides_capitals(folder):
    finding = only_fault(
        change_tokenizer(folder, lambda d: d.update(normalizer={"type": "Lowercase"}))
    )
    assert finding["code"] == "unreachable-tokens"
    assert all(token[1:] != token[1:].lower() for token in finding["tokens"])


@pytest.mark.parametrize(
    ("token", "said"), [("igh", "cuts"), ("café", "decodes as"), (" lightly", None), ("<x>", None)]
)
def test_added_tokens_that_harm(original, tmp_path, token, said):
    tokenizer = transformers.AutoTokenizer.from_pretrained(original)
    tokenizer.add_tokens([token])
    harms = tokenizer.tokenize(" light") != ["Ġlight"]
    harms |= tokenizer.decode(tokenizer.encode(token, add_special_tokens=False)) != token
    found = faults(saved(tmp_path, tiny_llama(True, len(tokenizer)), tokenizer))
    finding = found.get(("added-token-conflict", TABLE))
    assert bool(finding) == bool(said) == harms
    assert not said or (said in finding["message"] and finding["tokens"] == [token])


@pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L6-v2"]
)
def test_real_tokenizers_are_sound(hub_model, name):
    assert embcli.check(hub_model(name) / "tokenizer.json", strict=True).passed


def test_the_errors_that_an_edit_looks_for_include_a_stray_merge(folder):
    assert errors_in(embcli.open_source(folder)) == []
    change_tokenizer(folder, lambda d: d["model"]["merges"].append(["a", "nothing"]))
    assert [each.code for each in errors_in(embcli.open_source(folder))] == ["tokenizer-broken"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda document: document["model"]["merges"].pop(), "splits"),
        (lambda document: document.update(decoder=None), "decodes"),
    ],
)
def test_small_losses_show_against_the_baseline(original, folder, change, said):
    change_tokenizer(folder, change)
    finding = only_fault(folder, "--baseline", original)
    assert (finding["code"], said in finding["message"]) == ("settings-changed", True)
