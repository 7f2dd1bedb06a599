"""Arrays, tensors, modules and tokenizers in place of files."""

import numpy as np
import pytest
import torch
from torch import nn

import embcli
from tests.support import TINY, same_bits

VALUES = np.arange(12, dtype=np.float32).reshape(4, 3) / 7


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", ">f4", "int8"])
@pytest.mark.parametrize("order", "CF")
def test_an_array_is_read_in_place(dtype, order):
    array = (VALUES * 7).astype(dtype, order=order)
    table = embcli.open_table(array)
    assert table.dtype == np.dtype(dtype).name
    array[2] = 5
    assert table.lookup([2, 1]).tolist() == array[[2, 1]].tolist()
    table.matrix.read(0, 4)[:] = 0
    assert array[2, 0] == 5


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_a_tensor_is_read_in_place(dtype):
    tensor = torch.tensor(VALUES.T.copy()).to(getattr(torch, dtype)).T
    table = embcli.open_table(tensor)
    tensor[1] = tensor[3]
    assert table.dtype == dtype
    assert same_bits(table.lookup([0, 1, 2, 3]), tensor.float().numpy())


@pytest.mark.parametrize("padding_idx", [None, 2])
@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_a_layer_keeps_its_type_and_padding(kind, padding_idx):
    layer = kind(4, 3, padding_idx=padding_idx, dtype=torch.bfloat16)
    table = embcli.open_table(layer, vocab=["<pad>", "a", "b", "c"])
    assert (table.dtype, table.padding_idx) == ("bfloat16", padding_idx)
    assert same_bits(table.lookup("c"), layer.weight[3].detach().float().numpy())


def test_each_layer_of_a_module_has_its_own_padding():
    model = nn.ModuleDict({"users": nn.Embedding(5, 2, 1), "films": nn.Embedding(6, 2, 3)})
    with pytest.raises(embcli.EmbcliError, match="tensor=NAME"):
        embcli.open_table(model)
    source = embcli.open_source(model)
    assert [source.table(name).padding_idx for name in ("users", "films")] == [1, 3]
    only = nn.Sequential(nn.Embedding(9, 2), nn.Linear(2, 30, bias=False))
    assert embcli.open_table(only).shape == (9, 2)


@pytest.mark.parametrize("tied", [True, False])
def test_a_live_model_gives_what_its_saved_folder_does(tied, tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = LlamaConfig(
        vocab_size=20, num_hidden_layers=1, pad_token_id=3, tie_word_embeddings=tied, **sizes
    )
    model = LlamaForCausalLM(config)
    model.save_pretrained(tmp_path)
    live, saved, ids = embcli.open_source(model), embcli.open_source(tmp_path), np.arange(20)
    for role in ("token", "head"):
        assert same_bits(live.table(role).lookup(ids), saved.table(role).lookup(ids))
    assert same_bits(live.table("head").lookup(ids), model.lm_head.weight.detach())
    assert (live.table().padding_idx, live.config["vocab_size"]) == (3, 20)
    assert saved.tables["model.embed_tokens.weight"] == "token"
    assert str(tmp_path / "config.json") in saved.files
    file, offset, size = saved.tensors["model.embed_tokens.weight"].location
    with open(file, "rb") as stored:  # noqa: PTH123
        assert stored.read()[offset:][:size] == live.table().lookup(ids).tobytes()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: np.arange(3), r"shape \[3\]"),
        (lambda: VALUES.astype(complex), "complex128"),
        (lambda: np.ma.masked_less(VALUES, 1), "masked"),
        (lambda: torch.eye(3).to_sparse(), "sparse"),
        (lambda: nn.Embedding(3, 2, device="meta"), "meta"),
        (nn.ReLU, "no weights"),
        (lambda: [[1.0]], "a list is not a source"),
    ],
)
def test_what_is_no_table_is_named(make, cause):
    with pytest.raises(embcli.EmbcliError, match=cause):
        embcli.open_table(make())


@pytest.mark.parametrize(
    "vocab",
    [["a", "b", None, "c"], {"c": 3, "a": 0, "b": 1}, {3: "c", 0: "a"}, np.array([*"abzc"])],
)
def test_a_list_or_a_dict_is_a_vocabulary(vocab):
    assert same_bits(embcli.open_table(VALUES, vocab=vocab).lookup(["c", "a"]), VALUES[[3, 0]])


@pytest.mark.parametrize(
    ("vocab", "cause"),
    [({"a": 1, "b": 1}, "same ID"), ({"a": -1}, "ID -1"), ([1], "not a token"), ({"a"}, "a set")],
)
def test_a_bad_vocabulary_is_named(vocab, cause):
    with pytest.raises(embcli.EmbcliError, match=f"vocab= .*{cause}"):
        embcli.open_table(VALUES, vocab=vocab)


def test_a_tokenizer_is_a_vocabulary_and_splits_text(hub_model):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(hub_model("sentence-transformers/all-MiniLM-L6-v2"))
    weights, text = np.zeros((len(tokenizer), 2)), "Hello, embeddings!"
    for vocab in (tokenizer.backend_tokenizer, tokenizer):
        rows = embcli.lookup(weights, text=text, vocab=vocab)
        assert [row.id for row in rows] == tokenizer(text)["input_ids"]
    assert embcli.open_table(weights, vocab=tokenizer).padding_idx == tokenizer.pad_token_id


def test_an_open_table_is_a_source_and_takes_further_options():
    table = embcli.open_table(TINY, dim=5, seed=3)
    assert same_bits(embcli.lookup(table, ["cat"])[0].vector, table.lookup("cat"))
    for source in (table, table.select(np.array([0, 1, 2]))):
        half = embcli.open_table(source, dtype="float16", padding_idx=0)
        assert same_bits(half.lookup("cat"), table.lookup("cat").astype(np.float16))
    with pytest.raises(embcli.EmbcliError, match="dim= can have no effect"):
        embcli.lookup(table, [0], dim=3)
