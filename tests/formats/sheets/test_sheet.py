"""The reader of sheets with a header, against what Python's csv module wrote."""

import csv
import io

import pytest

from embcli import EmbcliError
from embcli.formats.columns.names import find_column
from embcli.formats.sheets.sheet import open_sheet
from embcli.storage.blob import MemoryBlob

ROWS = [["a; b, c", "x|y"], ['say "hi"\n\nagain\t!', "z|w"], ["long " * 40_000, "q|r"]]


def _read(text, known=()):
    sheet = open_sheet(MemoryBlob(text.encode(), "file"), known)
    return sheet.names, [row.cells for row in sheet.rows()]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("above", ["", "Reviews\n", "Reviews, 2020\n\n", "Reviews@\n@\n", "# a\n"])
@pytest.mark.parametrize("known", [(), ("text",)])
def test_any_delimiter_under_any_title(delimiter, above, known):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([["TEXT ", "tags"], *ROWS])
    names, rows = _read(above.replace("@", delimiter) + text.getvalue(), known)
    assert (find_column(names, "body", "text"), names[1], rows) == (0, "tags", ROWS)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("text\none, two\nthree, four\n", [["one, two"], ["three, four"]]),
        ('text\n"one, two"\nthree\n', [["one, two"], ["three"]]),
        ('text\tn\n"\t1\n"open\t2\n', [['"', "1"], ['"open', "2"]]),
        ('text, n\na, "1, 2"\nb\n', [["a", "1, 2"], ["b", ""]]),
        ("sep=;\ntext;n;;\na,b;0,5;;\n", [["a,b", "0,5"]]),
    ],
)
def test_cells_as_people_type_them(text, rows):
    assert _read(text, ["text"])[1] == rows


def test_a_row_with_too_many_cells_names_its_line():
    with pytest.raises(EmbcliError, match="line 4: 3 cells"):
        _read('a,b\n"1\n",2\n3,4,5\n6,7\n')
