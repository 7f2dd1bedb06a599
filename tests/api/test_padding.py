import pytest

import embcli
from tests.api_support import assert_same_as_command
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
