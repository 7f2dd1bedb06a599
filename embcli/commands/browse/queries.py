"""The questions that the terminal browser asks of a table. This is not public API."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.norms import all_norms, row_norms
from embcli.commands.browse import token_search
from embcli.commands.shared.items.given import Items
from embcli.commands.shared.opening import SourceLike, source_of
from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError, UnusedOptionError
from embcli.core.matrix import LazyMatrix, Matrix
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.sources.source import Source

NEIGHBORS_SHOWN = 10
_METADATA_OPTIONS = ("metadata", "metadata_key")
# These describe the rows of the table that was opened first, and not those of a position table.
_ROW_OPTIONS = ("vocab", "tokenizer", "padding_idx", *_METADATA_OPTIONS)


class RowDetails(NamedTuple):
    id: int
    text: str | None  # the token as it reads, or the row's title
    norm: float
    mark: str  # "padding", "special", "added" or ""
    values: Values
    metadata: Mapping[str, Any]
    # How far it is from its row in the other table. NaN if it has none there.
    distance: float | None


class NearRow(NamedTuple):
    id: int
    text: str | None
    score: float


class FindingRows(NamedTuple):
    code: str
    severity: str
    message: str
    advice: str
    tensor: str | None
    ids: Ids  # those of its IDs that are rows


class CheckedRows(NamedTuple):
    findings: list[FindingRows]
    not_checked: list[str]  # each tensor that was skipped, with the reason


@dataclass(frozen=True, eq=False)
class Explorer:
    """One table of a source, perhaps beside an earlier version of itself."""

    source: Source
    table: Table
    against: Source | None = None
    other: Table | None = None  # the same table in `against`, if it has one

    @classmethod
    def open(
        cls, source: SourceLike, options: Mapping[str, Any], against: "SourceLike | None" = None
    ) -> "Explorer":
        opened = source_of(source, options)
        table = opened.table()
        if against is None:
            return cls(opened, table)
        from embcli.commands.shared.two_sources import Side

        other = Side(against, {**options, **dict.fromkeys(_METADATA_OPTIONS)}).open()
        _require_same_width(table, other)
        return cls(opened, table, other.source, other)

    @property
    def options(self) -> OpenOptions:
        """The options that open this table."""
        return self.table.opened_with or self.source.options

    @cached_property
    def options_without_metadata(self) -> OpenOptions:
        """For the commands that have no use for metadata."""
        return _without_metadata(replace(self.source, options=self.options))

    @cached_property
    def check_options(self) -> OpenOptions:
        """A model is checked whole, unless it was opened with `tensor`. Then only this table is."""
        if self.source.options.tensor is None:
            return _without_metadata(self.source)
        return self.options_without_metadata

    @cached_property
    def title_column(self) -> str | None:
        """The first column of text, which names the rows of a table that has no tokens."""
        columns = self.table.row_metadata
        if columns is None or len(self.table.vocab):
            return None
        types = {
            name: str(columns.read(name, np.empty(0, np.int64)).type) for name in columns.names
        }
        return next((name for name, type_ in types.items() if "string" in type_), None)

    def tables(self) -> dict[str, str]:
        """The name and role of each table that the source has."""
        return self.source.tables

    def switched_to(self, tensor: str) -> "Explorer":
        """Another table of the same source, beside the table of that name or role in `against`."""
        table = _sibling_table(self.source, tensor)
        if self.against:
            for name in (tensor, table.origin.role):
                with suppress(EmbcliError):
                    if (other := _sibling_table(self.against, name)).dim == table.dim:
                        return replace(self, table=table, other=other)
        return replace(self, table=table, other=None)

    def for_finding(self, finding: FindingRows) -> "Explorer":
        """The table that the finding's IDs refer to. For a head's bias, that is the token table."""
        tensor, current = finding.tensor, self.table.origin.tensor
        if tensor not in (None, current, *self.tables()):
            tensor = self.source.table().origin.tensor
        return self if tensor is None or tensor == current else self.switched_to(tensor)

    def rows(self, ids: Ids) -> list[RowDetails]:
        table = self.table
        values, columns = table.matrix.rows(ids), table.row_metadata
        cells = {name: columns.cells(name, ids) for name in columns.names} if columns else {}
        distances = self._distances(ids, values).tolist() if self.is_matched else [None] * len(ids)
        return [
            RowDetails(
                row,
                text,
                norm,
                self._mark(row),
                values[place],
                {name: column[place] for name, column in cells.items()},
                distances[place],
            )
            for place, (row, text, norm) in enumerate(
                zip(ids.tolist(), self._texts(ids), row_norms(values).tolist(), strict=True)
            )
        ]

    def prepare_to_scan(self) -> None:
        """Parse a text file, or fetch a remote tensor, once for all the scans that follow."""
        self._scanned.matrix.for_scanning()

    def neighbors(self, row: int) -> list[NearRow]:
        from embcli.commands.neighbors.command import neighbors

        found = list(neighbors(self._scanned, [row], k=NEIGHBORS_SHOWN))
        texts = self._texts(np.array([each.id for each in found], np.int64))
        return [NearRow(each.id, text, each.score) for each, text in zip(found, texts, strict=True)]

    def exact_matches(self, query: str) -> Ids:
        return np.array(token_search.exact_matches(self.table, query), np.int64)

    def matches(self, query: str) -> Ids:
        return token_search.all_matches(self.table, query, self.title_column)

    def pattern_for(self, query: str) -> str:
        """The `match=` that finds the same tokens as a search."""
        return token_search.equivalent_pattern(self.table, query)

    def ids_of_sentence(self, sentence: str) -> Ids:
        ids = Items.of(None, {"text": sentence}).batch(self.table).ids
        if (ids == NO_ROW).any():
            raise EmbcliError("some of these words have no row: they are made from subwords")
        return ids

    def by_norm(self) -> NDArray[Any]:
        """Every ID, the shortest row first."""
        return _compact(np.argsort(all_norms(self._scanned.matrix), kind="stable"))

    def check(self) -> CheckedRows:
        from embcli.commands.check.command import check

        result = check(replace(self.source, options=self.check_options))
        findings = [
            FindingRows(
                each.code,
                each.severity,
                each.message,
                each.advice,
                each.tensor,
                np.asarray(each.ids if each.ids_are_rows else [], np.int64),
            )
            for each in result.findings
        ]
        return CheckedRows(findings, result.not_checked)

    @property
    def is_matched(self) -> bool:
        """Whether `match_rows` has finished, so that rows come with their distance."""
        return "_partners" in vars(self)

    def match_rows(self) -> None:
        self._partners  # noqa: B018 - computes it

    def by_distance(self) -> NDArray[Any]:
        """Every ID, the row that moved furthest first. Rows that are new come last."""
        from embcli.analysis.scan import scan

        self.match_rows()
        before = self._other.matrix.for_scanning()

        def measure(start: int, block: Values) -> tuple[int, NDArray[np.float64]]:
            return start, self._distances(np.arange(start, start + len(block)), block, before)

        negated = np.empty(self.table.rows)
        for start, distances in scan(self._scanned.matrix, measure, "comparing"):
            negated[start : start + len(distances)] = -distances
        order = np.argsort(negated, kind="stable")
        del negated
        return _compact(order)

    def _texts(self, ids: Ids) -> Sequence[str | None]:
        vocab, columns = self.table.vocab, self.table.row_metadata
        if columns and self.title_column:
            return [
                None if cell is None else str(cell)
                for cell in columns.cells(self.title_column, ids)
            ]
        tokens = zip(vocab.tokens.at(ids.tolist()), ids.tolist(), strict=True)
        return [None if token is None else vocab.readable(token, row) for token, row in tokens]

    def _distances(
        self, ids: Ids, values: Values, before: Matrix | None = None
    ) -> NDArray[np.float64]:
        partners = self._partners[ids].astype(np.int64)
        distances, has_partner = np.full(len(ids), np.nan), partners != NO_ROW
        old, new = (before or self._other.matrix).rows(partners[has_partner]), values[has_partner]
        with np.errstate(all="ignore"):
            unchanged = (old == new) | (np.isnan(old) & np.isnan(new))
            moved = row_norms(np.where(unchanged, 0, new.astype(np.float64) - old))
        # A value that became NaN has moved further than any other.
        distances[has_partner] = np.where(np.isnan(moved), np.inf, moved)
        return distances

    def _mark(self, row: int) -> str:
        vocab = self.table.vocab
        if row == self.table.padding_idx:
            return "padding"
        if row in vocab.special_ids or row == vocab.unknown_id:
            return "special"
        return "added" if row in vocab.literal_ids else ""

    @cached_property
    def _scanned(self) -> Table:
        matrix = self.table.matrix
        return replace(
            self.table, matrix=LazyMatrix(matrix.shape, matrix.dtype, matrix.for_scanning)
        )

    @property
    def _other(self) -> Table:
        if self.against is None:
            raise EmbcliError(
                f"there is no table to compare with: pass {option('against', 'OTHER')}"
            )
        if self.other is None:
            raise EmbcliError(f"{self.against.name} has no table like this one to compare with")
        return self.other

    @cached_property
    def _partners(self) -> NDArray[Any]:
        """Each row's ID in the other table, matched as `diff` does."""
        from embcli.analysis.diff.matching import match_rows

        matching = match_rows(self._other, self.table, None)
        partners = np.full(
            self.table.rows, NO_ROW, np.int32 if self._other.rows < 2**31 else np.int64
        )
        partners[matching.ids_b] = matching.ids_a
        return partners


