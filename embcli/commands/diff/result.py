"""The result of `diff`, and how it is filled in from the analysis."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from embcli.analysis.diff import Diff, DiffSettings
from embcli.analysis.diff.changes import State, cosines
from embcli.analysis.diff.drift import DOMINANT_SHARE
from embcli.analysis.diff.matching import By
from embcli.commands.shared.metadata_fields import MetadataFields, metadata_value
from embcli.commands.shared.results import ReportResult
from embcli.commands.shared.two_sources import with_tokens
from embcli.core.dtypes import Ids
from embcli.core.table import Table
from embcli.output.fields import Fields
from embcli.output.records import Records
from embcli.output.report import Column, Grid, Report, TokenColumn, View

if TYPE_CHECKING:
    from embcli.commands.diff.splits import InputSplits
    from embcli.commands.diff.verify import Verified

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


class DisplacedRow(NamedTuple):
    """A row that has other neighbours in B than in A."""

    id: int  # in B
    token: str | None
    text: str | None
    token_hex: str | None
    overlap: float
    cosine: float | None  # None if the widths differ, or a row is zero or not finite
    id_a: int
    metadata: dict[str, Any] | None  # each is an attribute too

    def __getattr__(self, name: str) -> Any:
        return metadata_value(self, name)


class OtherTable(NamedTuple):
    role: str  # such as "head" or "position"
    equal: bool


class Gates(NamedTuple):
    min_cosine: float | None = None
    min_overlap: float | None = None


class Sampling(NamedTuple):
    """The sizes of the samples behind the overlap and the rotation."""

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
    most_turned: int | None  # the row of B with the lowest cosine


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
    shift: int | None  # B's rows are A's, this many IDs later
    equal_by_id: bool | None  # None unless tokens were matched, and some stand elsewhere
    min_cosine: float | None  # NaN if a row changed and has no cosine
    mean_cosine: float | None  # these six where most rows changed, or a gate needs them
    neighbor_overlap: float | None
    neighbor_overlap_margin: float | None
    cross_recall: float | None
    cross_recall_margin: float | None
    rotation_cosine: float | None  # only of tables in two spaces
    sampling: Sampling | None
    top: Records[ChangedRow]
    neighbors_changed: Records[DisplacedRow]
    added_rows: Records[UnpairedRow]
    removed_rows: Records[UnpairedRow]
    moved_rows: Records[MovedRow]
    selected: bool  # whether the counts and lists are of chosen rows only
    remove_drift: bool
    drift_share: float | None  # the part of a typical row's squared change that all rows share
    _tables: tuple[Table, Table] = field(repr=False)
    _examples: RowExamples = field(repr=False)
    _alike_by_id: bool = field(repr=False)
    # The rest is about more than the two tables, and only `diff` fills it in.
    tokenizer_equal: bool | None = None  # None unless both have a tokenizer
    other_tables: Sequence[OtherTable] = ()  # compared only if the token tables are the same
    input: "InputSplits | None" = None
    verified: "Verified | None" = None
    gates: Gates = field(default_factory=Gates)
    passed: bool | None = None  # None without a gate
    _tokenizer_differences: Sequence[str] = field(default=(), repr=False)

    @property
    def drift_dominates(self) -> bool:
        return (self.drift_share or 0) >= DOMINANT_SHARE

    @property
    def exit_code(self) -> int:
        if self.passed is not None:
            return int(not self.passed)
        splits_alike = not (self.input and self.input.split_differently)
        return int(not (self.equal and splits_alike and (not self.verified or self.verified.equal)))

    def render(self, view: View) -> Report:
        from embcli.commands.diff import report as diff_report

        a, b = self._tables
        return diff_report.Reporter(
            self, a, b, self._examples, self._tokenizer_differences, self._alike_by_id
        ).report()


def result_of(
    a: Table, b: Table, found: Diff, settings: DiffSettings, top: int, selected: bool
) -> DiffResult:
    matching, changes = found.matching, found.changes
    moved, padding = matching.moved, _padding_row_change(a, b, found)
    overlap, rotation = found.overlap, found.rotation
    recall = overlap and overlap.cross_recall
    turns = changes.turns if changes else np.empty(0)
    has_mean = bool(changes and (changes.most_differ or overlap or not found.same_space))
    known_turns = turns[~np.isnan(turns)] if has_mean else turns[:0]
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
        shift=found.shift,
        equal_by_id=found.equal_by_id,
        min_cosine=1 - float(turns.max()) if len(turns) else None,
        mean_cosine=1 - float(known_turns.mean()) if len(known_turns) else None,
        neighbor_overlap=overlap and overlap.kept.mean,
        neighbor_overlap_margin=overlap and overlap.kept.margin,
        cross_recall=recall and recall.mean,
        cross_recall_margin=recall and recall.margin,
        rotation_cosine=rotation and rotation.cosine,
        sampling=_sampling(found) if overlap or (matching.count and not found.same_space) else None,
        top=Records(_furthest_rows(a, b, found, top), ChangedRow),
        neighbors_changed=Records(_displaced_rows(a, b, found, top), DisplacedRow),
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
            int(matching.ids_b[np.nan_to_num(turns, nan=3).argmax()])
            if found.differs and len(turns)
            else None,
        ),
        _alike_by_id=found.alike_by_id,
    )


def _first_identical(found: Diff) -> list[int]:
    states = found.changes.states if found.changes else np.empty(0)
    places = np.flatnonzero(states == State.IDENTICAL)[:_EXAMPLES]
    return [int(row) for row in found.matching.ids_b[places]]


def _described(table: Table) -> ComparedTable:
    return ComparedTable(table.origin.source, *table.shape, table.dtype, table.padding_idx)


def _rows(table: Table, ids: Ids, **more: Column) -> Grid:
    return Grid({"id": ids, "token": TokenColumn.of(table.vocab, ids), **more})


def _furthest_rows(a: Table, b: Table, found: Diff, top: int) -> Grid:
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


def _displaced_rows(a: Table, b: Table, found: Diff, top: int) -> Grid:
    """The examined rows that kept fewest neighbours. Of equals, the one that turned most leads."""
    matching, overlap = found.matching, found.overlap
    places, shares = (
        (overlap.places, overlap.shares) if overlap else (matching.moved[:0], np.ones(0))
    )
    turns = found.changes.turns[places] if found.changes else np.full(len(places), np.nan)
    order = np.lexsort((-np.nan_to_num(turns, nan=3), shares))
    order = order[shares[order] < 1][:top]
    ids_a, ids_b = matching.ids_a[places[order]], matching.ids_b[places[order]]
    cosine = [None if np.isnan(turn) else 1 - float(turn) for turn in turns[order]]
    grid = _rows(with_tokens(a, b), ids_b, overlap=shares[order], cosine=cosine, id_a=ids_a)
    for table, ids in ((b, ids_b), (a, ids_a)) if len(order) else ():
        if table.row_metadata and table.row_metadata.names:
            fields = MetadataFields.of(table, DisplacedRow._fields)
            return fields.added_to(grid, ids, Fields(), View("json"))
    return grid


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


def _sampling(found: Diff) -> Sampling:
    overlap, rotation = found.overlap, found.rotation
    return Sampling(
        neighbors=overlap and overlap.k,
        queries=overlap and overlap.queries,
        searched_rows=overlap and overlap.searched,
        overlap_by_chance=overlap and overlap.by_chance,
        fitted_rows=rotation and rotation.fitted_rows,
        tested_rows=rotation and rotation.tested_rows,
        directions=rotation and rotation.directions,
    )
