import pytest

import embcli
from tests.commands.support import assert_same_as_command
from tests.support import TINY


@pytest.mark.parametrize(
    ("keywords", "arguments"),
    [
        ({}, []),
        ({"items": ["cat", "the"], "max_norm": 1}, ["cat", "the", "--max-norm", 1]),
        ({"section": "onehot"}, ["--section", "onehot"]),
    ],
)
def test_the_function_and_the_command_agree(keywords, arguments):
    result = embcli.compare_onehot(TINY, **keywords)
    assert_same_as_command(result, "compare-onehot", TINY, *arguments)


def test_an_explanation_names_the_keyword():
    (explanation,) = embcli.compare_onehot(TINY, [1], max_norm=1).explanations
    assert explanation.text.startswith("max_norm= made")
