import numpy as np
import pytest

import embcli
from tests.commands.support import assert_same_as_command
from tests.support import TINY, save_table


@pytest.fixture
def pair(tmp_path):
    a = np.random.default_rng(0).standard_normal((5, 4), np.float32)
    b = np.vstack([a[[1, 0, 2]], a[3:4] + 0.1, a[4:] * 2])
    return (
        save_table(tmp_path / "a.safetensors", a, list("abcde")),
        save_table(tmp_path / "b.safetensors", b, list("bacdx")),
    )


@pytest.mark.parametrize(
    ("keywords", "arguments"),
    [
        ({}, []),
        ({"by": "id", "top": 1, "atol": 0.2}, ["--by", "id", "--top", 1, "--atol", 0.2]),
        ({"dtype_b": "bfloat16"}, ["--dtype-b", "bfloat16"]),
    ],
)
def test_the_function_and_the_command_agree(pair, keywords, arguments):
    assert_same_as_command(embcli.diff(*pair, **keywords), "diff", *pair, *arguments)


def test_they_agree_on_two_spaces():
    result = embcli.diff("random:100", "random:100", dim=32, seed_b=1)
    assert result.sampling.neighbors == 10
    assert_same_as_command(result, "diff", "random:100", "random:100", "--dim", 32, "--seed-b", 1)


def test_rows_have_attributes(pair):
    result = embcli.diff(*pair)
    assert (result.equal, result.changed, result.top[0].token) == (False, 1, "d")
    assert result.top[0].distance == pytest.approx(0.2)
    assert [(row.id, row.id_a) for row in result.moved_rows] == [(1, 0), (0, 1)]


def test_errors_name_keywords(pair):
    with pytest.raises(embcli.EmbcliError, match="seed_a= can have no effect"):
        embcli.diff(pair[0], TINY, seed_a=1)
    with pytest.raises(embcli.EmbcliError, match="dtype_b= cannot be 'int4'"):
        embcli.diff(*pair, dtype_b="int4")