def _sibling_table(source: Source, tensor: str) -> Table:
    """Another table of the source. Only a head and its token table share their `_ROW_OPTIONS`."""
    if not source.options.stated().keys() & _ROW_OPTIONS:
        return source.table(tensor, seed_is_used=True)
    first = source.table(seed_is_used=True)
    table = _table_without(replace(source, options=replace(source.options, tensor=tensor)))
    roles = {first.origin.role, table.origin.role}
    is_same_tensor = first.origin.tensor == table.origin.tensor
    if is_same_tensor or (roles == {"token", "head"} and first.rows == table.rows):
        return source.table(tensor, seed_is_used=True)
    return table


def _without_metadata(source: Source) -> OpenOptions:
    if source.options.metadata is None:
        return source.options
    return _table_without(source, _METADATA_OPTIONS).opened_with or source.options


def _table_without(source: Source, names: Sequence[str] = _ROW_OPTIONS) -> Table:
    """Open the table without those options, or any that then have no effect."""
    kept = {name: value for name, value in source.options.stated().items() if name not in names}
    try:
        return replace(source, options=OpenOptions(**kept)).table(seed_is_used=True)
    except UnusedOptionError as error:
        if error.name not in kept:
            raise
        return _table_without(source, [*names, error.name])


def _require_same_width(table: Table, other: Table) -> None:
    if other.dim != table.dim:
        raise EmbcliError(
            f"{table.origin.source} is {table.dim:,} wide and {other.origin.source} is "
            f"{other.dim:,}, so no row has a distance",
            "Use diff, which compares such tables by their neighbours.",
        )


def _compact(ids: Sequence[int] | NDArray[Any]) -> NDArray[Any]:
    """The IDs as int32 where they fit, since the browser keeps earlier orders to go back to."""
    return np.asarray(ids, np.int32 if len(ids) < 2**31 else np.int64)
