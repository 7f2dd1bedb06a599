import numpy as np
import pytest

import embcli
from tests.commands.support import assert_same_as_command

VECTORS = "sample:vectors"


def test_the_matrix_agrees_with_the_command():
    result = embcli.similarity(VECTORS, ["king", "queen", "cat"], center=True)
    assert_same_as_command(result, "similarity", VECTORS, "king", "queen", "cat", "--center")
    assert result.scores.shape == (3, 3)
    assert np.array_equal(result.scores[1], result[1].scores)


@pytest.mark.parametrize(
    ("pairs", "keywords", "flags", "count"),
    [
        ([("king", "queen"), ("cat", "river")], {}, [], 2),
        ([("king", "queen"), ("cat", "river")], {"min_score": 0.5}, ["--min-score", 0.5], 1),
        (np.array([[1, 2], [3, 3]]), {"metric": "dot"}, ["--metric", "dot"], 2),
        ([("the cat", "a dog")], {"text": True}, ["--text"], 1),
        ([("zz", "cat"), ("cat", "dog")], {"missing": "skip"}, ["--missing", "skip"], 1),
        ([], {}, [], 0),
    ],
)
@pytest.mark.filterwarnings("ignore::embcli.EmbcliWarning")
def test_pairs_agree_with_the_command(pairs, keywords, flags, count):
    result = embcli.similarity(VECTORS, pairs=pairs, **keywords)
    assert len(result) == count
    lines = "".join(f"{a}\t{b}\n" for a, b in pairs)
    assert_same_as_command(result, "similarity", VECTORS, "--pairs", *flags, stdin=lines)


@pytest.mark.parametrize("pairs", [("king", "queen"), ["at"], [(1, 2, 3)], 7])
def test_what_is_not_a_list_of_pairs_is_refused(pairs):
    with pytest.raises(embcli.EmbcliError, match="pairs= needs a list of pairs"):
        embcli.similarity(VECTORS, pairs=pairs)
