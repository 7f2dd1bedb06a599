"""Which line of a metadata file describes which row of a table.

The lines are taken in order, unless a key column names the row of each. A file in another order
would be attached to the wrong rows without any sign of it, so a likely key is looked for even when
none is named.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, unescape_tsv
from embcli.core.messages import option
from embcli.core.metadata import RowMetadata
from embcli.core.notices import note, note_guess, warn
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.core.wording import counted, listed

NO_LINE = -1
_KEY_NAMES = ("token", "word", "key", "id", "name", "text", "item")
_SAMPLED_LINES = 1000

Key = str | None
# Gives the rows that each key names: none, one, or several if a token is repeated.
Finder = Callable[[Sequence[Key]], Sequence[Sequence[int]]]


@dataclass(frozen=True)
class MetadataLines:
    table: Table
    columns: RowMetadata
    count: int  # of lines, without the header
    options: OpenOptions

    def match(self) -> tuple[str | None, Ids | None]:
        """The key column, and the line of each row. None for the lines means "in order"."""
        key = self.options.metadata_key
        if key in self.columns.names:
            finders = self._finders(str(key))
            finder = max(finders, key=partial(self._share_found, str(key)))
            return key, self._by_key(str(key), finder)
        if key not in (None, "none"):
            raise EmbcliError(
                f"{self.columns.origin} has no column {quoted(str(key))}",
                f"Its columns are {listed(list(map(quoted, self.columns.names)), 20)}.",
            )
        if key is None and (likely := self._likely_key()):
            return self._by_likely_key(*likely)
        self._require_equal_counts()
        return None, None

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
                found = self._by_id(self._keys(name))
                if len(set(map(tuple, found)) - {()}) == self.count:
                    return name, self._by_id
        return None

    def _by_likely_key(self, name: str, finder: Finder) -> tuple[str | None, Ids | None]:
        origin = self.columns.origin
        if not self.options.allow_partial:
            self._require_equal_counts(name)
        found = finder(self._keys(name))
        is_in_order = all(not rows or line in rows for line, rows in enumerate(found))
        if is_in_order and self.count == self.table.rows:
            if unknown := [line for line, rows in enumerate(found) if not rows]:
                warn(
                    f"taken in order, though its column {quoted(name)} differs from the tokens in "
                    f"{counted(len(unknown), 'row')} (ID {listed(unknown)})",
                    origin,
                )
            return None if unknown else name, None
        lines = self._by_key(name, finder)
        # A shuffled data set's IDs can look just like row IDs, while tokens leave no doubt.
        (note_guess if finder == self._by_id else note)(
            f"matched to the rows by its column {quoted(name)}. To take its lines in order, pass "
            f"{option('metadata_key', 'none')}",
            origin,
        )
        return name, lines

    def _by_key(self, name: str, finder: Finder) -> Ids:
        origin, keys = self.columns.origin, self._keys(name)
        lines = [NO_LINE] * self.table.rows
        for line, rows in enumerate(finder(keys)):
            for row in rows:
                if lines[row] != NO_LINE:
                    raise EmbcliError(
                        f"{origin} has {quoted(str(keys[line]))} twice in its key column "
                        f"{quoted(name)}",
                        f"Remove one, or name another column with {option('metadata_key')}.",
                    )
                lines[row] = line
        line_of_row = np.array(lines, np.int64)
        if len(missing := np.flatnonzero(line_of_row == NO_LINE)):
            self._report_missing(name, missing)
        if unused := self.count - len(np.unique(line_of_row[line_of_row != NO_LINE])):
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
        return [partial(_by_own_column, self.table, name)] if own and name in own.names else finders

    def _share_found(self, name: str, finder: Finder) -> float:
        """In a sample of lines, the share that name a row which no other line names."""
        step = max(1, self.count // _SAMPLED_LINES)
        keys = _as_keys(self.columns, name, np.arange(0, self.count, step))
        return len({rows[0] for rows in finder(keys) if rows}) / max(1, len(keys))

    def _keys(self, name: str) -> list[Key]:
        return _as_keys(self.columns, name, np.arange(self.count))

    def _by_token(self, keys: Sequence[Key]) -> list[Sequence[int]]:
        vocab, stop = self.table.vocab, self.table.rows
        found = vocab.match([key or "" for key in keys])
        for place, key in enumerate(keys):
            if key and "\\" in key and not found[place]:  # as embcli's own TSV escapes it
                found[place] = vocab.match([unescape_tsv(key)])[0]
        return [[row for row in rows if row < stop] for rows in found]

    def _by_id(self, keys: Sequence[Key]) -> list[Sequence[int]]:
        ids = (int(key) if key and key.isdecimal() and len(key) < 19 else -1 for key in keys)
        return [(row,) if 0 <= row < self.table.rows else () for row in ids]


def _by_own_column(table: Table, name: str, keys: Sequence[Key]) -> list[Sequence[int]]:
    """For a source, such as Parquet, that has a column of the same name."""
    assert table.row_metadata
    rows_of: dict[Key, list[int]] = {}
    for row, key in enumerate(_as_keys(table.row_metadata, name, np.arange(table.rows))):
        rows_of.setdefault(key, []).append(row)
    return [() if key is None else rows_of.get(key, ()) for key in keys]


def _as_keys(columns: RowMetadata, name: str, ids: Ids) -> list[Key]:
    # pandas turns a column of whole numbers into floats once it has had a gap.
    cells = (
        int(cell) if isinstance(cell, float) and cell.is_integer() else cell
        for cell in columns.cells(name, ids)
    )
    return [None if cell is None else str(cell) for cell in cells]
