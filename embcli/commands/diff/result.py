"""The result of `diff`, and how it is filled in from the analysis."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from embcli.analysis.diff import Diff, DiffSettings
from embcli.analysis.diff.changes import State, cosines
from embcli.analysis.diff.drift import DOMINANT_SHARE
from embcli.analysis.diff.matching import By
from embcli.analysis.diff.spaces import Likeness
from embcli.commands.shared.results import ReportResult
from embcli.core.dtypes import Ids
from embcli.core.table import Table
from embcli.output.records import Records
from embcli.output.report import Column, Grid, Report, TokenColumn, View

_EXAMPLES = 3


class ComparedTable(NamedTuple):
    source: str
    rows: int
    dim: int
    dtype: str
    padding_idx: int | None


class ChangedRow(NamedTuple):
    id: int  # in B
    token: str | None
    text: str | None  # the token as it reads
    token_hex: str | None  # only where the token's bytes are not UTF-8
    distance: float  # with `remove_drift`, the drift is subtracted first
    cosine: float | None  # None if either row is zero or not finite
    change: str  # "scaled" or "changed"
    id_a: int


class UnpairedRow(NamedTuple):
    id: int
    token: str | None
    text: str | None
    token_hex: str | None


class MovedRow(NamedTuple):
    id: int  # in B
    token: str | None
    text: str | None
    token_hex: str | None
    id_a: int


class Sampling(NamedTuple):
    """The sizes of the samples that compared two spaces."""

    neighbors: int | None
    queries: int | None
    searched_rows: int | None
    overlap_by_chance: float | None
    fitted_rows: int | None
    tested_rows: int | None
    directions: int | None


class RowExamples(NamedTuple):
    """The first few rows of each kind, which the readable report names whatever `top` is."""

    identical: list[int]  # listed only when rows were chosen
    added: list[int]
    removed: list[int]
    moved: list[tuple[int, int]]  # the ID in A, and the ID in B


@dataclass(frozen=True, eq=False)
class DiffResult(ReportResult):
    """`identical`, `scaled` and `changed` count matched rows, and are None if the widths differ."""

    a: ComparedTable
    b: ComparedTable
    equal: bool
    by: By
    by_readable_form: bool
    atol: float
    matched: int
    identical: int | None
    scaled: int | None
    changed: int | None
    added: int
    removed: int
    moved: int
    scale_factor: float | None
    max_difference: float | None
    padding: str | None  # the name of the count that the padding row is in
    padding_changed: bool | None
    same_space: bool
    mean_cosine: float | None  # these four only for tables in different spaces
    neighbor_overlap: float | None
    rotation_cosine: float | None
    sampling: Sampling | None
    top: Records[ChangedRow]
    added_rows: Records[UnpairedRow]
    removed_rows: Records[UnpairedRow]
    moved_rows: Records[MovedRow]
    selected: bool  # whether the counts and lists are of chosen rows only
    remove_drift: bool
    drift_share: float | None  # the part of a typical row's squared change that all rows share
    _tables: tuple[Table, Table] = field(repr=False)
    _examples: RowExamples = field(repr=False)

    @property
    def drift_dominates(self) -> bool:
        return (self.drift_share or 0) >= DOMINANT_SHARE

    @property
    def exit_code(self) -> int:
        return 0 if self.equal else 1

    def render(self, view: View) -> Report:
        from embcli.commands.diff import report as diff_report

        return diff_report.report(self, *self._tables, self._examples)


def result_of(
    a: Table, b: Table, found: Diff, settings: DiffSettings, top: int, selected: bool
) -> DiffResult:
    matching, changes = found.matching, found.changes
    moved, padding = matching.moved, _padding_row_change(a, b, found)
    cosine, overlap, rotation = found.likeness or (None, None, None)
    return DiffResult(
        a=_described(a),
        b=_described(b),
        equal=not found.differs,
        by=matching.by,
        by_readable_form=matching.by_readable_form,
        atol=float(settings.atol),
        matched=matching.count,
        identical=changes.count(State.IDENTICAL) if changes else None,
        scaled=changes.count(State.SCALED) if changes else None,
        changed=changes.count(State.CHANGED) if changes else None,
        added=len(matching.added),
        removed=len(matching.removed),
        moved=len(moved),
        scale_factor=changes.factor if changes else None,
        max_difference=changes.largest_difference if changes else None,
        padding=padding,
        padding_changed=None if padding is None else padding != "identical",
        same_space=found.same_space,
        mean_cosine=cosine,
        neighbor_overlap=overlap and overlap.share,
        rotation_cosine=rotation and rotation.cosine,
        sampling=found.likeness and _sampling(found.likeness),
        top=Records(furthest_rows(a, b, found, top), ChangedRow),
        added_rows=Records(_rows(b, matching.added[:top]), UnpairedRow),
        removed_rows=Records(_rows(a, matching.removed[:top]), UnpairedRow),
        moved_rows=Records(
            _rows(b, matching.ids_b[moved[:top]], id_a=matching.ids_a[moved[:top]]), MovedRow
        ),
        selected=selected,
        remove_drift=settings.remove_drift,
        drift_share=found.drift.share if found.drift else None,
        _tables=(a, b),
        _examples=RowExamples(
            _first_identical(found) if selected else [],
            matching.added[:_EXAMPLES].tolist(),
            matching.removed[:_EXAMPLES].tolist(),
            [(int(matching.ids_a[at]), int(matching.ids_b[at])) for at in moved[: _EXAMPLES - 1]],
        ),
    )


def with_tokens(a: Table, b: Table) -> Table:
    """The table whose tokens name B's rows. If only A has tokens, rows are matched by ID."""
    return b if len(b.vocab) or not len(a.vocab) else a


