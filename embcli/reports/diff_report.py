"""The report of `embcli diff`."""

from typing import Any

import numpy as np

from embcli.analysis.diff import Diff
from embcli.analysis.diff.changes import State, cosines
from embcli.analysis.diff.spaces import Likeness
from embcli.core.dtypes import Ids
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted, listed
from embcli.output.report import Column, Facts, Grid, Heading, OldReport, Section, TokenColumn
from embcli.reports.describe import padding_remarks, table_summary
from embcli.reports.row_lists import short_name, some_of

_EXAMPLES = 3
_PADDING_FATES = {
    "identical": "did not change",
    "scaled": "was scaled",
    "changed": "changed",
    "added": "is new",
    "removed": "was removed",
}
# Shares of shared neighbours, and what they say of two tables.
_OVERLAP_WORDS = ((0.95, "the same"), (0.5, "mostly the same"), (0.2, "partly the same"))


def report(a: Table, b: Table, result: Diff, top: int, atol: float) -> OldReport:
    matching, changes = result.matching, result.changes
    furthest, moved = _furthest(a, b, result, top), matching.moved[:top]
    padding_name, padding = _padding(a, b, result)
    data: dict[str, Any] = {
        "a": _side(a),
        "b": _side(b),
        "equal": not result.differs,
        "by": matching.by,
        "by_readable_form": matching.by_readable_form,
        "atol": atol,
        "matched": matching.count,
        **{state.name.lower(): changes and changes.count(state) for state in State},
        "added": len(matching.added),
        "removed": len(matching.removed),
        "moved": len(matching.moved),
        "scale_factor": changes and changes.factor,
        "max_difference": changes and changes.largest_difference,
        "padding": padding,
        "padding_changed": padding and padding != "identical",
        "same_space": result.same_space,
        **_likeness_data(result.likeness),
        "top": furthest,
        "added_rows": _rows(b, matching.added[:top]),
        "removed_rows": _rows(a, matching.removed[:top]),
        "moved_rows": _rows(b, matching.ids_b[moved], id_a=matching.ids_a[moved]),
    }
    how = "ID" if matching.by == "id" else "token"
    how += ", in readable form" if matching.by_readable_form else ""
    how += f"; values within {atol:g} count as equal" if atol else ""
    facts = {"A": table_summary(a), "B": table_summary(b)}
    facts["matched"] = f"{counted(matching.count, 'row')}, by {how}"
    if result.same_space and padding:
        facts["padding"] = f"row {padding_name} {_PADDING_FATES[padding]}"
    sections: list[Section] = [Facts(facts)]
    if counts := _counts(a, b, result, data):
        sections.append(Facts(counts))
    if result.likeness:
        sections += _likeness_sections(result.likeness)
    elif len(furthest):
        sections += [Heading("Rows that went furthest"), _for_people(furthest, b, data)]
    return OldReport(sections, _verdict(a, b, result, data), data, furthest)


def _side(table: Table) -> dict[str, Any]:
    facts = {"source": table.origin.source, "rows": table.rows, "dim": table.dim}
    return {**facts, "dtype": table.dtype, "padding_idx": table.padding_idx}


def _rows(table: Table, ids: Ids, **more: Column) -> Grid:
    return Grid({"id": ids, "token": TokenColumn.of(table.vocab, ids), **more})


def _furthest(a: Table, b: Table, result: Diff, top: int) -> Grid:
    matching, changes = result.matching, result.changes
    places = changes.furthest(top) if changes else matching.ids_a[:0]
    scores = cosines(matching.pairs(a.matrix, b.matrix), places)
    return _rows(
        b if len(b.vocab) else a,  # With tokens on one side only, the IDs are the same on both.
        matching.ids_b[places],
        distance=changes.distances[places] if changes else [],
        cosine=[None if np.isnan(score) else score for score in scores],
        change=[State(state).name.lower() for state in changes.states[places]] if changes else [],
        id_a=matching.ids_a[places],
    )


def _for_people(furthest: Grid, b: Table, data: dict[str, Any]) -> Grid:
    """Without the columns that would say the same in every row."""
    tokens = furthest.columns["token"]
    has_tokens = isinstance(tokens, TokenColumn) and any(tokens.stored)
    wanted = {"token": has_tokens, "change": data["scaled"], "id_a": data["moved"]}
    columns = {name: cells for name, cells in furthest.columns.items() if wanted.get(name, True)}
    return Grid(columns, remarks=padding_remarks(b, np.asarray(columns["id"]).tolist()))


