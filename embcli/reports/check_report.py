"""The report of `embcli check`: a summary, the findings, and a verdict."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from embcli.analysis.audit import CODES, Audit, Finding
from embcli.analysis.audit.findings import SEVERITIES, Groups, Scored
from embcli.analysis.audit.inputs import InputTally
from embcli.analysis.audit.overview import Norms, spread_of_norms
from embcli.analysis.scores import typical_cosine
from embcli.core.dtypes import Ids
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted, listed
from embcli.output.report import Facts, Grid, Heading, Histogram, OldReport, Section, TokenColumn
from embcli.reports.describe import table_summary
from embcli.reports.row_lists import short_name, some_of

# Without --full: for people, and for programs, which always get every ID.
_MOST_SHOWN, _MOST_GROUPS, _MOST_RANKED, _MOST_TOKENS = 5, 3, 8, 50_000
_VALUE_NAMES = {"outliers": "norm"}


class Run(NamedTuple):
    passed: bool
    strict: bool
    ignored: Sequence[str]
    tally: InputTally | None
    full: bool


def report(table: Table, result: Audit, run: Run) -> OldReport:
    findings, survey = result.findings, result.survey
    norms, cosine = spread_of_norms(survey), typical_cosine(table.matrix)
    low, high = survey.value_range or (None, None)
    summary = {
        "min": low,
        "max": high,
        "mean_cosine": cosine,
        "norm_min": norms and norms.least,
        "norm_median": norms and norms.median,
        "norm_max": norms and norms.most,
        "norm_histogram": norms and {"counts": norms.counts, "edges": norms.edges},
    }
    counts = {kind: sum(found.severity == kind for found in findings) for kind in SEVERITIES}
    data = {
        "source": table.origin.source,
        "rows": table.rows,
        "dim": table.dim,
        "dtype": table.dtype,
        "summary": summary,
        "input_ids_checked": run.tally and run.tally.total,
        "ignored": run.ignored,
        # Made as they are written, so that a report for people never pays for them.
        "findings": (_as_json(table, finding, run.full) for finding in findings),
        **{f"{kind}s": count for kind, count in counts.items()},
        "passed": run.passed,
    }
    sections = _summary(table, summary, norms, run)
    for finding in findings:
        facts = {"found": finding.message, **_evidence(table, finding, run.full)}
        sections += [
            Heading(f"{finding.severity}: {finding.code}"),
            Facts({**facts, "advice": finding.advice}),
            *_ranking(table, finding, run.full),
        ]
    fields = ("severity", "code", "count", "message", "advice", "ids")
    main = Grid({name: [getattr(finding, name) for finding in findings] for name in fields})
    return OldReport(sections, _verdict(counts, run), data, main)


def _summary(table: Table, summary: dict[str, Any], norms: Norms | None, run: Run) -> list[Section]:
    facts: dict[str, Any] = {"table": table_summary(table)}
    if norms:
        facts["norms"] = f"{norms.least:.4g} to {norms.most:.4g}, median {norms.median:.4g}"
    if summary["min"] is not None:
        facts["values"] = f"{summary['min']:.4g} to {summary['max']:.4g}"
    if summary["mean_cosine"] is not None:
        facts["mean cosine"] = summary["mean_cosine"]
    if run.tally:
        facts["input"] = f"{counted(run.tally.total, 'ID')} in {run.tally.name}"
    if norms is None or len(norms.counts) < 2:
        return [Facts(facts)]
    return [Facts(facts), Histogram(norms.counts.tolist(), norms.edges, "Rows by norm:")]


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
    for key in ("candidates", "outliers"):
        scored = finding.details.get(key)
        if scored and len(scored.ids):
            grid = _scored_grid(table, key, scored, None if full else _MOST_RANKED)
            columns = {
                name: column
                for name, column in grid.columns.items()
                if name != "token" or len(table.vocab)
            }
            cut = f"The first {len(grid)} of {len(scored.ids):,}; {option('full', True)} shows all:"
            return [Grid(columns, caption=cut if len(grid) < len(scored.ids) else "")]
    return []


def _scored_grid(table: Table, key: str, scored: Scored, most: int | None) -> Grid:
    ids = scored.ids[:most]
    values = {_VALUE_NAMES.get(key, "score"): scored.values[:most]}
    return Grid({"id": ids, "token": TokenColumn.of(table.vocab, ids), **values})


def _as_json(table: Table, finding: Finding, full: bool) -> dict[str, Any]:
    most = None if full else _MOST_TOKENS
    named = finding.ids[:most] if CODES[finding.code].ids_are_rows else finding.ids[:0]
    fields = {
        "code": finding.code,
        "severity": finding.severity,
        "count": finding.count,
        "message": finding.message,
        "advice": finding.advice,
        "ids": finding.ids,
        "tokens": TokenColumn.of(table.vocab, named),
    }
    for key, detail in finding.details.items():
        if isinstance(detail, Scored):
            fields[key] = _scored_grid(table, key, detail, most)
        else:
            fields[key] = islice(detail.each(), most) if isinstance(detail, Groups) else detail
    return fields


def _verdict(counts: dict[Any, int], run: Run) -> str:
    found = listed([counted(count, kind) for kind, count in counts.items() if count])
    if not run.passed:
        because = "" if counts["error"] else f" under {option('strict', True)}"
        verdict = f"Failed{because}: {found}."
    elif counts["warning"]:
        verdict = f"Passed, with {found}. {option('strict', True)} would fail."
    else:
        verdict = f"Passed, with {found}." if found else "Passed, with no findings."
    return verdict + (f" Ignored: {listed(run.ignored, len(CODES))}." if run.ignored else "")
