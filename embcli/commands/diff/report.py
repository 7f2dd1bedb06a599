"""The report of `embcli diff`."""

from __future__ import annotations

from math import isfinite
from typing import TYPE_CHECKING

from embcli.commands.shared.describe import padding_remarks, table_summary
from embcli.commands.shared.row_lists import short_name, some_of
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted, listed
from embcli.output.report import Facts, Grid, Heading, Report, Section

if TYPE_CHECKING:
    from embcli.commands.diff.result import DiffResult, RowExamples, Sampling

_PADDING_FATES = {
    "identical": "did not change",
    "scaled": "was scaled",
    "changed": "changed",
    "added": "is new",
    "removed": "was removed",
}
# How far the share of common neighbours lies above chance, and the words for it.
_OVERLAP_WORDS = ((0.95, "the same"), (0.5, "mostly the same"), (0.2, "partly the same"))


def report(result: DiffResult, a: Table, b: Table, examples: RowExamples) -> Report:
    how = "ID" if result.by == "id" else "token"
    how += ", in readable form" if result.by_readable_form else ""
    how += f"; values within {result.atol:g} count as equal" if result.atol else ""
    facts = {"A": table_summary(a), "B": table_summary(b)}
    facts["matched"] = (
        f"{counted(result.matched, 'chosen row' if result.selected else 'row')}, by {how}"
    )
    if result.remove_drift and result.drift_share is not None:
        facts["drift"] = f"{result.drift_share:.0%} of a typical row's change"
    if result.same_space and result.padding:
        padded = b if a.padding_idx is None else a
        name = short_name(padded, padded.padding_idx or 0)
        facts["padding"] = f"row {name} {_PADDING_FATES[result.padding]}"
    sections: list[Section] = [Facts(facts)]
    if counts := _counts(result, a, b, examples):
        sections.append(Facts(counts))
    if result.sampling:
        sections.append(_two_spaces(result, result.sampling))
    elif len(result.top):
        apart = ", apart from the shared drift" if result.remove_drift else ""
        sections += [Heading(f"Rows that went furthest{apart}"), _top_for_people(result, b)]
    return Report(sections, _verdict(result), result.top.grid)


def _top_for_people(result: DiffResult, b: Table) -> Grid:
    """Without the columns that would say the same in every row."""
    has_tokens = any(row.token for row in result.top)
    wanted = {"token": has_tokens, "change": result.scaled, "id_a": result.moved}
    columns = result.top.grid.columns
    return Grid(
        {name: cells for name, cells in columns.items() if wanted.get(name, True)},
        remarks=padding_remarks(b, [row.id for row in result.top]),
    )


def _counts(result: DiffResult, a: Table, b: Table, examples: RowExamples) -> dict[str, str]:
    moves = [f"{short_name(a, id_a)} to {id_b}" for id_a, id_b in examples.moved]
    largest = result.max_difference or 0
    named = b if len(b.vocab) else a
    identical = [short_name(named, row) for row in examples.identical]
    remarks = {
        "identical": some_of(identical, result.identical or 0) if identical else "",
        "scaled": f"all by {result.scale_factor or 1:.7g}",
        "changed": f"no value by more than {largest:.4g}"
        if isfinite(largest)
        else "some to or from NaN or infinity",
        "added": some_of([short_name(b, row) for row in examples.added], result.added),
        "removed": some_of([short_name(a, row) for row in examples.removed], result.removed),
        "moved": some_of(moves, result.moved),
    }
    names = ["identical", "scaled", "changed"] if result.same_space else []
    names += [name for name in ("added", "removed", "moved") if getattr(result, name)]
    counts = {name: getattr(result, name) for name in names}
    width = max((len(f"{count:,}") for count in counts.values()), default=0)
    return {
        name: f"{count:<{width},}  {remarks.get(name, '') if count else ''}".rstrip()
        for name, count in counts.items()
    }


def _two_spaces(result: DiffResult, sampling: Sampling) -> Facts:
    facts = {} if result.mean_cosine is None else {"cosine as stored": f"{result.mean_cosine:.3f}"}
    facts |= dict.fromkeys(("neighbour overlap", "cosine after rotation"), "too few rows to tell")
    if result.neighbor_overlap is not None:
        facts["neighbour overlap"] = (
            f"{result.neighbor_overlap:.2f} of the nearest {sampling.neighbors}; "
            f"chance gives {sampling.overlap_by_chance:.2f}"
        )
    if result.rotation_cosine is not None:
        within = f", in {sampling.directions} main directions" if sampling.directions else ""
        facts["cosine after rotation"] = (
            f"{result.rotation_cosine:.3f} on {counted(sampling.tested_rows or 0, 'row')}, "
            f"fitted on {sampling.fitted_rows:,} others{within}"
        )
    return Facts(facts)


def _verdict(result: DiffResult) -> str:
    subject = "The chosen rows" if result.selected else "The tables"
    if result.equal:
        return f"{subject} are the same" + (
            f" within {option('atol')}." if result.max_difference else "."
        )
    if not result.matched and result.selected:
        return _unpaired_verdict(result)
    if not result.matched:
        return f"The tables have no token in common. {option('by', 'id')} compares them row by row."
    if not result.same_space:
        return _two_spaces_verdict(result)
    kinds = ("changed", "scaled", "added", "removed", "moved")
    parts = [(getattr(result, kind), kind) for kind in kinds if getattr(result, kind)]
    said = [f"{counted(parts[0][0], 'row')} {parts[0][1]}"]
    said += [f"{count:,} {kind}" for count, kind in parts[1:]]
    verdict = f"{subject} differ: {listed(said)}."
    if result.drift_dominates and not result.remove_drift:
        verdict += f" {drift_remark(result.drift_share or 0)}"
    if result.scaled and (result.scale_factor or 1) < 1:
        verdict += " Weight decay shrinks rows in this way when they are never looked up."
    if result.changed and result.a.dtype != result.b.dtype and not result.atol:
        verdict += f" The types differ too; {option('atol')} allows for rounding."
    return verdict


def drift_remark(share: float) -> str:
    return (
        f"Shared drift dominates: it is {share:.0%} of a typical row's change. In a head, or a "
        "table tied to one, tokens that the data never held drift furthest. "
        f"{option('remove_drift', True)} ranks rows by their own change."
    )


def _unpaired_verdict(result: DiffResult) -> str:
    if not result.added:
        return "The chosen rows are only in A, so they have nothing to be compared with."
    return (
        "The chosen rows have no partner in A, so how far they moved cannot be measured. Compare "
        "with a checkpoint from after they were added, or run `embcli check` on B."
    )


def _two_spaces_verdict(result: DiffResult) -> str:
    why = "do not share coordinates" if result.a.dim == result.b.dim else "differ in width"
    verdict = f"Two spaces: the tables {why}, so row distances mean nothing."
    sampling = result.sampling
    if result.neighbor_overlap is None or not sampling or (sampling.neighbors or 0) <= 4:
        return verdict
    chance = sampling.overlap_by_chance or 0
    gain = (result.neighbor_overlap - chance) / (1 - chance)
    words = next((words for least, words in _OVERLAP_WORDS if gain >= least), "mostly different")
    return f"{verdict} Their neighbours are {words}."
