import numpy as np
import pytest

import embcli
from tests.commands.support import assert_same_as_command
from tests.support import TINY


@pytest.mark.parametrize(
    ("keywords", "arguments"),
    [
        ({"items": [0, 1, 1]}, [0, 1, 1]),
        ({"items": ["the", "dog"], "missing": "zero"}, ["the", "dog", "--missing", "zero"]),
        ({"items": [[1, 2], [3]], "pad": True}, ["[[1, 2], [3]]", "--pad"]),
        (
            {"text": ["the cat", "sat"], "pool": "max"},
            ["--text", "the cat", "sat", "--pool", "max"],
        ),
    ],
)
def test_the_function_and_the_command_agree(keywords, arguments):
    assert_same_as_command(embcli.lookup(TINY, **keywords), "lookup", TINY, *arguments)


def test_ids_tokens_and_vectors():
    result = embcli.lookup(TINY, [["the", "dog"], ["cat"]], pad=True, missing="zero", dim=3)
    assert result.ids == [[1, None], [2, 0]]
    assert result.tokens == [["the", "dog"], ["cat", "<pad>"]]
    assert result.vectors.shape == (2, 2, 3)
    assert np.array_equal(result[2].vector, result.vectors[1, 0])


def test_an_empty_batch_keeps_its_shape():
    assert embcli.lookup(TINY, np.empty((0, 3), int), dim=5).vectors.shape == (0, 3, 5)


def test_a_result_does_not_change_when_the_layer_does():
    weight = np.ones((3, 2), np.float32)
    results = embcli.lookup(weight, [1]), embcli.show_table(weight)
    weight[:] = 0
    assert all(result.vectors.all() and result[0].vector.all() for result in results)


@pytest.mark.parametrize("as_source", [lambda layer: layer, embcli.open_table, embcli.open_source])
def test_a_large_result_survives_training_and_writes_to_its_array(as_source):
    import torch

    layer = torch.nn.Embedding(1000, 2)
    before, source, ids = layer.weight.detach().numpy().copy(), as_source(layer), torch.arange(1000)
    results = embcli.lookup(source, ids), embcli.show_table(source)
    layer(ids).sum().backward()
    torch.optim.SGD(layer.parameters(), lr=1).step()
    ids.zero_()
    for result in results:
        result.vectors[...] = 0
        assert np.array_equal(result.vectors.reshape(before.shape), before)
        assert result[999].id == 999
