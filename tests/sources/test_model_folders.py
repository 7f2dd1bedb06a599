import numpy as np
import pytest
import torch

import embcli
from tests.support import run, same_bits, save_table
from tests.tiny_models import (
    TABLE,
    as_json,
    model_files,
    save,
    sharded,
    torch_bytes,
    values,
    write_folder,
    write_gguf,
)

VALUES = values(6, 4)
FILES = model_files(VALUES, pad_token_id=2)
SHARDS = {
    "model-00001-of-00002.safetensors": {"lm_head.weight": values(6, 4, seed=1)},
    "model-00002-of-00002.safetensors": {TABLE: VALUES},
}


def assert_is_the_model(source):
    table = embcli.open_table(source)
    assert same_bits(table.lookup(["w5", "w0"]), VALUES[[5, 0]])
    assert table.padding == (2, "config.json")
    return table


@pytest.mark.parametrize("name", ["", "config.json", "model.safetensors"])
def test_the_folder_or_one_of_its_files(tmp_path, name):
    write_folder(tmp_path, {**FILES, "preprocessor_config.json": b"{}"})
    contents = assert_is_the_model(tmp_path / name).contents
    assert contents.format == "safetensors"
    assert contents.folder.read_small("preprocessor_config.json") == b"{}"
    assert contents.folder.read_small("absent.json") is None
    assert contents.folder.read_small(f"../{tmp_path.name}/config.json") is None
    assert contents.folder.for_transformers() == (str(tmp_path), None)


@pytest.mark.parametrize("name", ["", "model.safetensors.index.json", list(SHARDS)[1]])
def test_only_the_shard_with_the_table_need_exist(tmp_path, name):
    write_folder(tmp_path, sharded(FILES, SHARDS))
    (tmp_path / next(iter(SHARDS))).unlink()
    assert_is_the_model(tmp_path / name)
    run("lookup", tmp_path, "0", "--tensor", "head").fails("00001-of-00002.safetensors is missing")


def test_links_are_followed(tmp_path):
    store, folder = write_folder(tmp_path / "store", sharded(FILES, SHARDS)), tmp_path / "model"
    folder.mkdir()
    for file in store.iterdir():
        (folder / file.name).symlink_to(file)
    assert_is_the_model(folder)


@pytest.mark.parametrize("shard", ["../other.safetensors", "/tmp/x", "a/../../x", "C:x", "..\\x"])
def test_a_shard_outside_the_folder_is_refused(tmp_path, shard):
    write_folder(
        tmp_path, {"model.safetensors.index.json": as_json({"weight_map": {TABLE: shard}})}
    )
    run("lookup", tmp_path, "0").fails("outside its folder")


def test_an_index_that_disagrees_with_its_shard(tmp_path):
    files = sharded(FILES, SHARDS) | {list(SHARDS)[1]: save({"other": VALUES})}
    run("lookup", write_folder(tmp_path, files), "0").fails("does not hold", TABLE)


def test_torch_weights(tmp_path):
    weights = torch_bytes({TABLE: torch.from_numpy(VALUES)})
    write_folder(tmp_path, {**FILES, "pytorch_model.bin": weights, "training_args.bin": b"x"})
    (tmp_path / "model.safetensors").unlink()
    assert assert_is_the_model(tmp_path).contents.format == "torch"
    (tmp_path / "pytorch_model.bin").rename(tmp_path / "best.pt")
    assert_is_the_model(tmp_path)
    (tmp_path / "last.pt").write_bytes(weights)
    run("lookup", tmp_path, "0").fails("several files of weights: best.pt and last.pt")


def test_a_single_gguf_keeps_its_own_vocabulary(tmp_path):
    write_folder(tmp_path, {"tokenizer.json": FILES["tokenizer.json"]})
    write_gguf(tmp_path / "tiny.gguf", VALUES, list("abcdef"))
    assert same_bits(embcli.open_table(tmp_path).lookup("f"), VALUES[5])
    assert run("info", tmp_path, "--format", "json").json()["tied"] is True


def test_a_folder_with_no_weights_is_only_a_vocabulary(tmp_path):
    run("lookup", tmp_path, "0").fails("holds no weights")
    write_folder(tmp_path, {"tokenizer.json": FILES["tokenizer.json"]})
    run("lookup", tmp_path, "0").fails("holds no weights", "--vocab")
    assert embcli.open_table("random:6", vocab=tmp_path).vocab.token(4) == "w4"


def test_other_files_in_the_folder_do_not_adopt_its_vocabulary(tmp_path):
    write_folder(tmp_path, {**FILES, "probe.safetensors": save({TABLE: VALUES})})
    stranger = embcli.open_table(tmp_path / "probe.safetensors")
    assert (len(stranger.vocab), stranger.padding_idx) == (0, None)
    save_table(tmp_path / "model.safetensors", VALUES, list("abcdef"), 5)
    for source in (tmp_path, tmp_path / "model.safetensors"):
        table = embcli.open_table(source)
        assert (table.vocab.token(0), table.padding_idx) == ("a", 5)


