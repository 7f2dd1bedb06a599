import numpy as np
import pytest
import torch

import embcli
from tests.commands.support import assert_same_as_command
from tests.support import TINY


@pytest.mark.parametrize(
    ("keywords", "arguments"),
    [
        ({}, []),
        ({"items": [[1, 2, 1], [3]], "layers": 2}, ["[[1, 2, 1], [3]]", "--layers", 2]),
        (
            {"text": "the cat the", "arch": "transformer", "heads": 2},
            ["--text", "the cat the", "--arch", "transformer", "--heads", 2],
        ),
    ],
)
def test_the_function_and_the_command_agree(keywords, arguments):
    assert_same_as_command(embcli.trace(TINY, **keywords), "trace", TINY, *arguments)


def test_a_live_layer_gives_what_torch_gives_and_is_left_alone():
    layer = torch.nn.Embedding(4, 6, dtype=torch.float32)
    before, state = layer.weight.detach().clone(), torch.get_rng_state()
    result = embcli.trace(layer, [1, 2, 1], seed=3)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(3)
    expected = torch.nn.LSTM(6, 6, batch_first=True)(layer(torch.tensor([[1, 2, 1]])))[0]
    np.testing.assert_allclose(result.stages[2].values, expected.detach(), atol=1e-6)
    assert (result.repeat.id, result.repeat.distance["embedding"]) == (1, 0)
    assert torch.equal(layer.weight, before)


def test_an_open_random_table_keeps_its_seed():
    opened = embcli.trace(embcli.open_table(TINY, seed=5))
    assert opened.to_json() == embcli.trace(TINY, seed=5).to_json()


@pytest.mark.parametrize(
    ("keywords", "fragment"),
    [
        ({"heads": 2}, 'it belongs to arch="transformer"'),
        ({"arch": "transformer", "heads": 3}, "try heads=8"),
        ({"layers": 101}, "layers= cannot be 101"),
        ({"seed": -1}, "seed=-1 is out of range"),
    ],
)
def test_errors_name_keywords(keywords, fragment):
    with pytest.raises(embcli.EmbcliError, match=fragment):
        embcli.trace(np.ones((4, 8)), **keywords)
