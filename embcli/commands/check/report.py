"""The report of `embcli check`: a summary, the findings, and a verdict."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, Any

from embcli.commands.shared.describe import table_summary
from embcli.commands.shared.row_lists import short_name, some_of
from embcli.core.dtypes import Ids
from embcli.core.escapes import quoted, visible
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted, listed
from embcli.output.report import Facts, Grid, Heading, Histogram, Report, Section, View

if TYPE_CHECKING:
    from embcli.commands.check.result import CheckFinding, CheckResult

_COLUMNS = ("severity", "code", "count", "message", "advice", "ids", "tensor")
_MOST_ADDED, _MOST_TENSORS = 12, 4
_MOST_SHOWN, _MOST_GROUPS, _MOST_RANKED, _MOST_TOKENS = 5, 3, 8, 50_000


def report(result: CheckResult, view: View) -> Report:
    sections = [*_summary(result, view.full), *_added_tokens(result, view.full)]
    for finding in result.findings if view.is_for_people else ():
        sections += _finding_sections(finding, result._table, view.full)
    sections.append(Facts(_coverage(result)))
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


def _coverage(result: CheckResult) -> dict[str, str]:
    parts = {"examined": result.examined, "not examined": result.not_examined}
    return {
        label: listed([getattr(name, "template", name) for name in names], len(names))
        for label, names in parts.items()
        if names
    }


def _verdict(result: CheckResult) -> str:
    counts = {"error": result.errors, "warning": result.warnings, "note": result.notes}
    found = listed([counted(count, kind) for kind, count in counts.items() if count])
    if "the baseline" in result.not_examined and not result.errors:
        verdict = "No verdict: the baseline could not be read. Run `embcli check` on it to see why."
    elif result._is_partial and not result.errors:
        alone = f"{option('tensor', 'token')} checks the token table alone."
        verdict = f"No verdict: a table could not be read. {alone}"
    elif not result.passed:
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


def _finding_sections(finding: CheckFinding, main: Table | None, full: bool) -> list[Section]:
    found, table = finding._found, finding._table
    facts = {"found": found.message}
    if main and finding.tensor != main.origin.tensor:
        facts = {"tensor": visible(str(finding.tensor)), **facts}
    if finding.inherited and not full:
        return [Heading(f"inherited {finding.severity}: {finding.code}"), Facts(facts)]
    if table:
        rows = _Rows(table, full)
        facts |= _evidence(finding, rows) | _against_baseline(finding, rows) | _usage(finding, rows)
    heading = f"{'inherited ' * finding.inherited}{finding.severity}: {finding.code}"
    facts |= {"advice": found.advice} | ({"command": finding.command} if finding.command else {})
    return [Heading(heading), Facts(facts), *_rankings(finding, full)]


class _Rows:
    """Names the first few of some rows."""

    def __init__(self, table: Table, full: bool) -> None:
        self.table, self.full, self.most = table, full, _MOST_TOKENS if full else _MOST_SHOWN

    def names(self, ids: Ids) -> str:
        return some_of([short_name(self.table, row) for row in ids[: self.most].tolist()], len(ids))


def _evidence(finding: CheckFinding, rows: _Rows) -> dict[str, str]:
    details, ids = finding._found.details, finding.ids
    if "groups" in details:
        groups = details["groups"]
        shown = enumerate(islice(groups.each(), rows.most if rows.full else _MOST_GROUPS))
        lines = {f"group {place + 1}": rows.names(members) for place, members in shown}
        rest = len(groups.sizes) - len(lines)
        return lines | ({"and": counted(rest, "more group")} if rest else {})
    if "lines" in details:
        places = list(map(_place, details["places"][: rows.most]))
        return {"lines": some_of(places, len(details["lines"]))}
    if "columns" in details:
        columns = [f"d{column}" for column in ids[: rows.most].tolist()]
        return {"columns": some_of(columns, len(ids))}
    if "reference" in details:
        special, reference = details["special"].ids, details["reference"].ids
        lines = {"special": rows.names(special)} if len(special) else {}
        example = f"{counted(len(reference), 'row')}, such as {rows.names(reference[:1])}"
        return lines | {"reference": rows.names(reference) if rows.full else example}
    if "outliers" in details or "mismatches" in details or not len(ids):
        return {}
    return {"ID" if len(ids) == 1 else "IDs": rows.names(ids)}


def _place(place: dict[str, Any]) -> str:
    if word := place.get("word"):
        return f"{place['line']} ({quoted(word)})"
    forms = {"id": "{} (ID {})", "label": "{} (label {})", "tokens": "{} ({:,} tokens)"}
    known = (form.format(place["line"], place[key]) for key, form in forms.items() if key in place)
    return next(known, str(place["line"]))


def _against_baseline(finding: CheckFinding, rows: _Rows) -> dict[str, str]:
    old, new = finding.inherited_ids, finding.new_ids
    if old is None or new is None or not len(old) or not len(new):
        return {}
    are_columns = "columns" in finding._found.details
    names = some_of(new[: rows.most].tolist(), len(new)) if are_columns else rows.names(new)
    return {"new": names, "inherited": f"the other {len(old):,}"}


def _usage(finding: CheckFinding, rows: _Rows) -> dict[str, str]:
    if finding.used is None or not len(finding.ids):
        return {}
    shown = [
        f"{short_name(rows.table, row.id)} {counted(row.occurrences or 0, 'time')}"
        for row in finding.used[: rows.most]
    ]
    return {"in the input": some_of(shown, len(finding.used)) or "none of them"}


def _rankings(finding: CheckFinding, full: bool) -> list[Section]:
    captions = {
        "candidates": "",
        "outliers": "",
        "controls": "Ordinary tokens, as controls, the lowest first.",
        "unused_controls": "Rows that no text reaches, as controls, the highest first.",
    }
    sections: list[Section] = []
    for key, caption in captions.items():
        if not (total := len(getattr(finding, key, ()))):
            continue
        grid = getattr(finding, key).grid[: None if full else 3 if caption else _MOST_RANKED]
        columns: dict[str, Any] = dict(grid.columns)
        if not (finding._table and len(finding._table.vocab)):
            del columns["token"]
        if "probability" in columns:
            columns["probability"] = [f"{value:.2g}" for value in columns["probability"]]
        if len(grid) < total:
            caption += f" The first {len(grid)} of {total:,}; {option('full', True)} shows all:"
        sections.append(Grid(columns, caption=caption.strip()))
    return sections
