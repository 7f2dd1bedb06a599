"""The report of `evaluate`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from embcli.commands.shared.describe import table_summary
from embcli.core.escapes import display
from embcli.core.table import Table
from embcli.core.wording import counted, listed
from embcli.output.report import Facts, Grid, Heading, Report, Section

if TYPE_CHECKING:
    from embcli.commands.evaluate.command import AnalogyScores, PairScores

_COUNTS = ("total", "covered", "coverage")
_COLUMNS = ("file", "kind", "section", *_COUNTS, "spearman", "pearson", "correct", "accuracy")


def report(table: Table, files: Sequence[PairScores | AnalogyScores]) -> Report:
    sections: list[Section] = [Facts({"table": table_summary(table)})]
    rows: list[dict[str, Any]] = []
    for scores in files:
        sections += [Heading(scores.file), _facts(scores)]
        if scores.kind == "analogies":
            parts = [vars(part) for part in scores.sections if part.section]
            sections += [_grid(parts, list(parts[0]))] if parts else []
            rows += [vars(scores) | part for part in parts]
        rows.append(vars(scores))
    verdicts = [
        f"{PurePath(scores.file).name}: " * (len(files) > 1) + _verdict(scores) for scores in files
    ]
    return Report(sections, " ".join(verdicts), _grid(rows, _COLUMNS))


def _grid(rows: Sequence[dict[str, Any]], columns: Sequence[str]) -> Grid:
    return Grid({name: [row.get(name) for row in rows] for name in columns})


def _facts(scores: PairScores | AnalogyScores) -> Facts:
    lines = counted(scores.total, "pair" if scores.kind == "pairs" else "question")
    facts: dict[str, Any] = {"coverage": f"{scores.covered:,} of {lines} ({scores.coverage:.1%})"}
    if scores.missing:
        facts["missing"] = listed(list(map(display, scores.missing)))
    for name in ("spearman", "pearson") if scores.kind == "pairs" else ("accuracy",):
        figure = getattr(scores, name)
        facts[name] = "undefined" if figure is None else figure
    return Facts(facts)


def _verdict(scores: PairScores | AnalogyScores) -> str:
    if scores.kind == "analogies":
        if not scores.covered:
            return "No question has all four of its words in the table."
        asked = counted(scores.covered, "analogy", "analogies")
        return f"The table solves {scores.correct:,} of the {asked} that it covers."
    pairs = counted(scores.covered, "pair")
    if scores.spearman is None:
        return f"{pairs} covered: too few, or too alike, for a correlation."
    return f"Spearman's correlation is {scores.spearman:.2f} over {pairs}."
