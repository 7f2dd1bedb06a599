"""A source means the same wherever its folder is kept. `keep` tries each place."""

import io
import json
import tempfile

import numpy as np
import pytest
import torch
from safetensors.torch import save as save_tensors

import embcli
from tests.support import run, same_bits
from tests.tiny_models import TABLE, model_files, sharded, values, word_tokenizer

OUTER, INNER = values(6, 4), values(5, 3, seed=1)
INNER_FILES = model_files(INNER, pad_token_id=3) | {"tokenizer.json": word_tokenizer(list("abcde"))}
SHARDS = {
    "model-00001-of-00002.safetensors": {"lm_head.weight": INNER + 1},
    "model-00002-of-00002.safetensors": {TABLE: INNER},
}


def nested(inner):
    return model_files(OUTER, pad_token_id=1) | {f"a/b/{name}": inner[name] for name in inner}


def assert_is_inner(source):
    table = embcli.open_table(source)
    assert same_bits(table.lookup(["e", "a"]), INNER[[4, 0]])
    assert table.padding_idx == 3


def test_a_subfolder_and_its_files_take_its_own_settings(keep):
    top = keep(nested(INNER_FILES))
    for name in ("", "/", "/config.json", "/model.safetensors"):
        assert_is_inner(f"{top}/a/b{name}")
    assert same_bits(embcli.open_table(top).lookup("w5"), OUTER[5])
    for vocab in ("a/b", "a/b/tokenizer.json"):
        assert embcli.open_table("random:5", vocab=f"{top}/{vocab}").vocab.token(4) == "e"
    if keep.has_listing:
        run("lookup", f"{top}/a", "0").fails("holds no weights", "folders in it: b")
    run("lookup", f"{top}/a/c", "0").fails()


def test_an_index_in_a_subfolder_finds_its_shards_there(keep):
    top = keep(nested(sharded(INNER_FILES, SHARDS)))
    for name in ("", "/model.safetensors.index.json", "/model-00001-of-00002.safetensors"):
        assert_is_inner(f"{top}/a/b{name}")


def test_check_fails_a_model_that_lacks_a_shard(keep):
    files = sharded(INNER_FILES, SHARDS)
    del files["model-00001-of-00002.safetensors"]
    result = run("check", keep(files), "--format", "json")
    # A cached model with no listing is found to lack it only when the shard is fetched.
    said = {1: result.out, 2: result.err}[result.code]
    assert "model-00001-of-00002.safetensors" in said


def test_weights_under_another_name_take_the_settings_unless_the_model_has_its_own(keep):
    files = dict(INNER_FILES)
    files["best.safetensors"] = files["last.safetensors"] = files.pop("model.safetensors")
    top = keep(nested(files) | {"probe.safetensors": files["best.safetensors"]})
    assert_is_inner(f"{top}/a/b/best.safetensors")
    assert len(embcli.open_table(f"{top}/probe.safetensors").vocab) == 0


def test_a_plain_file_takes_its_companion(keep):
    np.save(array := io.BytesIO(), INNER)
    top = keep({"sub/t.npy": array.getvalue(), "sub/t.vocab.txt": b"a\nb\nc\nd\ne\n"})
    result = run("lookup", f"{top}/sub/t.npy", "d", "--format", "json")
    assert same_bits(result.json()[0]["vector"], INNER[3])
    assert f"using the tokens in {top}/sub/t.vocab.txt" in result.err


def test_a_split_gguf_opens_from_its_folder_or_any_part(keep, tmp_path):
    gguf = pytest.importorskip("gguf")
    (tmp_path / "q8").mkdir()
    writer = gguf.GGUFWriter(tmp_path / "q8/m.gguf", "llama", split_max_tensors=1)
    writer.add_token_list(list("abcde"))
    writer.add_tensor("output_norm.weight", values(3))
    writer.add_tensor("token_embd.weight", INNER)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    top = keep({f"q8/{path.name}": path.read_bytes() for path in (tmp_path / "q8").iterdir()})
    parts = ["q8/m-00001-of-00002.gguf", "q8/m-00002-of-00002.gguf"]
    for name in parts + ["q8"] * keep.has_listing:
        assert same_bits(embcli.open_table(f"{top}/{name}").lookup("e"), INNER[4])


def test_a_sibling_outside_the_folder_is_refused(keep):
    file = embcli.open_source(f"{keep(nested(INNER_FILES))}/a/b").folder.open("model.safetensors")
    assert file.sibling("config.json").size == len(INNER_FILES["config.json"])
    assert file.sibling("absent.bin") is None
    with pytest.raises(embcli.EmbcliError, match="outside its folder"):
        file.sibling("../../config.json")


def test_a_runs_folder_stands_for_its_checkpoints(keep):
    if not keep.has_listing:
        pytest.skip("the checkpoints cannot be found without a listing")
    steps = {f"run/checkpoint-{step}": model_files(INNER * step) for step in (100, 50)}
    top = keep({f"{at}/{name}": files[name] for at, files in steps.items() for name in files})
    names = embcli.history(f"{top}/run").checkpoints
    assert names == [f"{top}/run/checkpoint-{step}" for step in (50, 100)]


@pytest.fixture(scope="module")
def whole_model(tmp_path_factory):
    """A tiny BERT in shards, as transformers saves it."""
    transformers = pytest.importorskip("transformers")
    folder, tokens = tmp_path_factory.mktemp("bert"), ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "b"]
    sizes = {"hidden_size": 48, "intermediate_size": 8, "num_hidden_layers": 1}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(tokens), **sizes))
    model.save_pretrained(folder, max_shard_size="100KB")
    transformers.BertTokenizer({token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    return folder


def test_a_whole_model_runs_and_leaves_no_copy(keep, whole_model, tmp_path, monkeypatch):
    def context(model):
        answer = run("context", model, "a", "a b", "b b a", "--format", "json").json()
        return json.dumps(answer).replace(str(model), "")

    expected = context(whole_model)
    top = keep({f"sub/{path.name}": path.read_bytes() for path in whole_model.iterdir()})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert context(f"{top}/sub") == expected
    assert not list(tmp_path.glob("embcli-*"))


def test_a_quantised_table_is_decoded(keep):
    codes = torch.tensor(INNER).to(torch.float8_e4m3fn)
    scales = torch.arange(1.0, 6.0)[:, None]
    weights = save_tensors({TABLE: codes, f"{TABLE}_scale": scales})
    top = keep(INNER_FILES | {"model.safetensors": weights})
    assert same_bits(embcli.open_table(top).lookup(["e", "a"]), (codes.float() * scales)[[4, 0]])