def _padding(a: Table, b: Table, result: Diff) -> tuple[str, str | None]:
    """The name of the padding row, A's if it has one, and what became of it."""
    matching, changes = result.matching, result.changes
    for table, ids, alone in ((a, matching.ids_a, "removed"), (b, matching.ids_b, "added")):
        if table.padding_idx is None:
            continue
        name, places = (
            short_name(table, table.padding_idx),
            np.flatnonzero(ids == table.padding_idx),
        )
        if not len(places):
            return name, alone
        return name, State(changes.states[places[0]]).name.lower() if changes else None
    return "", None


def _counts(a: Table, b: Table, result: Diff, data: dict[str, Any]) -> dict[str, str]:
    matching = result.matching

    def examples(table: Table, ids: Ids) -> str:
        return some_of([short_name(table, row) for row in ids[:_EXAMPLES].tolist()], len(ids))

    moves = [
        f"{short_name(a, int(matching.ids_a[place]))} to {matching.ids_b[place]}"
        for place in matching.moved[: _EXAMPLES - 1]
    ]
    remarks = {
        "scaled": f"all by {data['scale_factor'] or 1:.7g}",
        "changed": f"no value by more than {data['max_difference'] or 0:.4g}",
        "added": examples(b, matching.added),
        "removed": examples(a, matching.removed),
        "moved": some_of(moves, len(matching.moved)),
    }
    if not np.isfinite(data["max_difference"] or 0):
        remarks["changed"] = "some to or from NaN or infinity"
    names = ["identical", "scaled", "changed"] if result.same_space else []
    names += [name for name in ("added", "removed", "moved") if data[name]]
    width = max((len(f"{data[name]:,}") for name in names), default=0)
    return {
        name: f"{data[name]:<{width},}  {remarks.get(name, '') if data[name] else ''}".rstrip()
        for name in names
    }


def _likeness_data(likeness: Likeness | None) -> dict[str, Any]:
    cosine, overlap, rotation = likeness or (None, None, None)
    sampling = {
        "neighbors": overlap and overlap.k,
        "queries": overlap and overlap.queries,
        "searched_rows": overlap and overlap.searched,
        "overlap_by_chance": overlap and overlap.by_chance,
        "fitted_rows": rotation and rotation.fitted_rows,
        "tested_rows": rotation and rotation.tested_rows,
        "directions": rotation and rotation.directions,
    }
    return {
        "mean_cosine": cosine,
        "neighbor_overlap": overlap and overlap.share,
        "rotation_cosine": rotation and rotation.cosine,
        "sampling": likeness and sampling,
    }


def _likeness_sections(likeness: Likeness) -> list[Section]:
    cosine, overlap, rotation = likeness
    facts = dict.fromkeys(("neighbour overlap", "cosine after rotation"), "too few rows to tell")
    if overlap:
        facts["neighbour overlap"] = (
            f"{overlap.share:.2f} of the nearest {overlap.k}; chance gives {overlap.by_chance:.2f}"
        )
    if rotation:
        within = f", in {rotation.directions} main directions" if rotation.directions else ""
        facts["cosine after rotation"] = (
            f"{rotation.cosine:.3f} on {counted(rotation.tested_rows, 'row')}, "
            f"fitted on {rotation.fitted_rows:,} others{within}"
        )
    return [Facts(facts if cosine is None else {"cosine as stored": f"{cosine:.3f}", **facts})]


def _verdict(a: Table, b: Table, result: Diff, data: dict[str, Any]) -> str:
    if not result.differs:
        return "The tables are the same" + (
            f" within {option('atol')}." if data["max_difference"] else "."
        )
    if not data["matched"]:
        return f"The tables have no token in common. {option('by', 'id')} compares them row by row."
    if not result.same_space:
        why = "do not share coordinates" if a.dim == b.dim else "differ in width"
        verdict = f"Two spaces: the tables {why}, so row distances mean nothing."
        if overlap := result.likeness and result.likeness.overlap:
            gain = (overlap.share - overlap.by_chance) / (1 - overlap.by_chance)
            words = next(
                (words for least, words in _OVERLAP_WORDS if gain >= least), "mostly different"
            )
            verdict += f" Their neighbours are {words}." if overlap.k > 4 else ""
        return verdict
    kinds = ("changed", "scaled", "added", "removed", "moved")
    parts = [(data[kind], kind) for kind in kinds if data[kind]]
    said = [f"{counted(parts[0][0], 'row')} {parts[0][1]}"]
    said += [f"{count:,} {kind}" for count, kind in parts[1:]]
    verdict = f"The tables differ: {listed(said)}."
    if data["scaled"] and data["scale_factor"] < 1:
        verdict += " Weight decay shrinks rows in this way when they are never looked up."
    if data["changed"] and a.dtype != b.dtype and not data["atol"]:
        verdict += f" The types differ too; {option('atol')} allows for rounding."
    return verdict
