"""What goes into each kind of picture."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from embcli.analysis.neighbors import Search
from embcli.analysis.scores import Scores, centred, sampled_ids, unit_rows
from embcli.commands.plot.colours import coloured_series
from embcli.commands.shared.audit import audit
from embcli.commands.shared.describe import table_summary
from embcli.commands.shared.items.subjects import Subjects
from embcli.commands.shared.metadata_fields import MetadataFields, metadata_value
from embcli.core.batch import NO_ROW, Batch
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.matrix import best_for
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.table import Table
from embcli.core.wording import counted
from embcli.output.fields import Fields
from embcli.output.pictures import Cells, Scatter, Series, Ticks, Unit
from embcli.output.records import Records
from embcli.output.report import Grid, TokenColumn, View

Kind = Literal["pca", "heatmap", "norms", "similarity"]

_MOST_VALUES = 1 << 22
_MOST_PROJECTED, _MOST_CELLS_A_SIDE, _MOST_NORMS, _EXTREMES = 3000, 1024, 60_000, 100
_MOST_LABELS, _LABELS_IN_A_CROWD, _LABELS_A_FINDING = 150, 40, 10
_MARKED = ("undertrained", "norm-outliers", "zero-rows", "duplicate-rows")


@dataclass(frozen=True)
class PlotRequest:
    table: Table
    items: Subjects | None
    rows: Ids  # what is drawn if there are no items
    center: Values | None
    neighbors: int
    seed: int
    color_by: str | None

    @property
    def total(self) -> int:
        return len(self.rows if self.items is None else self.items)

    def of_rows(self, ids: Ids) -> Subjects:
        table = replace(self.table, matrix=best_for(self.table.matrix, len(ids)))
        return Subjects.of_items(table, Batch.of([ids.tolist()]))

    def at_most(self, most: int, choose: Callable[[int, int], Ids]) -> Subjects:
        places = choose(self.total, max(2, min(most, _MOST_VALUES // self.table.dim)))
        return self.of_rows(self.rows[places]) if self.items is None else self.items.take(places)


class Point(NamedTuple):
    id: int | None
    token: str | None
    text: str | None
    token_hex: str | None
    x: float
    y: float
    metadata: dict[str, Any] | None  # the column of `color_by`, which is an attribute too

    def __getattr__(self, name: str) -> Any:
        return metadata_value(self, name)


class Drawing(NamedTuple):
    picture: Scatter | Cells
    shown: int
    total: int
    data: Mapping[str, Any] = {}  # the result's fields for this kind of picture


def pca(request: PlotRequest) -> Drawing:
    table = request.table
    subjects = request.at_most(_MOST_PROJECTED, partial(sampled_ids, seed=request.seed))
    finite = np.isfinite(subjects.vectors).all(axis=1)
    if not finite.any():
        raise EmbcliError("no vector to draw is finite", "`embcli check` lists such rows.")
    if not finite.all():
        note(f"{counted(int((~finite).sum()), 'vector')} with NaN or infinity left out")
    subjects = subjects.take(np.flatnonzero(finite))
    count, groups = len(subjects), list[list[int]]()
    if request.neighbors:
        subjects, groups = _with_neighbours(request, subjects)
    unit = Unit.for_values_near(float(np.abs(subjects.vectors).max()))
    points, explained = principal_plane(subjects.vectors / unit.size)
    with np.errstate(over="ignore"):
        x, y = points.T * unit.size
    labels = subjects.labels(table)
    series = [Series(points[group], [labels[at] for at in group], "leader") for group in groups]
    names = [
        unit.named(f"component {at} ({share:.0%} of the variance)")
        for at, share in enumerate(explained, 1)
    ]
    title = f"Principal components of {_extent(request, count)}"
    if groups:
        title = f"{counted(count, 'item')} and {'its' if count == 1 else 'their'} nearest rows"
    tokens = TokenColumn(subjects.tokens, table.vocab, subjects.ids)
    grid = Grid({"id": subjects.ids, "token": tokens, "x": x, "y": y})
    if (column := request.color_by) is None:
        series = series or _crowd(points, labels)
    else:
        metadata = MetadataFields.of(table, Point._fields).only(column)
        grid = metadata.added_to(grid, subjects.ids, Fields(), View("json"))
        if not series:
            # Among many points, bare IDs would only hide the colours.
            has_names = len(table.vocab) or len(points) <= _LABELS_IN_A_CROWD
            series = _crowd(points, labels)[-1:] if has_names else []
        cells = grid.columns[metadata.names[0]]
        series = [
            *coloured_series(points, list(cells)),  # type: ignore[arg-type]
            *(each._replace(has_dots=False) for each in series),
        ]
    picture = Scatter(
        title, table_summary(table), series, names[0], names[1], is_a_map=True, legend_title=column
    )
    added = len(subjects) - count
    data = {"explained_variance": explained, "points": Records[Point](grid, Point)}
    return Drawing(picture, len(subjects), request.total + added, data)


def _crowd(points: Scores, labels: list[str]) -> list[Series]:
    if len(points) <= _MOST_LABELS:
        return [Series(points, labels, "crowd")]
    few = evenly_spaced(len(points), _LABELS_IN_A_CROWD)
    return [Series(points, (), "crowd"), Series(points[few], [labels[at] for at in few.tolist()])]


def _with_neighbours(request: PlotRequest, items: Subjects) -> tuple[Subjects, list[list[int]]]:
    """The items, then their neighbours. Also each item's group, as indexes with the item first."""
    if len(items) * min(request.neighbors, request.table.rows) > _MOST_PROJECTED:
        raise EmbcliError(
            f"{counted(len(items), 'item')} with {request.neighbors:,} neighbours each are more "
            f"than the {_MOST_PROJECTED:,} points of a picture",
            f"Use fewer items, or a smaller {option('neighbors')}.",
        )
    search = Search(request.table.matrix, request.neighbors, center=request.center)
    found = search.nearest(centred(items.vectors, request.center), items.own_rows)
    groups, seen, added = (
        [[place] for place in range(len(items))],
        {NO_ROW, *items.ids},
        list[int](),
    )
    # A row that is near several items goes to the nearest.
    for place in np.argsort(-found.scores, axis=None, kind="stable").tolist():
        if (row := int(found.ids.flat[place])) not in seen:
            groups[place // found.ids.shape[1]].append(len(items) + len(added))
            seen.add(row)
            added.append(row)
    neighbours = request.of_rows(np.array(added, np.int64))
    return Subjects.joined(request.table, [items, neighbours]), groups


def heatmap(request: PlotRequest) -> Drawing:
    table, subjects = request.table, request.at_most(_MOST_CELLS_A_SIDE, evenly_spaced)
    columns = evenly_spaced(table.dim, _MOST_CELLS_A_SIDE)
    title = f"Values of {_extent(request, len(subjects))}"
    if len(columns) < table.dim:
        title += f", {len(columns):,} of {table.dim:,} columns"
    values = centred(subjects.vectors, request.center)[:, columns]
    sides = _ticks(request, subjects), Ticks("column", columns)
    picture = Cells(title, _subtitle(request), values, *sides, "value")
    return Drawing(picture, len(subjects), request.total, {"columns": len(columns)})


def similarity(request: PlotRequest) -> Drawing:
    subjects = request.at_most(_MOST_CELLS_A_SIDE, evenly_spaced)
    cosines, ticks = (
        cosine_matrix(centred(subjects.vectors, request.center)),
        _ticks(request, subjects),
    )
    title = f"Cosines among {_extent(request, len(subjects))}"
    picture = Cells(title, _subtitle(request), cosines, ticks, ticks, "cosine", is_square=True)
    return Drawing(picture, len(subjects), request.total)


def norms(request: PlotRequest) -> Drawing:
    table = request.table
    result = audit(table)
    unit = Unit.for_values_near(result.value_stats.median_norm)
    lengths = np.minimum(result.value_stats.norms, min(1e300 * unit.size, sys.float_info.max))
    lengths /= unit.size
    rows = request.rows[~np.isnan(lengths[request.rows])]
    if len(rows) < len(request.rows):
        note(f"{counted(len(request.rows) - len(rows), 'row')} with NaN or infinity left out")

    def series(ids: Ids, labelled: int, **looks: Any) -> Series:
        points: Scores = np.column_stack([ids, lengths[ids]])
        return Series(points, request.of_rows(ids[:labelled]).labels(table), **looks)

    drawn = _sample_with_extremes(rows, lengths, request.seed)
    layers, marked = [series(drawn, 0, look="crowd")], {}
    for finding in result.findings:
        ranked = finding.details["candidates"].ids if finding.code == _MARKED[0] else finding.ids
        if finding.code in _MARKED and len(ids := ranked[np.isin(ranked, rows)]):
            marked[finding.code] = np.sort(ids)
            name = f"{finding.code} ({len(ids):,})"
            ids = ids[evenly_spaced(len(ids), _MOST_NORMS)]
            # Spread the labels out: split the IDs into equal ranges, and label one row in each.
            firsts = np.unique(ids * _LABELS_A_FINDING // table.rows, return_index=True)[1]
            ids = np.concatenate([ids[firsts], np.delete(ids, firsts)])
            layers.append(series(ids, len(firsts), name=name))
    if request.items is not None:
        ids = np.array([row for own in request.items.own_rows for row in own], np.int64)
        layers.append(series(ids[np.isfinite(lengths[ids])], _MOST_LABELS, name="items"))
    usual = result.value_stats.median_norm / unit.size
    picture = Scatter(
        f"Lengths of {_extent(replace(request, items=None), len(drawn))}",
        table_summary(table),
        layers,
        "ID",
        unit.named("norm"),
        linear_up_to=2 * usual if 0 < 30 * usual < lengths[rows].max(initial=0) else None,
    )
    return Drawing(picture, len(drawn), len(request.rows), {"marked": marked})


def _sample_with_extremes(rows: Ids, lengths: Scores, seed: int) -> Ids:
    if len(rows) <= _MOST_NORMS:
        return rows
    order = np.argpartition(lengths[rows], (_EXTREMES, -_EXTREMES))
    chosen = [order[:_EXTREMES], order[-_EXTREMES:], sampled_ids(len(rows), _MOST_NORMS, seed)]
    return np.asarray(rows[np.unique(np.concatenate(chosen))])


def _extent(request: PlotRequest, shown: int) -> str:
    whole = counted(request.total, "row" if request.items is None else "item")
    return whole if shown == request.total else f"{shown:,} of {whole}"


def _subtitle(request: PlotRequest) -> str:
    return ("" if request.center is None else "centred; ") + table_summary(request.table)


def _ticks(request: PlotRequest, subjects: Subjects) -> Ticks:
    if request.items is not None:
        places = np.arange(len(subjects)) * -(-request.total // len(subjects))
        return Ticks("item", places, subjects.labels(request.table))
    has_tokens = any(token is not None for token in subjects.tokens)
    labels = subjects.labels(request.table) if has_tokens else ()
    return Ticks("ID", np.array(subjects.ids, np.int64), labels)


KINDS = {"pca": pca, "heatmap": heatmap, "norms": norms, "similarity": similarity}


class Projection(NamedTuple):
    points: Scores  # x and y of each vector
    explained: Scores  # each axis's share of the variance


def principal_plane(vectors: Values) -> Projection:
    """Project finite vectors onto their first two principal components.

    A component's sign is arbitrary. Each axis points towards its furthest vector, so that the
    picture is the same on every machine.
    """
    # Scaling keeps the squares in range. A power of two does so without rounding the values.
    exponent = int(np.frexp(np.abs(vectors).max())[1])
    spread = np.ldexp(vectors.astype(np.float64), -exponent)
    spread -= spread.mean(axis=0)
    # X'X and XX' have the same nonzero eigenvalues. Using the smaller is far cheaper than an SVD.
    is_tall = len(spread) > spread.shape[1]
    variances, axes = np.linalg.eigh(spread.T @ spread if is_tall else spread @ spread.T)
    total = float(variances.sum())
    points, explained = np.zeros((len(spread), 2)), np.zeros(2)
    for place, (variance, axis) in enumerate(zip(variances[::-1][:2], axes.T[::-1], strict=False)):
        if variance > 1e-12 * total:
            along = spread @ axis if is_tall else axis * np.sqrt(variance)
            points[:, place] = np.ldexp(along * np.sign(along[np.abs(along).argmax()]), exponent)
            explained[place] = variance / total
    return Projection(points, explained)


def cosine_matrix(vectors: Values) -> Scores:
    units = unit_rows(vectors)
    return np.asarray(np.clip(units @ units.T, -1, 1))


def evenly_spaced(count: int, most: int) -> Ids:
    """At most `most` evenly spaced indexes below `count`: every n-th, for the smallest such n."""
    return np.arange(0, count, max(1, -(-count // most)), dtype=np.int64)