def test_weights_with_a_vocabulary_but_no_configuration_get_a_note(tmp_path):
    write_folder(tmp_path, {name: FILES[name] for name in ("model.safetensors", "tokenizer.json")})
    assert (
        "vocabulary in its folder" in run("lookup", tmp_path / "model.safetensors", "w1").ok().err
    )


@pytest.mark.parametrize(
    ("config", "settings", "expected"),
    [
        ({"text_config": {"pad_token_id": 3}}, {}, (3, "config.json")),
        ({"decoder": {"pad_token_id": 3}, "pad_token_id": None}, {}, (3, "config.json")),
        ({"pad_token_id": 1}, {"pad_token": "w4"}, (1, "config.json")),
        ({"pad_token_id": -1}, {"pad_token": {"content": "w4"}}, (4, "the tokenizer")),
        ({"pad_token_id": -1}, {}, None),
        ({"pad_token_id": True}, {"pad_token": 7}, None),
    ],
)
def test_where_the_padding_id_comes_from(tmp_path, config, settings, expected):
    files = model_files(VALUES, **config) | {"tokenizer_config.json": as_json(settings)}
    table = embcli.open_table(write_folder(tmp_path, files))
    assert table.padding == expected if expected else table.padding_idx is None
    assert table.vocab.declared_padding_id == (4 if "w4" in str(settings) else None)


def test_a_token_added_with_no_row_for_it(tmp_path):
    files = {"added_tokens.json": as_json({"<new>": 9}), **FILES}
    result = run("lookup", write_folder(tmp_path, files), "<new>")
    result.fails("does not follow on", "ID 6 ('<new>')", "resize the table")


@pytest.mark.parametrize("name", FILES)
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1234\n"
    run("lookup", write_folder(tmp_path, {**FILES, name: pointer}), "0").fails(name, "git lfs pull")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.json", "[]"),
        ("config.json", "{"),
        ("tokenizer_config.json", '{"added_tokens_decoder": {"x": {}}}'),
        ("added_tokens.json", '{"a": "b"}'),
        ("added_tokens.json", '{"a": 1000000000000}'),
    ],
)
def test_damaged_settings_name_their_file(tmp_path, name, text):
    run("lookup", write_folder(tmp_path, {**FILES, name: text.encode()}), "0").fails(name)


@pytest.mark.parametrize(
    ("table", "companion", "text"),
    [
        ("t.npy", "t.vocab.txt", "a\nb\nc\n"),
        ("t.npy", "t.npy.vocab.json", '["a", "b", "c"]'),
        ("tensors.tsv", "metadata.tsv", "a\nb\nc\n"),
        ("t.tsv", "t.metadata.tsv", "word\tcount\na\t1\nb\t1\nc\t1\n"),
    ],
)
def test_a_plain_file_takes_its_companion_with_a_note(tmp_path, table, companion, text):
    path = tmp_path / table
    np.save(path, VALUES[:3]) if table == "t.npy" else np.savetxt(path, VALUES[:3], delimiter="\t")
    (tmp_path / companion).write_text(text)
    result = run("lookup", path, "c")
    assert result.tsv()[1][2] == "2"
    assert f"using the tokens in {tmp_path / companion}" in result.err


def test_a_companion_of_another_size_is_not_used(tmp_path):
    np.save(tmp_path / "t.npy", VALUES)
    (tmp_path / "t.vocab.txt").write_text("a\nb\n")
    run("lookup", tmp_path / "t.npy", "a").fails("2 tokens for 6 rows", "no vocabulary")


def test_a_fairseq_checkpoint_takes_its_dictionary(tmp_path):
    weights = {"model": {"decoder.embed_tokens.weight": torch.from_numpy(VALUES)}}
    write_folder(tmp_path, {"best.pt": torch_bytes(weights), "dict.txt": b"fig 9\nyam 4\n"})
    table = embcli.open_table(tmp_path / "best.pt")
    assert same_bits(table.lookup("fig"), VALUES[4])
    assert table.padding_idx == 1


def test_vocab_json_takes_its_merges(hub_model):
    result = run("lookup", hub_model("openai-community/gpt2") / "vocab.json", "--text", "a king")
    assert [row[2] for row in result.tsv()[1:]] == ["64", "5822"]
    assert "merges.txt" in result.err


def test_a_table_is_found_by_its_size_when_names_mislead(tmp_path):
    weights = save({"embeddings.weight": values(3, 4), "lexicon.weight": VALUES})
    table = assert_is_the_model(write_folder(tmp_path, {**FILES, "model.safetensors": weights}))
    assert table.origin.tensor == "lexicon.weight"


def test_the_other_side_of_a_seq2seq_model_does_not_get_its_tokens(tmp_path):
    weights = save({"encoder.wte.weight": VALUES, "decoder.wte.weight": values(9, 4)})
    write_folder(
        tmp_path, {**model_files(VALUES, decoder_vocab_size=9), "model.safetensors": weights}
    )
    other = run("lookup", tmp_path, "0", "--tensor", "decoder.wte", "--format", "json")
    assert "are those of 'encoder.wte.weight'" in other.err
    assert other.json()[0]["token"] is None
    assert run("lookup", tmp_path, "0", "--tensor", "encoder.wte").ok().err == ""
