"""Which line of a metadata file describes which row of a table.

The lines are taken in order, unless a key column names the row of each. A file in another order
would be attached to the wrong rows without any sign of it, so a likely key is looked for even when
none is named.
"""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, unescape_tsv
from embcli.core.messages import option
from embcli.core.metadata import UNNAMED_COLUMN, RowMetadata, as_key
from embcli.core.notices import note, note_guess, warn
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.core.tokens import TokenList
from embcli.core.wording import counted, listed
from embcli.formats.columns.keys import KeyFacts
from embcli.formats.columns.names import (
    KeyRank,
    choose_column,
    find_column,
    is_pandas_index,
    key_rank,
    plain_name,
    role_of,
)
from embcli.formats.frames.arrow_types import to_numpy

NO_LINE = -1
_SAMPLED_LINES, _FIRST_LINES = 1000, 100
_LONGEST_USUAL_KEY = 200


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
        wanted, names = self.options.metadata_key, self.columns.names
        if wanted is not None and (wanted != "none" or wanted in names):
            key = self._chosen_key(wanted)
            finder = max(self._finders(key), key=partial(self._share_found, key))
            return key, self._line_of_each_row(key, finder(key, np.arange(self.count)))
        if wanted is None and (likely := self._likely_key()):
            return self._by_likely_key(*likely)
        self._require_equal_counts()
        if wanted is None:
            self._refuse_doubtful_order()
        return None, None

    def _chosen_key(self, wanted: str) -> str:
        names = self.columns.names
        if wanted == UNNAMED_COLUMN and wanted not in names:
            wanted = next(filter(is_pandas_index, names), wanted)
        return names[choose_column(names, wanted, "metadata_key", self.columns.origin)]

    def _refuse_doubtful_order(self) -> None:
        """Refuse row numbers that are out of order, as the index of a sorted data frame is.

        Only the user knows whether the table's rows were reordered too.
        """
        origin, in_order = self.columns.origin, option("metadata_key", "none")
        for name in self._candidates:
            is_id = key_rank(name) is not None or role_of(name) in ("id", "index")
            first = _as_id(_as_keys(self.columns, name, np.arange(1))[0])
            if first < 0 or not (is_id or name == self.columns.names[0]):
                continue
            ids = self._stated_ids(name, np.arange(self.count))
            facts = KeyFacts.of_numbers(ids)
            if facts.counts_from in ((0, 1) if is_id else (0,)) and (np.diff(ids) < 0).any():
                key = UNNAMED_COLUMN if is_pandas_index(name) else name
                raise EmbcliError(
                    f"{origin}: its column {quoted(key)} numbers the rows from "
                    f"{facts.counts_from} in another order than its lines",
                    f"To match by that column, pass {option('metadata_key', key)}. If the order of "
                    f"the lines is right, pass {in_order}.",
                )
        if (keys := self.table.contents.row_keys).were_moved:
            raise EmbcliError(
                f"{origin} has no key column, and the rows of {self.table.origin.source} are not "
                f"in the order of its {quoted(str(keys.column))}",
                f"If the lines follow those IDs, pass {in_order}. If they follow that file's rows, "
                f"pass {option('id_column', 'none')}.",
            )

    @cached_property
    def _candidates(self) -> list[str]:
        """The first column, and those with a key's usual name."""
        return [
            name
            for place, name in enumerate(self.columns.names)
            if place == 0
            or key_rank(name) is not None
            or role_of(name) in ("token", "id", "index")
            or plain_name(name) in ("text", "item")
        ]

    def _holds_documents(self, name: str) -> bool:
        """Whether its first values are long and name no row. The rest may then be gigabytes."""
        first = np.arange(min(self.count, _FIRST_LINES))
        keys = [key or "" for key in _as_keys(self.columns, name, first)]
        are_long = 2 * sum(len(key) > _LONGEST_USUAL_KEY for key in keys) > len(keys)
        tokens = self.table.vocab.tokens.at(range(_FIRST_LINES)) if are_long else []
        return are_long and all(len(token or "") <= _LONGEST_USUAL_KEY for token in tokens)

    def _likely_key(self) -> tuple[str, Finder] | None:
        """A candidate whose values name most of its rows, or one named `word` that names some."""
        names = [name for name in self._candidates if not self._holds_documents(name)]
        likely = [(name, finder) for name in names for finder in self._finders_of_names(name)]
        shares = [self._share_found(*each) for each in likely]
        for (name, finder), share in zip(likely, shares, strict=True):
            if share > 0.5:
                return name, finder
        # Numbers from 1, or a database's IDs, may overlap the row IDs by chance. So all must fit.
        for name in names:
            if plain_name(name) == "id" and self._share_found(name, self._by_id) == 1:
                rows = self._by_id(name, np.arange(self.count)).rows
                if np.count_nonzero(np.bincount(rows)) == self.count:
                    return name, self._by_id
        for (name, finder), share in zip(likely, shares, strict=True):
            is_own_id = finder == self._by_own_column or self.table.contents.row_keys.key_type
            if share and (role_of(name) == "token" or (is_own_id and key_rank(name) == KeyRank.ID)):
                return name, finder
        return None

    def _finders_of_names(self, name: str) -> Iterator[Finder]:
        is_a_key = key_rank(name) not in (None, KeyRank.INDEX, KeyRank.ROW_NUMBER)
        if is_a_key and self._own_column(name):
            yield self._by_own_column
        if len(self.table.vocab) and not self._counts_the_lines(name):
            yield self._by_token

    def _counts_the_lines(self, name: str) -> bool:
        """Whether it is pandas' default index, which fits tokens such as `7` only by chance."""
        first = np.arange(min(self.count, _FIRST_LINES))
        return is_pandas_index(name) and bool((self._stated_ids(name, first) == first).all())

    def _by_likely_key(self, name: str, finder: Finder) -> tuple[str | None, Ids | None]:
        origin = self.columns.origin
        if not self.options.allow_partial:
            self._require_equal_counts(name)
        found = finder(name, np.arange(self.count))
        is_matched = np.bincount(found.lines, minlength=self.count) > 0
        is_in_order = np.count_nonzero(found.lines == found.rows) == np.count_nonzero(is_matched)
        if is_in_order and self.count == self.table.rows:
            unknown = np.flatnonzero(~is_matched)
            # pandas saves tokens such as `null` as empty cells. Two other keys may be swapped.
            if len(list(filter(None, _as_keys(self.columns, name, unknown)))) > 1:
                raise EmbcliError(
                    f"{origin}: its column {quoted(name)} differs from the tokens in "
                    f"{counted(len(unknown), 'row')} (ID {listed(unknown.tolist())})",
                    "Mend those keys. If the lines are in order, pass "
                    f"{option('metadata_key', 'none')}.",
                )
            if len(unknown):
                warn(
                    f"taken in order, though its column {quoted(name)} differs from the tokens in "
                    f"{counted(len(unknown), 'row')} (ID {listed(unknown.tolist())})",
                    origin,
                )
            return None if len(unknown) else name, None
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
            "rows without metadata. If the lines are in order, pass "
            f"{option('metadata_key', 'none')}.",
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
        if self._own_column(name):
            return [self._by_own_column]
        if self.table.contents.row_keys.key_type and key_rank(name) == KeyRank.ID:
            return [self._by_token]
        by_id = self._by_id_from_one if self._counts_from_one(name) else self._by_id
        return [by_id, self._by_token] if plain_name(name) == "id" else [self._by_token, by_id]

    def _counts_from_one(self, name: str) -> bool:
        """Whether its numbers lack 0 and run on past the last ID, as IDs from 1 do."""
        if not self.count or _as_id(_as_keys(self.columns, name, np.arange(1))[0]) < 0:
            return False
        ids = self._stated_ids(name, np.arange(self.count))
        return bool(
            0 not in ids and self.table.rows in ids and (1 in ids or ids.max() == self.table.rows)
        )

    def _own_column(self, name: str) -> str | None:
        """The table's own column of that name, as a Parquet source may have one."""
        names = self.table.row_metadata.names if self.table.row_metadata else []
        at = find_column(names, name)
        is_ids = (
            self.table.contents.row_keys.own_ids is None
            and at is not None
            and names[at] == self.table.contents.row_keys.column
        )
        return None if at is None or is_ids else names[at]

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
        return self._within_table(_Matches.of(lines, _loosened(keys, found, lambda: self._tokens)))

    @cached_property
    def _tokens(self) -> "_LooseIndex":
        return _LooseIndex(list(self.table.vocab.tokens))

    def _stated_ids(self, name: str, lines: Ids) -> Ids:
        """-1 where a line has no whole number."""
        column = self.columns.read(name, lines)
        if pa.types.is_integer(column.type) and not column.null_count:
            return to_numpy(column).astype(np.int64)
        return np.array(list(map(_as_id, _as_keys(self.columns, name, lines))), np.int64)

    def _by_id(self, name: str, lines: Ids) -> _Matches:
        return self._within_table(_Matches(lines, self._stated_ids(name, lines)))

    def _by_id_from_one(self, name: str, lines: Ids) -> _Matches:
        return self._within_table(_Matches(lines, self._stated_ids(name, lines) - 1))

    def _by_own_column(self, name: str, lines: Ids) -> _Matches:
        own = self.table.row_metadata
        assert own
        values = _as_keys(own, str(self._own_column(name)), np.arange(self.table.rows))
        keys = _as_keys(self.columns, name, lines)
        found = TokenList(values).find([key or "" for key in keys])
        return _Matches.of(lines, _loosened(keys, found, lambda: _LooseIndex(values)))

    def _within_table(self, found: _Matches) -> _Matches:
        kept = (found.rows >= 0) & (found.rows < self.table.rows)
        return _Matches(found.lines[kept], found.rows[kept])


