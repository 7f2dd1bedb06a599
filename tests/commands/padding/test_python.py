import pytest

import embcli
from tests.commands.support import assert_same_as_command
from tests.support import TINY


@pytest.mark.parametrize(
    ("keywords", "arguments"),
    [
        ({}, []),
        ({"items": [[1, 2], [3]], "side": "left"}, ["[[1, 2], [3]]", "--side", "left"]),
        ({"lstm": True, "sparse": True, "lr": 1}, ["--lstm", "--sparse", "--lr", 1]),
        ({"section": "mean", "padding_idx": 1}, ["--section", "mean", "--padding-idx", 1]),
        ({"padding_idx": "none"}, ["--padding-idx", "none"]),
    ],
)
def test_the_function_and_the_command_agree(keywords, arguments):
    assert_same_as_command(embcli.padding(TINY, **keywords), "padding", TINY, *arguments)


def test_the_sgd_step_is_that_of_torchs_optimiser():
    import torch

    layer = torch.nn.Embedding(3, 4, padding_idx=0)
    layer.weight.data[0] = 1
    result = embcli.padding(layer, [[1, 2, 1], [2]], lr=0.3, weight_decay=0.2)
    layer(torch.tensor([[1, 2, 1], [2, 0, 0]])).sum().backward()
    torch.optim.SGD(layer.parameters(), lr=0.3, weight_decay=0.2).step()
    assert [row.after.tolist() for row in result.rows] == layer.weight.tolist()
