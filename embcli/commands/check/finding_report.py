"""One finding of `embcli check`, with its evidence."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING, Any

from embcli.commands.shared.row_lists import short_name, some_of
from embcli.core.dtypes import Ids
from embcli.core.escapes import visible
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted
from embcli.output.report import Facts, Grid, Heading, Section

if TYPE_CHECKING:
    from embcli.commands.check.result import CheckFinding

_MOST_SHOWN, _MOST_GROUPS, _MOST_RANKED, _MOST_TOKENS = 5, 3, 8, 50_000


def finding_sections(finding: CheckFinding, main: Table | None, full: bool) -> list[Section]:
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
        places = [f"{place['line']} (ID {place['id']})" for place in details["places"][: rows.most]]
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
