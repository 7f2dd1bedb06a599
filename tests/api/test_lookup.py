import pytest

import embcli
from tests.api_support import assert_same_as_command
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
