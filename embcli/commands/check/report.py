"""The report of `embcli check`: a summary, the findings, and a verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from embcli.commands.check.finding_report import finding_sections
from embcli.commands.shared.describe import table_summary
from embcli.core.escapes import visible
from embcli.core.messages import option
from embcli.core.wording import counted, listed
from embcli.output.report import Facts, Grid, Heading, Histogram, Report, Section, View

if TYPE_CHECKING:
    from embcli.commands.check.result import CheckResult

_COLUMNS = ("severity", "code", "count", "message", "advice", "ids", "tensor")
_MOST_ADDED, _MOST_TENSORS = 12, 4


def report(result: CheckResult, view: View) -> Report:
    sections = [*_summary(result, view.full), *_added_tokens(result, view.full)]
    for finding in result.findings if view.is_for_people else ():
        sections += finding_sections(finding, result._table, view.full)
    found = [finding._found for finding in result.findings]
    columns = {name: [getattr(finding, name) for finding in found] for name in _COLUMNS}
    main = Grid({**columns, "inherited": [finding.inherited for finding in result.findings]})
    return Report(sections, _verdict(result), main)


def _summary(result: CheckResult, full: bool) -> list[Section]:
    summary, histogram = result.summary, result.summary.norm_histogram
    facts: dict[str, Any] = {"source": result.source}
    if result._table is not None:
        facts = {"table": table_summary(result._table)}
    facts |= _other_tensors(result, full)
    if histogram:
        facts["norms"] = (
            f"{summary.norm_min:.4g} to {summary.norm_max:.4g}, median {summary.norm_median:.4g}"
        )
    if summary.min is not None:
        facts["values"] = f"{summary.min:.4g} to {summary.max:.4g}"
    if summary.mean_cosine is not None:
        facts["mean cosine"] = summary.mean_cosine
    if result.input_ids_checked is not None:
        facts["input"] = f"{counted(result.input_ids_checked, 'ID')} in {result._input_name}"
    if result.baseline is not None:
        facts["baseline"] = result.baseline
    if histogram is None or len(histogram.counts) < 2:
        return [Facts(facts)]
    return [Facts(facts), Histogram(histogram.counts.tolist(), histogram.edges, "Rows by norm:")]


def _other_tensors(result: CheckResult, full: bool) -> dict[str, str]:
    lines: dict[str, list[str]] = {"also audited": [], "NaN test only": [], "exact copies": []}
    labels = dict(zip(("all", "non-finite", "none"), lines, strict=True))
    for place, each in enumerate(result.tensors):
        if place or each.checks == "non-finite":
            lines[labels[each.checks]].append(visible(str(each.tensor)))
    lines["not checked"] = [getattr(text, "template", text) for text in result.not_checked]
    return {
        label: listed(names, len(names) if full else _MOST_TENSORS)
        for label, names in lines.items()
        if names
    }


def _added_tokens(result: CheckResult, full: bool) -> list[Section]:
    if not (total := len(result.added_tokens)):
        return []
    grid = result.added_tokens.grid[: None if full else _MOST_ADDED]
    columns: Any = dict(grid.columns)
    reasons, in_template = columns.pop("reason"), columns.pop("in_chat_template")
    if not any(columns["head"]):
        del columns["head"]
    if any(in_template):
        columns["template"] = ["used" if is_used else "" for is_used in in_template]
    caption = ""
    if len(grid) < total:
        caption = f"The first {len(grid)} of {total:,}; {option('full', True)} shows all:"
    remarks = [f"({reason})" if reason else "" for reason in reasons]
    return [Heading("added tokens"), Grid(columns, remarks=remarks, caption=caption)]


def _verdict(result: CheckResult) -> str:
    counts = {"error": result.errors, "warning": result.warnings, "note": result.notes}
    found = listed([counted(count, kind) for kind, count in counts.items() if count])
    if not result.passed:
        because = "" if result.errors else f" under {option('strict', True)}"
        verdict = f"Failed{because}: {found}."
    elif result.warnings:
        verdict = f"Passed, with {found}. {option('strict', True)} would fail."
    else:
        verdict = f"Passed, with {found or f'no {_new(result)}findings'}."
    if result.inherited:
        verdict += f" The baseline has {counted(result.inherited, 'other finding')} too."
    if result.not_checked:
        verdict += f" Not checked: {counted(len(result.not_checked), 'part')}, listed above."
    ignored = result.ignored
    return verdict + (f" Ignored: {listed(ignored, len(ignored))}." if ignored else "")


def _new(result: CheckResult) -> str:
    return "new " if result.inherited else ""
