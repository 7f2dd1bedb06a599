"""The report of `embcli check`: a summary, the findings, and a verdict."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, Any

from embcli.analysis.audit import Finding
from embcli.core.dtypes import Ids
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted, listed
from embcli.output.report import Facts, Grid, Heading, Histogram, Report, Section, TokenColumn, View
from embcli.reports.describe import table_summary
from embcli.reports.row_lists import short_name, some_of

if TYPE_CHECKING:
    from embcli.api.check_result import CheckResult

_MOST_SHOWN, _MOST_GROUPS, _MOST_RANKED, _MOST_TOKENS = 5, 3, 8, 50_000
_COLUMNS = ("severity", "code", "count", "message", "advice", "ids", "tensor")


def report(result: CheckResult, view: View) -> Report:
    sections = _summary(result)
    for each in result.findings if view.is_for_people else ():
        table, finding = each._table, each._found
        facts = {"found": finding.message, **_evidence(table, finding, view.full)}
        sections += [
            Heading(f"{finding.severity}: {finding.code}"),
            Facts({**facts, "advice": finding.advice}),
            *_ranking(table, finding, view.full),
        ]
    found = [each._found for each in result.findings]
    main = Grid({name: [getattr(finding, name) for finding in found] for name in _COLUMNS})
    return Report(sections, _verdict(result), main)


def _summary(result: CheckResult) -> list[Section]:
    summary, histogram = result.summary, result.summary.norm_histogram
    facts: dict[str, Any] = {"table": table_summary(result._table)}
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
    if histogram is None or len(histogram.counts) < 2:
        return [Facts(facts)]
    return [Facts(facts), Histogram(histogram.counts.tolist(), histogram.edges, "Rows by norm:")]


def _evidence(table: Table, finding: Finding, full: bool) -> dict[str, str]:
    details, most = finding.details, _MOST_TOKENS if full else _MOST_SHOWN

    def names(ids: Ids) -> str:
        return some_of([short_name(table, row) for row in ids[:most].tolist()], len(ids))

    if "groups" in details:
        groups = details["groups"]
        shown = enumerate(islice(groups.each(), most if full else _MOST_GROUPS))
        lines = {f"group {place + 1}": names(members) for place, members in shown}
        rest = len(groups.sizes) - len(lines)
        return lines | ({"and": counted(rest, "more group")} if rest else {})
    if "lines" in details:
        places = [f"{place['line']} (ID {place['id']})" for place in details["places"][:most]]
        return {"lines": some_of(places, len(details["lines"]))}
    if "columns" in details:
        columns = [f"d{column}" for column in finding.ids[:most].tolist()]
        return {"columns": some_of(columns, len(finding.ids))}
    if "reference" in details:
        special, reference = details["special"].ids, details["reference"].ids
        lines = {"special": names(special)} if len(special) else {}
        example = (
            f"{counted(len(reference), 'row')}, such as {short_name(table, int(reference[0]))}"
        )
        return lines | {"reference": names(reference) if full else example}
    if "outliers" in details or "mismatches" in details:
        return {}
    return {"ID" if len(finding.ids) == 1 else "IDs": names(finding.ids)}


def _ranking(table: Table, finding: Finding, full: bool) -> list[Section]:
    scored = finding.details.get("candidates") or finding.details.get("outliers")
    if not scored or not len(scored.ids):
        return []
    ids = scored.ids[: None if full else _MOST_RANKED]
    tokens = {"token": TokenColumn.of(table.vocab, ids)} if len(table.vocab) else {}
    cut = f"The first {len(ids)} of {len(scored.ids):,}; {option('full', True)} shows all:"
    columns = {"id": ids, **tokens, scored.name: scored.values[: len(ids)]}
    return [Grid(columns, caption=cut if len(ids) < len(scored.ids) else "")]


def _verdict(result: CheckResult) -> str:
    counts = {"error": result.errors, "warning": result.warnings, "note": result.notes}
    found = listed([counted(count, kind) for kind, count in counts.items() if count])
    if not result.passed:
        because = "" if result.errors else f" under {option('strict', True)}"
        verdict = f"Failed{because}: {found}."
    elif result.warnings:
        verdict = f"Passed, with {found}. {option('strict', True)} would fail."
    else:
        verdict = f"Passed, with {found}." if found else "Passed, with no findings."
    ignored = result.ignored
    return verdict + (f" Ignored: {listed(ignored, len(ignored))}." if ignored else "")
