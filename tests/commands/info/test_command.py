import numpy as np
import pytest

from embcli.core import matrix
from embcli.storage.blob import FileBlob
from tests.support import TINY, on_terminal, run, save_table
from tests.tiny_models import TABLE, model_files, save, sharded, values, write_folder

VALUES = values(6, 4)


def info(*arguments):
    return run("info", *arguments, "--format", "json").ok().json()


def picked(report, keys):
    return [report[key] for key in keys.split()]


def test_a_real_model(hub_model):
    hub_model("FacebookAI/roberta-base")
    report = info("hf:FacebookAI/roberta-base")
    assert picked(report, "format rows dim dtype") == ["safetensors", 50265, 768, "float32"]
    assert picked(report, "tokens padding_idx tied position_offset") == [50265, 1, True, 2]
    assert report["tensor"] == "roberta.embeddings.word_embeddings.weight"
    assert [tensor["role"] for tensor in report["tensors"]] == ["token", "position", "type"]
    assert report["special_tokens"][-1] == {"id": 50264, "token": "<mask>"}


def test_parameters_leave_out_stored_masks(hub_model):
    hub_model("openai-community/gpt2")
    assert info("hf:openai-community/gpt2")["parameters"] == 124_439_808


def test_a_model_on_a_terminal(tmp_path):
    files = model_files(values(8, 16), model_type="gemma", pad_token_id=0)
    files["tokenizer.json"] = model_files(VALUES)["tokenizer.json"]
    screen = on_terminal("info", write_folder(tmp_path, files), env={"NO_COLOR": "1"}).ok().out
    assert f"token  {TABLE}  8 x 16  512 B" in screen
    assert screen.endswith("2 rows have no token, from ID 6 on.\n")
    assert "multiplies each row by 4.0000" in screen
    assert "384, of which this table is 33.3%" in screen


@pytest.mark.parametrize(
    ("head", "stated", "tied", "parameters"),
    [
        (VALUES, False, True, 24),
        (VALUES + 1, True, False, 48),
        (None, True, True, 24),
        (None, None, None, 24),
    ],
)
def test_a_stored_head_outweighs_the_configuration(tmp_path, head, stated, tied, parameters):
    tensors = {TABLE: VALUES} | ({} if head is None else {"lm_head.weight": head.copy()})
    files = model_files(VALUES, tie_word_embeddings=stated) | {"model.safetensors": save(tensors)}
    assert picked(info(write_folder(tmp_path, files)), "tied parameters") == [tied, parameters]


def test_a_missing_shard_leaves_facts_unknown(tmp_path):
    shards = {"a.safetensors": {TABLE: VALUES}, "b.safetensors": {"lm_head.weight": VALUES}}
    write_folder(tmp_path, sharded(model_files(VALUES), shards))
    (tmp_path / "b.safetensors").unlink()
    report = info(tmp_path)
    assert picked(report, "rows tied parameters") == [6, None, None]
    assert [tensor["shape"] for tensor in report["tensors"]] == [[6, 4], None]
    assert "no shard" in run("info", tmp_path).ok().out


def test_a_shard_stands_for_its_model(tmp_path):
    first, second = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
    shards = {first: {TABLE: VALUES}, second: {"lm_head.weight": VALUES + 1}}
    write_folder(tmp_path, sharded(model_files(VALUES, tie_word_embeddings=True), shards))
    for shard in shards:
        assert picked(info(tmp_path / shard), "tensor tied parameters") == [TABLE, False, 48]


def test_candidates_are_listed_when_no_table_can_be_chosen(write):
    path = write("r.safetensors", save({"user_emb.weight": VALUES, "item_emb.weight": VALUES + 1}))
    report = info(path)
    assert picked(report, "tensor rows tied") == [None, None, None]
    assert report.keys() == info(path, "--tensor", "item_emb").keys() == info(TINY).keys()
    assert {tensor["name"] for tensor in report["tensors"]} == {
        "user_emb.weight",
        "item_emb.weight",
    }
    assert "--tensor" in run("info", path).ok().out
    run("info", path, "--stats").fails("--tensor")


def test_a_vocabulary_and_word_vectors(write):
    assert picked(info(TINY, "--dim", 5), "rows dim tokens padding_idx tensors") == [4, 5, 4, 0, []]
    report = info(write("v.txt", "fig 1 2\nyam 3 4\n"))
    assert picked(report, "format rows dim tokens tied") == ["glove-text", 2, 2, 2, None]


def test_a_lone_tensor_is_not_described_as_a_model(write):
    screen = run("info", write("t.safetensors", save({"vectors": VALUES}))).ok().out
    labels = [line.split("  ")[0] for line in screen.splitlines()]
    assert labels[:3] == ["format", "tensor", "reason"]
    assert labels[-3:] == [
        "padding row",
        "",
        "Rows are looked up by ID. --vocab FILE supplies tokens.",
    ]


def test_the_table_is_not_scanned_without_stats(tmp_path, monkeypatch):
    path = save_table(tmp_path / "t.safetensors", values(4000, 100))
    sizes, fill = [], FileBlob.fill

    def counting(self, buffer, offset):
        sizes.append(len(buffer))
        fill(self, buffer, offset)

    monkeypatch.setattr(FileBlob, "fill", counting)
    assert info(path)["bytes"] == 1_600_000
    assert sum(sizes) < 20_000


def test_stats_agree_with_numpy(tmp_path, monkeypatch):
    monkeypatch.setattr(matrix, "BLOCK_VALUES", 64)
    table = (values(500, 8) * 300 + 1000).astype(np.float16)
    table[3], table[7, 1], table[9, 2] = 0, np.nan, np.inf
    wide = table.astype(np.float64)
    finite = wide[np.isfinite(wide)]
    norms = np.linalg.norm(np.delete(wide, [7, 9], axis=0), axis=1)
    stats = info(save_table(tmp_path / "t.safetensors", table), "--stats")["stats"]
    expected = [finite.min(), finite.max(), finite.mean(), finite.std()]
    expected += [0, np.median(norms), norms.mean(), norms.max(), 1, 2]
    assert list(stats.values()) == pytest.approx(expected, rel=1e-12)
    header, line = run("info", tmp_path / "t.safetensors", "--stats", "--format", "tsv").tsv()
    assert dict(zip(header[6:], map(float, line[6:]), strict=True)) == stats


def test_stats_of_nothing_finite(tmp_path):
    path = save_table(tmp_path / "t.safetensors", [[np.nan]])
    assert info(path, "--stats")["stats"]["mean"] is None
    assert "none is finite" in run("info", path, "--stats").ok().out
