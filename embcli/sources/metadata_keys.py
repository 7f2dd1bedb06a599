"""Which line of a metadata file describes which row of a table.

The lines are taken in order, unless a key column names the row of each. A file in another order
would be attached to the wrong rows without any sign of it, so a likely key is looked for even when
none is named.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, unescape_tsv
from embcli.core.messages import option
from embcli.core.metadata import UNNAMED_COLUMN, RowMetadata
from embcli.core.notices import note, note_guess, warn
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.core.wording import counted, listed
from embcli.formats.frames.frame import to_numpy

NO_LINE = -1
_KEY_NAMES = ("token", "word", "key", "id", "name", "text", "item")
_SAMPLED_LINES = 1000

Key = str | None


class _Matches(NamedTuple):
    """Pairs of a line and a row that its key names. A repeated token names several rows."""

    lines: Ids
    rows: Ids

    @classmethod
    def of(cls, lines: Ids, rows_of_each: Sequence[Sequence[int]]) -> "_Matches":
        counts = np.fromiter(map(len, rows_of_each), np.int64)
        rows = np.fromiter(chain.from_iterable(rows_of_each), np.int64)
        return cls(np.repeat(lines, counts), rows)


# Given a key column and some lines in ascending order, finds their rows.
Finder = Callable[[str, Ids], _Matches]


@dataclass(frozen=True)
class MetadataLines:
    table: Table
    columns: RowMetadata
    count: int  # of lines, without the header
    options: OpenOptions

    def match(self) -> tuple[str | None, Ids | None]:
        """The key column, and the line of each row. None for the lines means "in order"."""
        key = self.options.metadata_key
        if key == UNNAMED_COLUMN and key not in self.columns.names and "" in self.columns.names:
            key = ""
        if key in self.columns.names:
            finders = self._finders(str(key))
            finder = max(finders, key=partial(self._share_found, str(key)))
            return key, self._line_of_each_row(str(key), finder(str(key), np.arange(self.count)))
        if key not in (None, "none"):
            raise EmbcliError(
                f"{self.columns.origin} has no column {quoted(str(key))}",
                f"Its columns are {listed(list(map(quoted, self.columns.names)), 20)}.",
            )
        if key is None and (likely := self._likely_key()):
            return self._by_likely_key(*likely)
        self._require_equal_counts()
        if key is None and self.columns.names:
            self._warn_if_shuffled(self.columns.names[0])
        return None, None

    def _warn_if_shuffled(self, name: str) -> None:
        """Warn if the column holds the row IDs out of order, as a sorted data frame's index does.

        Only the user knows whether the table's rows were reordered too.
        """
        if self._share_found(name, self._by_id) < 1:
            return
        found = self._by_id(name, np.arange(self.count))
        is_each_id_once = np.count_nonzero(np.bincount(found.rows)) == self.count
        if is_each_id_once and (found.rows != found.lines).any():
            warn(
                "taken in order, though its first column holds the row IDs in another order. To "
                f"match by that column, pass {option('metadata_key', name or UNNAMED_COLUMN)}; "
                f"if the order is right, pass {option('metadata_key', 'none')}",
                self.columns.origin,
            )

    def _likely_key(self) -> tuple[str, Finder] | None:
        """The first column, or one with a key's usual name, if its values name most of its rows."""
        names = [
            name
            for place, name in enumerate(self.columns.names)
            if name and (place == 0 or name.lower() in _KEY_NAMES)
        ]
        likely = [(name, self._by_token) for name in names if len(self.table.vocab)]
        for name, finder in likely:
            if self._share_found(name, finder) > 0.5:
                return name, finder
        # Numbers from 1, or a database's IDs, may overlap the row IDs by chance. So all must fit.
        for name in names:
            if name.lower() == "id" and self._share_found(name, self._by_id) == 1:
                rows = self._by_id(name, np.arange(self.count)).rows
                if np.count_nonzero(np.bincount(rows)) == self.count:
                    return name, self._by_id
        return None

    def _by_likely_key(self, name: str, finder: Finder) -> tuple[str | None, Ids | None]:
        origin = self.columns.origin
        if not self.options.allow_partial:
            self._require_equal_counts(name)
        found = finder(name, np.arange(self.count))
        is_matched = np.bincount(found.lines, minlength=self.count) > 0
        is_in_order = np.count_nonzero(found.lines == found.rows) == np.count_nonzero(is_matched)
        if is_in_order and self.count == self.table.rows:
            if unknown := np.flatnonzero(~is_matched).tolist():
                warn(
                    f"taken in order, though its column {quoted(name)} differs from the tokens in "
                    f"{counted(len(unknown), 'row')} (ID {listed(unknown)})",
                    origin,
                )
            return None if unknown else name, None
        lines = self._line_of_each_row(name, found)
        # A shuffled data set's IDs can look just like row IDs, while tokens leave no doubt.
        (note_guess if finder == self._by_id else note)(
            f"matched to the rows by its column {quoted(name)}. To take its lines in order, pass "
            f"{option('metadata_key', 'none')}",
            origin,
        )
        return name, lines

    def _line_of_each_row(self, name: str, found: _Matches) -> Ids:
        origin = self.columns.origin
        line_of_row = np.full(self.table.rows, NO_LINE, np.int64)
        line_of_row[found.rows] = found.lines
        if len(overwritten := found.lines[line_of_row[found.rows] != found.lines]):
            key = _as_keys(self.columns, name, overwritten[:1])[0]
            raise EmbcliError(
                f"{origin} has {quoted(str(key))} twice in its key column {quoted(name)}",
                f"Remove one, or name another column with {option('metadata_key')}.",
            )
        if len(missing := np.flatnonzero(line_of_row == NO_LINE)):
            self._report_missing(name, missing)
        if unused := self.count - int(np.count_nonzero(np.bincount(found.lines))):
            note(f"{counted(unused, 'line names', 'lines name')} no row of the table", origin)
        return line_of_row

    def _report_missing(self, name: str, missing: Ids) -> None:
        origin, rows = self.columns.origin, self.table.rows
        token = self.table.vocab.token(int(missing[0]))
        first = f"ID {missing[0]}" + ("" if token is None else f", {quoted(token)}")
        fit = (
            f"its column {quoted(name)} names {rows - len(missing):,} of the "
            f"{counted(rows, 'row')} of {self.table.origin.source}"
        )
        if self.options.allow_partial and len(missing) < rows:
            warn(f"{fit}. The others have no metadata", origin)
            return
        raise EmbcliError(
            f"{origin} has {counted(self.count, 'row')}, and {fit}. The first that it lacks is "
            f"{first}",
            f"A key column holds tokens or IDs: name it with {option('metadata_key')}."
            if len(missing) == rows
            else f"Add the missing lines, or pass {option('allow_partial', True)} to leave those "
            "rows without metadata.",
        )

    def _require_equal_counts(self, likely_key: str | None = None) -> None:
        rows = self.table.rows
        if self.count == rows:
            return
        if likely_key is None:
            fix = (
                "Give one line for each row, in order, or name a column of tokens or IDs with "
                f"{option('metadata_key', 'COLUMN')}."
            )
            if self.count == rows - 1:
                fix += " The first line is taken as the header: add one if there is none."
        elif self.count > rows:
            by_key = option("metadata_key", likely_key)
            fix = f"To use only the lines that name a row, pass {by_key}."
        else:
            fix = (
                f"Add the missing lines, or pass {option('allow_partial', True)} to leave the "
                "other rows without metadata."
            )
        raise EmbcliError(
            f"{self.columns.origin} has {counted(self.count, 'row')} of metadata, but "
            f"{self.table.origin.source} has {counted(rows, 'row')}",
            fix,
        )

    def _finders(self, name: str) -> list[Finder]:
        """What a key column may hold. Where two fit equally well, the earlier is taken."""
        finders: list[Finder] = [self._by_token, self._by_id]
        finders = finders[::-1] if name.lower() == "id" else finders
        own = self.table.row_metadata
        return [self._by_own_column] if own and name in own.names else finders

    def _share_found(self, name: str, finder: Finder) -> float:
        """In a sample of lines, the share that name a row which no other line names."""
        sample = np.arange(0, self.count, max(1, self.count // _SAMPLED_LINES))
        found = finder(name, sample)
        first_rows = found.rows[np.unique(found.lines, return_index=True)[1]]
        return len(set(first_rows.tolist())) / max(1, len(sample))

    def _by_token(self, name: str, lines: Ids) -> _Matches:
        vocab, keys = self.table.vocab, _as_keys(self.columns, name, lines)
        found = vocab.match([key or "" for key in keys])
        for place, key in enumerate(keys):
            if key and "\\" in key and not found[place]:  # as embcli's own TSV escapes it
                found[place] = vocab.match([unescape_tsv(key)])[0]
        return self._within_table(_Matches.of(lines, found))

    def _by_id(self, name: str, lines: Ids) -> _Matches:
        column = self.columns.read(name, lines)
        if pa.types.is_integer(column.type) and not column.null_count:
            return self._within_table(_Matches(lines, to_numpy(column).astype(np.int64)))
        keys = _as_keys(self.columns, name, lines)
        ids = [int(key) if key and key.isdecimal() and len(key) < 19 else -1 for key in keys]
        return self._within_table(_Matches(lines, np.array(ids, np.int64)))

    def _by_own_column(self, name: str, lines: Ids) -> _Matches:
        """For a source, such as Parquet, that has a column of the same name."""
        own = self.table.row_metadata
        assert own
        rows_of: dict[Key, list[int]] = {}
        for row, key in enumerate(_as_keys(own, name, np.arange(self.table.rows))):
            rows_of.setdefault(key, []).append(row)
        rows_of.pop(None, None)
        keys = _as_keys(self.columns, name, lines)
        return _Matches.of(lines, [rows_of.get(key, ()) for key in keys])

    def _within_table(self, found: _Matches) -> _Matches:
        kept = (found.rows >= 0) & (found.rows < self.table.rows)
        return _Matches(found.lines[kept], found.rows[kept])


def _as_keys(columns: RowMetadata, name: str, ids: Ids) -> list[Key]:
    # pandas turns a column of whole numbers into floats once it has had a gap.
    cells = (
        int(cell) if isinstance(cell, float) and cell.is_integer() else cell
        for cell in columns.cells(name, ids)
    )
    return [None if cell is None else str(cell) for cell in cells]