def _first_identical(found: Diff) -> list[int]:
    states = found.changes.states if found.changes else np.empty(0)
    places = np.flatnonzero(states == State.IDENTICAL)[:_EXAMPLES]
    return [int(row) for row in found.matching.ids_b[places]]


def _described(table: Table) -> ComparedTable:
    return ComparedTable(table.origin.source, *table.shape, table.dtype, table.padding_idx)


def _rows(table: Table, ids: Ids, **more: Column) -> Grid:
    return Grid({"id": ids, "token": TokenColumn.of(table.vocab, ids), **more})


def furthest_rows(a: Table, b: Table, found: Diff, top: int) -> Grid:
    matching, changes = found.matching, found.changes
    places = changes.furthest(top) if changes else matching.ids_a[:0]
    scores = cosines(matching.pairs(a.matrix, b.matrix), places)
    return _rows(
        with_tokens(a, b),
        matching.ids_b[places],
        distance=changes.distances[places] if changes else [],
        cosine=[None if np.isnan(score) else float(score) for score in scores],
        change=[State(state).name.lower() for state in changes.states[places]] if changes else [],
        id_a=matching.ids_a[places],
    )


def _padding_row_change(a: Table, b: Table, found: Diff) -> str | None:
    """What became of the padding row: A's, or B's if A has none."""
    matching, changes = found.matching, found.changes
    sides = (
        (a, matching.ids_a, matching.removed, "removed"),
        (b, matching.ids_b, matching.added, "added"),
    )
    for table, paired, unpaired, fate in sides:
        if table.padding_idx is None:
            continue
        places = np.flatnonzero(paired == table.padding_idx)
        if not len(places):
            return fate if table.padding_idx in unpaired else None
        return State(changes.states[places[0]]).name.lower() if changes else None
    return None


def _sampling(likeness: Likeness) -> Sampling:
    _, overlap, rotation = likeness
    return Sampling(
        neighbors=overlap and overlap.k,
        queries=overlap and overlap.queries,
        searched_rows=overlap and overlap.searched,
        overlap_by_chance=overlap and overlap.by_chance,
        fitted_rows=rotation and rotation.fitted_rows,
        tested_rows=rotation and rotation.tested_rows,
        directions=rotation and rotation.directions,
    )
