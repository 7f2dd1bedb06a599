import numpy as np
import pytest
import torch

import embcli
from tests.commands.support import assert_same_as_command
from tests.support import run

VECTORS = "sample:vectors"


@pytest.mark.parametrize(
    ("keywords", "arguments"),
    [
        ({"items": ["king", "cat"], "k": 3}, "king cat -k 3"),
        ({"items": "king", "plus": ["woman"], "minus": "man"}, "king --plus woman --minus man"),
        ({"plus": ["king", 47], "minus": 0, "k": 2}, "--plus king --plus 47 --minus 0 -k 2"),
        ({"items": [3], "center": True, "min_score": 0.3}, "3 --center --min-score 0.3"),
        ({"text": "cat", "metric": "euclidean"}, "--text cat --metric euclidean"),
        ({"items": np.array([5, 6]), "within": 9}, "5 6 --within 9"),
    ],
)
def test_the_function_and_the_command_agree(keywords, arguments):
    result = embcli.neighbors(VECTORS, **keywords)
    assert len(result)
    assert_same_as_command(result, "neighbors", VECTORS, *arguments.split())


def test_vectors_are_an_array_a_tensor_or_a_list():
    rows = embcli.open_table(VECTORS).lookup(["cat", "king"])
    lines = "\n".join(map(str, rows.tolist()))
    result = embcli.neighbors(VECTORS, vectors=rows, k=2)
    assert_same_as_command(result, "neighbors", VECTORS, "--vectors", "-k", 2, stdin=lines)
    for given in (rows.tolist(), torch.tensor(rows, requires_grad=True).bfloat16(), rows[None]):
        found = embcli.neighbors(VECTORS, vectors=given, k=1)
        assert [(row.query, row.token) for row in found] == [("0", "cat"), ("1", "king")]
    assert embcli.neighbors(VECTORS, vectors=rows[0])[0].token == "cat"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "no items"),
        ({"items": ["kign"]}, "'king'"),
        ({"items": ["king"], "minus": ["king"]}, "zero or not finite"),
        ({"vectors": [1, 2]}, "2 values, but sample:vectors is 16 wide"),
        ({"vectors": ["king"]}, "not an array of numbers"),
        ({"items": [1], "vectors": np.ones(16)}, "takes no items"),
        ({"items": [1], "max_distance": 1}, 'metric="euclidean"'),
    ],
)
def test_the_call_itself_raises_and_names_keywords(keywords, message):
    with pytest.raises(embcli.EmbcliError, match=message):
        embcli.neighbors(VECTORS, **keywords)


def test_only_people_are_told_that_a_random_table_means_nothing():
    assert "mean nothing" in str(embcli.neighbors("sample:tiny", ["cat"]))
    assert "mean nothing" not in str(embcli.neighbors(VECTORS, ["cat"]))
    piped = run("neighbors", "sample:tiny", "cat").ok()
    assert "nothing" not in piped.out + piped.err
