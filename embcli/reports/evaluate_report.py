"""The report of `embcli evaluate`."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from embcli.analysis.evaluate import WordMatching
from embcli.core.escapes import display
from embcli.core.table import Table
from embcli.core.wording import counted, listed
from embcli.output.report import Facts, Grid, Heading, OldReport, Section
from embcli.reports.describe import table_summary

Result = dict[str, Any]  # a file's part of the JSON

_COUNTS = ("total", "covered", "coverage")
_COLUMNS = ("file", "kind", "section", *_COUNTS, "spearman", "pearson", "correct", "accuracy")


def report(table: Table, matching: WordMatching, results: Sequence[Result]) -> OldReport:
    sections: list[Section] = [Facts({"table": table_summary(table)})]
    rows: list[Result] = []
    for result in results:
        sections += [Heading(result["file"]), _facts(result)]
        parts = [part for part in result.get("sections", ()) if part["section"]]
        if parts:
            sections.append(_grid(parts, list(parts[0])))
        rows += [*({**result, **part} for part in parts), result]
    data = {"source": table.origin.source, **matching._asdict(), "files": results}
    verdicts = [
        f"{PurePath(result['file']).name}: " * (len(results) > 1) + _verdict(result)
        for result in results
    ]
    return OldReport(sections, " ".join(verdicts), data, _grid(rows, _COLUMNS))


def _grid(rows: Sequence[Result], columns: Sequence[str]) -> Grid:
    return Grid({name: [row.get(name) for row in rows] for name in columns})


def _facts(result: Result) -> Facts:
    noun = "pair" if result["kind"] == "pairs" else "question"
    share = f"{result['covered']:,} of {counted(result['total'], noun)} ({result['coverage']:.1%})"
    facts = {"coverage": share}
    if result["missing"]:
        facts["missing"] = listed(list(map(display, result["missing"])))
    for name in ("spearman", "pearson", "accuracy"):
        if name in result:
            facts[name] = "undefined" if result[name] is None else result[name]
    return Facts(facts)


def _verdict(result: Result) -> str:
    covered = result["covered"]
    if result["kind"] == "analogies":
        if not covered:
            return "No question has all four of its words in the table."
        asked = counted(covered, "analogy", "analogies")
        return f"The table solves {result['correct']:,} of the {asked} that it covers."
    if result["spearman"] is None:
        return f"{counted(covered, 'pair')} covered: too few, or too alike, for a correlation."
    return f"Spearman's correlation is {result['spearman']:.2f} over {counted(covered, 'pair')}."
