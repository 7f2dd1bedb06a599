"""What a release offered stays: commands, options, columns, keys, functions and saved files."""

from pathlib import Path

import pytest

import embcli
from embcli.formats.safetensors import saved
from tests.support import run, same_bits
from tests.trust import promises

SAVED = Path(__file__).with_name("saved")
TOKENS = ["<pad>", "Ġking", None, "caf\udcc3", "", "猫", "<unk>"]
VALUES = [[0.0, 0.0], [1.5, -2.0], [3.0, -0.0], [0.25, 6.0], [7.0, 8.0], [9.0, 10.0], [11.0, 12.0]]


@pytest.fixture(scope="module")
def current():
    return promises.current()


def test_nothing_that_was_promised_is_gone(current):
    assert promises.missing_from(current, promises.recorded()) == []


def test_all_that_is_offered_is_recorded(current):
    assert promises.missing_from(promises.recorded(), current) == [], "run tests.trust.promises"


def test_each_format_version_has_its_files():
    versions = {path.name.partition("-")[0] for path in SAVED.iterdir()}
    assert versions == {f"v{number}" for number in range(1, saved.VERSION + 1)}


@pytest.mark.parametrize("name", ["v1-table.safetensors", "v1-table.pt"])
def test_a_version_1_table_opens_whole(name):
    table = embcli.open_table(SAVED / name)
    assert (table.dtype, table.padding_idx, list(table.vocab.tokens)) == ("float32", 0, TOKENS)
    assert same_bits(table.lookup(list(range(7))), VALUES)
    assert same_bits(table.lookup([" king", "猫", "caf\udcc3"]), [VALUES[1], VALUES[5], VALUES[3]])
    assert (table.vocab.special_ids, table.vocab.unknown_id, table.vocab.end_id) == ({0, 6}, 6, 6)
    assert [row[2] for row in run("lookup", SAVED / name, "--text", "猫 dog").tsv()[1:]] == [
        "5",
        "6",
    ]


def test_a_version_1_tagger_still_tags():
    result = run("trace", SAVED / "v1-tagger.safetensors", "the", "cat", "sat", "--format", "json")
    assert result.json()["predicted_tags"] == [["DET", "NOUN", "VERB"]]
