"""Tables that are stored as several tensors, against the libraries that put them together."""

import model2vec
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import embcli
from tests.support import run, same_bits
from tests.tiny_models import values, word_tokenizer

WORDS = [f"w{number}" for number in range(40)]
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


def save_static(folder, dtype="float32", is_mapped=True, is_weighted=True):
    model2vec.StaticModel(
        (values(10 if is_mapped else 40, 4) * 20).astype(dtype),
        Tokenizer.from_str(word_tokenizer(WORDS).decode()),
        normalize=False,
        weights=values(1, 40, seed=1)[0] if is_weighted else None,
        token_mapping=np.arange(40) * 7 % 10 if is_mapped else None,
    ).save_pretrained(folder)
    return model2vec.StaticModel.from_pretrained(folder)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize("parts", [(True, True), (True, False), (False, True)])
def test_model2vec_maps_and_weights_its_rows(tmp_path, dtype, parts):
    model = save_static(tmp_path, dtype, *parts)
    expected = np.concatenate(model.encode_as_sequence(WORDS[1:]))
    table = embcli.open_table(tmp_path)
    assert same_bits(table.lookup(WORDS[1:]), expected)
    assert same_bits(table.matrix.to_array()[1:], expected)
    assert same_bits(table.contents.tensors["embeddings.stored"].to_array(), model.embedding)


def test_a_mapping_beyond_the_table(tmp_path):
    save_static(tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    save_file(tensors | {"mapping": np.arange(40)}, tmp_path / "model.safetensors")
    run("lookup", tmp_path, 0).fails("'mapping' [40]", "do not fit together")


def molmo():
    text = SIZES | {"vocab_size": 36, "additional_vocab_size": 4, "num_key_value_heads": 2}
    small = SIZES | {"num_key_value_heads": 2, "head_dim": 4}
    adapter = small | {"vit_layers": [-1], "text_hidden_size": 8}
    config = transformers.Molmo2Config(
        text_config=text | {"head_dim": 4}, vision_config=small, adapter_config=adapter
    )
    return transformers.Molmo2ForConditionalGeneration(config)


def idefics():
    vision = {"embed_dim": 8, "image_size": 4, "patch_size": 2} | SIZES
    vision.pop("hidden_size")
    config = transformers.IdeficsConfig(
        vocab_size=36, additional_vocab_size=4, vision_config=vision, **SIZES
    )
    return transformers.IdeficsForVisionText2Text(config)


@pytest.mark.parametrize("make", [molmo, idefics])
@torch.no_grad()
def test_a_table_in_two_tensors_has_all_its_rows(tmp_path, make):
    model, folder = make(), tmp_path / "model"
    model.save_pretrained(folder)
    (folder / "tokenizer.json").write_bytes(word_tokenizer(WORDS))
    rows = model.get_input_embeddings()(torch.arange(40))
    head = model.lm_head(torch.eye(8)).T
    for source in (folder, model):
        assert same_bits(embcli.open_table(source).lookup(range(40)), rows)
        assert same_bits(embcli.open_table(source, tensor="head").matrix.to_array(), head)
    assert embcli.check(folder).errors == 0
    refusal = run("edit", folder, "--add", "<new>", "-o", tmp_path / "out")
    refusal.fails("a range of IDs another table")
    assert "--fix" not in refusal.err
