"""Files that other projects wrote give the values, or the error, that expected.json states."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import pytest

from embcli import EmbcliError, open_table
from embcli.core.escapes import has_raw_bytes, to_bytes, valid_unicode
from embcli.formats.registry import by_name

_EVALUATION_SETS = ("word-pairs", "analogies")


def expectations():
    folder = os.environ.get("EMBCLI_TEST_DATA")
    if not folder:
        return [pytest.param("", {}, id="none")]
    files = json.loads((Path(folder) / "expected.json").read_bytes())["files"]
    return [
        pytest.param(name, expected, id=name)
        for name, expected in files.items()
        if expected["format"] not in _EVALUATION_SETS
    ]


def assert_starts_as(vector, sample):
    expected = sample.get("fasttext_first3", sample["first3"])
    np.testing.assert_allclose(vector[:3], expected, rtol=0, atol=1e-5)


def opened(path, expected):
    """The table, and the warnings that opening it gave."""
    options = {}
    if expected.get("encoding", "utf-8") != "utf-8":
        options["encoding"] = expected["encoding"]
    if "error" in expected:
        with pytest.raises(EmbcliError, match=r"(?s)\b3\b.*\b1\b.*allow_partial=True"):
            open_table(path)
        options["allow_partial"] = True
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return open_table(path, **options), [str(warning.message) for warning in caught]


@pytest.mark.filterwarnings("ignore:.*no n-grams")
@pytest.mark.parametrize(("name", "expected"), expectations())
def test_stated_values(public, name, expected):
    table, warned = opened(public / name, expected)
    tokens = list(table.vocab.tokens)
    assert by_name(table.contents.format) == by_name(expected["format"])
    assert table.rows == len(tokens) == expected["rows"]
    assert table.is_fresh if expected["dim"] is None else table.dim == expected["dim"]

    for sample in expected.get("samples", []):
        assert valid_unicode(tokens[sample["id"]]) == sample["token"]
        if "first3" in sample:
            assert_starts_as(table.lookup(sample["id"]), sample)
            assert_starts_as(table.lookup(tokens[sample["id"]]), sample)
            assert_starts_as(table.matrix.to_array()[sample["id"]], sample)
    for sample in expected.get("oov", []):
        assert_starts_as(table.lookup(sample["token"]), sample)

    stored = {int(index): text for index, text in expected.get("invalid_token_hex", {}).items()}
    stored |= dict(enumerate(entry["token_hex"] for entry in expected.get("entries", [])))
    assert {index: to_bytes(tokens[index]).hex() for index in stored} == stored
    broken = sum(map(has_raw_bytes, tokens))
    assert broken == expected.get("non_utf8_tokens", len(stored))
    assert sum("UTF-8" in message for message in warned) == bool(broken)

    if "pad_id" in expected:
        assert (table.vocab.unknown_id, table.vocab.end_id) == (
            expected["unk_id"],
            expected["eos_id"],
        )
        assert (table.padding_idx, expected["pad_id"]) == (None, -1)


@pytest.mark.parametrize("name", ["gensim/lee_fasttext", "gensim/toy-model"])
def test_a_fasttext_model_agrees_with_its_own_vec_file(public, name):
    model, printed = open_table(public / f"{name}.bin"), open_table(public / f"{name}.vec")
    assert list(model.vocab.tokens) == list(printed.vocab.tokens)
    np.testing.assert_allclose(model.matrix.to_array(), printed.matrix.to_array(), atol=6e-5)
