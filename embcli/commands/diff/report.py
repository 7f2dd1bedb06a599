"""The report of `embcli diff`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from typing import TYPE_CHECKING

from embcli.commands.diff.verdict import Verdict, is_misaligned, precise
from embcli.commands.shared.describe import padding_remarks, table_summary
from embcli.commands.shared.row_lists import short_name, some_of
from embcli.commands.shared.two_sources import hold_items
from embcli.core.escapes import visible
from embcli.core.table import Table
from embcli.core.wording import counted, listed
from embcli.output.report import Facts, Grid, Heading, Report, Section

if TYPE_CHECKING:
    from embcli.commands.diff.result import DiffResult, RowExamples
    from embcli.commands.diff.splits import InputSplits
    from embcli.commands.diff.verify import Verified

_PADDING_FATES = {
    "identical": "did not change",
    "scaled": "was scaled",
    "changed": "changed",
    "added": "is new",
    "removed": "was removed",
}


@dataclass(frozen=True)
class Reporter:
    result: DiffResult
    a: Table
    b: Table
    examples: RowExamples
    tokenizer_differences: Sequence[str]
    alike_by_id: bool

    def report(self) -> Report:
        result = self.result
        groups = (self._introduction(), self._counts(), self._likeness())
        sections: list[Section] = [Facts(facts) for facts in groups if facts]
        sections += self._rows()
        sections += _splits(result.input) if result.input else []
        sections += _outputs(result.verified) if result.verified else []
        verdict = Verdict(result, self.a, self.b, self.examples, self.alike_by_id)
        return Report(sections, verdict.text(), result.top.grid)

    def _introduction(self) -> dict[str, str]:
        result, a, b = self.result, self.a, self.b
        how = "ID" if result.by == "id" else "key" if hold_items(a, b) else "token"
        how += ", in readable form" if result.by_readable_form else ""
        how += f"; values within {result.atol:g} count as equal" if result.atol else ""
        facts = {"A": table_summary(a), "B": table_summary(b)}
        rows = counted(result.matched, "chosen row" if result.selected else "row")
        facts["matched"] = f"{rows}, by {how}"
        if result.tokenizer_equal is not None:
            parts = listed(self.tokenizer_differences, 7)
            facts["tokenizers"] = f"differ in {parts}" if parts else "split text alike"
        if result.remove_drift and result.drift_share is not None:
            facts["drift"] = f"{result.drift_share:.0%} of a typical row's change"
        if result.same_space and result.padding:
            padded = b if a.padding_idx is None else a
            name = short_name(padded, padded.padding_idx or 0)
            facts["padding"] = f"row {name} {_PADDING_FATES[result.padding]}"
        return facts

    def _counts(self) -> dict[str, str]:
        result, a, b, examples = self.result, self.a, self.b, self.examples
        moves = [f"{short_name(a, id_a)} to {id_b}" for id_a, id_b in examples.moved]
        largest = result.max_difference or 0
        identical = [short_name(b if len(b.vocab) else a, row) for row in examples.identical]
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

    @property
    def _shows_neighbors(self) -> bool:
        """Among a handful of rows, most are everyone's neighbours."""
        result = self.result
        is_asked = not result.same_space or result.gates.min_overlap is not None
        return bool(result.sampling and (is_asked or (result.sampling.neighbors or 0) > 4))

    def _likeness(self) -> dict[str, str]:
        result, sampling, facts = self.result, self.result.sampling, {}
        if not sampling or not self._shows_neighbors:
            return {}
        if result.mean_cosine is not None:
            facts["mean cosine"] = precise(result.mean_cosine)
        facts["neighbour overlap"] = "too few rows to tell"
        if result.neighbor_overlap is not None:
            facts["neighbour overlap"] = (
                f"{_estimate(result.neighbor_overlap, result.neighbor_overlap_margin)} of the "
                f"nearest {sampling.neighbors}; chance gives {sampling.overlap_by_chance:.2f}"
            )
        if result.cross_recall is not None:
            recall = _estimate(result.cross_recall, result.cross_recall_margin)
            facts["cross recall"] = f"{recall} when B's vectors query A"
        if result.rotation_cosine is not None:
            within = f", in {sampling.directions} main directions" if sampling.directions else ""
            facts["cosine after rotation"] = (
                f"{result.rotation_cosine:.3f} on {counted(sampling.tested_rows or 0, 'row')}, "
                f"fitted on {sampling.fitted_rows:,} others{within}"
            )
        return facts

    def _rows(self) -> Iterator[Section]:
        result = self.result
        if is_misaligned(result):
            return
        has_neighbors = self._shows_neighbors and len(result.neighbors_changed)
        is_items = hold_items(self.a, self.b)
        if result.same_space and len(result.top) and not (has_neighbors and is_items):
            apart = ", apart from the shared drift" if result.remove_drift else ""
            yield Heading(f"Rows that went furthest{apart}")
            yield self._for_people(result.top.grid)
        if has_neighbors and result.sampling:
            is_sample = result.neighbor_overlap_margin
            among = f", in a sample of {result.sampling.queries:,}" if is_sample else ""
            yield Heading(f"{'Items' if is_items else 'Rows'} whose neighbours changed most{among}")
            yield self._for_people(result.neighbors_changed.grid)

    def _for_people(self, grid: Grid) -> Grid:
        """Without the columns that would say the same in every row."""
        result, has_tokens = self.result, bool(len(self.a.vocab) or len(self.b.vocab))
        has_cosines = result.a.dim == result.b.dim
        wanted = {"token": has_tokens, "change": result.scaled, "id_a": result.moved}
        wanted |= {"cosine": has_cosines}
        return replace(
            grid,
            columns={name: cells for name, cells in grid.columns.items() if wanted.get(name, True)},
            remarks=padding_remarks(self.b, [int(row) for row in grid.columns["id"]]),  # type: ignore[union-attr]
        )


