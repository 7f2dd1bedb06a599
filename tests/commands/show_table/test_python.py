import numpy as np
import pytest

import embcli
from embcli.core.table import Table
from tests.commands.support import assert_same_as_command
from tests.support import TINY, ArrayMatrix, save_table

VALUES = np.arange(3000, dtype=np.float32).reshape(1000, 3)


@pytest.mark.parametrize(
    ("keywords", "arguments"),
    [
        ({}, []),
        ({"match": "at$", "norm": True}, ["--match", "at$", "--norm"]),
        ({"rows": range(1, 3), "columns": [0, 2]}, ["--rows", "1:3", "--columns", "0,2"]),
        ({"rows": slice(-2, None), "reverse": True}, ["--rows", "-2:", "--reverse"]),
        ({"fields": ["token", "norm"], "limit": 2}, ["--fields", "token,norm", "--limit", 2]),
    ],
)
def test_the_function_and_the_command_agree(keywords, arguments):
    assert_same_as_command(embcli.show_table(TINY, **keywords), "show-table", TINY, *arguments)


def test_ids_tokens_and_vectors(tmp_path):
    source = save_table(tmp_path / "t.safetensors", VALUES, ["a", "b"])
    result = embcli.show_table(source, rows=[1, 5], columns=slice(1, None))
    assert (result.ids, result.tokens) == ([1, 5], ["b", None])
    assert result.vectors.tolist() == [[4, 5], [16, 17]]
    assert np.array_equal(embcli.show_table(source).vectors, VALUES)


def test_indexing_reads_only_those_rows(monkeypatch):
    read = []

    class Watched(ArrayMatrix):
        def rows(self, ids):
            read.extend(ids.tolist())
            return super().rows(ids)

    table = Table(Watched(VALUES), contents=embcli.open_table("random:1").contents)
    monkeypatch.setattr(
        "embcli.commands.shared.items.given.table_of", lambda *given, **named: table
    )
    result = embcli.show_table("watched")
    assert (len(result), result[-1].id, result[7:9][1].vector.tolist()) == (1000, 999, [24, 25, 26])
    assert read == [999, 7, 8]
    with pytest.raises(IndexError):
        result[1000]


@pytest.mark.parametrize("rows", [[4], [-1], [1.0], [True], "x"])
def test_bad_rows_name_the_keyword(rows):
    with pytest.raises(embcli.EmbcliError, match="rows="):
        embcli.show_table(TINY, rows=rows)
