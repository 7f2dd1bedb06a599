"""Every command against every kind of source, and against the smallest and dullest tables."""

import json

import numpy as np
import pytest

import embcli
from embcli.cli.app import COMMANDS
from embcli.formats import registry
from tests.support import run, same_bits, save_table
from tests.trust import frame_specimens, specimens
from tests.trust.commands import command_lines

pytestmark = pytest.mark.filterwarnings("ignore::embcli.EmbcliWarning")

NEED_TOKENS = {"build --init-from", "evaluate", "train", "usage"}
EDGES = {
    "one row": ([[1, 2]], ["cat"]),
    "one column": ([[1], [2], [-3]], ["cat", "the", "sat"]),
    "one value": ([[1]], ["cat"]),
    "no vocabulary": ([[1, 2], [3, 5], [0, 1]], None),
    "only zeros": ([[0, 0]] * 3, ["cat", "the", "sat"]),
    "only NaN": ([[np.nan, np.nan]] * 3, ["cat", "the", "sat"]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("specimens")
    specimens.make_all(folder)
    frame_specimens.make_all(folder, specimens.TOKENS, specimens.VALUES)
    return folder


def refusals(source, scratch, token="cat"):
    """Run everything, for people and for programs. Returns the errors, each of them a clear one."""
    errors = {}
    for name, arguments in command_lines(source, scratch, token).items():
        for format_name in ("json",) if name.startswith("plot") else ("table", "json"):
            result = run(*arguments, "--format", format_name)
            if result.code == 2:
                errors[name] = result.fails().err
            elif format_name == "json":
                json.loads(result.stdout, parse_constant=pytest.fail)
            else:
                assert result.out.strip(), name
    return errors


def test_the_lists_are_complete(folder, tmp_path):
    commands = {arguments[0] for arguments in command_lines("-", tmp_path).values()}
    need_other_inputs = {"context", "patches", "cache", "edit", "browse"}
    assert set(COMMANDS) - commands == need_other_inputs
    names = [*specimens.SOURCES, *frame_specimens.SOURCES]
    formats = {embcli.open_table(folder / name).contents.format for name in names}
    by_option_only = {"lines", "fairseq", "projector-metadata"}
    assert {format_.name for format_ in registry.FORMATS} - formats == by_option_only


@pytest.mark.parametrize(
    "name", [*specimens.SOURCES, "frame.parquet", "frame.arrow", "frame.jsonl"]
)
def test_every_command_works_on(folder, tmp_path, name):
    table = embcli.open_table(folder / name)
    expected = set() if len(table.vocab) else set(NEED_TOKENS)
    expected |= {"build --init-from"} if table.is_fresh else set()
    if table.padding_idx == 0 and table.is_fresh:
        expected.add("neighbors by cosine")  # A zero row has no direction.
    errors = refusals(
        folder / name, tmp_path, token="cat" if name != "pieces.model" else table.vocab.token(5)
    )
    assert set(errors) <= expected, errors
    if table.dtype == "float32" and not table.is_fresh and "fasttext" not in name:
        assert same_bits(table.matrix.to_array(), specimens.VALUES)


@pytest.mark.parametrize("name", EDGES)
def test_every_command_answers_or_explains_on(tmp_path, name):
    values, tokens = EDGES[name]
    errors = refusals(save_table(tmp_path / "edge.safetensors", values, tokens), tmp_path)
    may_refuse = set() if tokens else set(NEED_TOKENS)
    if name in ("only zeros", "only NaN"):
        may_refuse.add("neighbors by cosine")
    if name == "only NaN":
        may_refuse |= {"neighbors", "plot pca", "train"}
    assert set(errors) <= may_refuse, errors