def _estimate(mean: float, margin: float | None) -> str:
    return f"{mean:.3f} ± {margin:.3f}" if margin else f"{mean:.3f}"


def _splits(found: InputSplits) -> Iterator[Section]:
    share = found.split_differently / found.documents
    growth = found.tokens_b / found.tokens_a - 1 if found.tokens_a else 0
    yield Facts(
        {
            "documents": f"{found.documents:,}",
            "split differently": f"{found.split_differently:,}" + f" ({share:.1%})" * (share > 0),
            "tokens": f"{found.tokens_a:,} in A, {found.tokens_b:,} in B"
            + f" ({growth:+.1%})" * (growth != 0),
        }
    )
    if examples := found.examples:
        yield Grid(
            {
                **_places([each.file for each in examples], [each.line for each in examples]),
                "A": [visible("|".join(each.a)) for each in examples],
                "B": [visible("|".join(each.b)) for each in examples],
            }
        )


def _places(files: list[str], lines: list[int]) -> dict[str, Sequence[object]]:
    return {"file": files, "line": lines} if len(set(files)) > 1 else {"line": lines}


def _outputs(found: Verified) -> Iterator[Section]:
    if found.kind == "causal":
        bits = f"{found.bits_per_byte_a:.4f} in A, {found.bits_per_byte_b:.4f} in B"
        yield Facts({"bits per byte": bits})
        return
    cosines = f"mean {precise(found.mean_cosine)}, lowest {precise(found.min_cosine)}"
    yield Facts({"cosine of the vectors": cosines})
    worst = [each for each in found.worst or () if each.cosine is None or each.cosine < 0.99995]
    if worst:
        places = _places([each.file for each in worst], [each.line for each in worst])
        yield Heading("Documents whose vectors changed most")
        yield Grid(
            {
                **places,
                "cosine": [each.cosine for each in worst],
                "text": [each.text for each in worst],
            }
        )