class _LooseIndex:
    """Finds a name that was typed with spaces around it, or in another letter case."""

    def __init__(self, names: list[str | None]) -> None:
        self._names = names
        self._rows = TokenList([name and _loose(name) for name in names])

    def find(self, key: str) -> tuple[int, ...]:
        """Nothing if the key could mean two names, as `THE` could mean `the` and `The`."""
        rows = self._rows.find([_loose(key)])[0]
        rows = tuple(row for row in rows if self._names[row] == key.strip()) or rows
        return rows if len({self._names[row] for row in rows}) == 1 else ()


def _loose(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _loosened(
    keys: list[str | None], found: list[tuple[int, ...]], index: Callable[[], _LooseIndex]
) -> list[tuple[int, ...]]:
    """With rows for the keys that have no exact match, unless another key matches those exactly."""
    if missed := [(at, key) for at, key in enumerate(keys) if key and not found[at]]:
        loose, taken = index(), set(chain.from_iterable(found))
        for at, key in missed:
            found[at] = tuple(row for row in loose.find(key) if row not in taken)
    return found


def _as_keys(columns: RowMetadata, name: str, ids: Ids) -> list[str | None]:
    return list(map(as_key, columns.values(name, ids)))


def _as_id(key: str | None) -> int:
    digits = (key or "").strip().removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 19 else -1
