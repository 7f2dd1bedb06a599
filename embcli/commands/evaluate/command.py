"""How well a table agrees with scored word pairs, and how many analogies it solves."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from embcli.commands.evaluate import scores as analysis
from embcli.commands.evaluate.scores import WordMatching, WordRows
from embcli.commands.shared.calls import command
from embcli.commands.shared.describe import table_summary
from embcli.commands.shared.opening import is_stdin, table_of
from embcli.commands.shared.options import SourceArgument
from embcli.commands.shared.results import ReportResult
from embcli.core.errors import EmbcliError
from embcli.core.escapes import display
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import Argument, OpenOptions, Option
from embcli.core.table import Table
from embcli.core.urls import shown_name
from embcli.core.wording import counted, listed
from embcli.formats.datasets import word_tests
from embcli.formats.datasets.word_tests import Analogies, WordPairs
from embcli.output.report import Facts, Grid, Heading, Report, Section, View
from embcli.sources.schemes import open_file

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import SourceKeywords

FileName = str | os.PathLike[str]
_COUNTS = ("total", "covered", "coverage")
_COLUMNS = ("file", "kind", "section", *_COUNTS, "spearman", "pearson", "correct", "accuracy")


@dataclass(frozen=True)
class PairScores:
    """A file of word pairs. A correlation is None for too few pairs, or for constant scores."""

    file: str
    kind: Literal["pairs"]
    total: int
    covered: int  # the lines that could be scored
    coverage: float
    spearman: float | None
    pearson: float | None
    missing: list[str]  # the words that the table lacks, the most frequent first


@dataclass(frozen=True)
class SectionScores:
    section: str
    total: int
    covered: int
    coverage: float
    correct: int
    accuracy: float | None  # None if no question is covered


@dataclass(frozen=True)
class AnalogyScores:
    """A file of analogies."""

    file: str
    kind: Literal["analogies"]
    total: int
    covered: int
    coverage: float
    correct: int
    accuracy: float | None
    sections: list[SectionScores]
    missing: list[str]


@dataclass(frozen=True)
class EvaluateResult(ReportResult):
    source: str
    ignore_case: bool
    leading_space: bool
    within: int | None
    files: list[PairScores | AnalogyScores]
    _table: Table = field(repr=False, compare=False)

    def render(self, view: View) -> Report:

        return _report(self._table, self.files)


@command(
    OpenOptions,
    examples=[
        "embcli evaluate sample:vectors sample:pairs",
        "embcli evaluate sample:vectors sample:analogies --ignore-case",
    ],
)
def evaluate(
    source: SourceArgument,
    files: Annotated[
        FileName | Sequence[FileName],
        Argument("Word pairs with scores, or analogies.", "FILE...", many=True),
    ],
    *,
    ignore_case: Annotated[bool, Option("Match words in any letter case.")] = False,
    leading_space: Annotated[bool, Option('Look up " king" for king, as GPT-2 needs.')] = False,
    within: Annotated[int | None, Option("Use only the first N rows.", least=1)] = None,
    file_encoding: Annotated[str | None, Option("For FILEs that are not UTF-8.")] = None,
    **options: "Unpack[SourceKeywords]",
) -> EvaluateResult:
    """Score the table on word pairs and analogies.

    A line of a FILE is two words and a score, or four words. Lines with a word that the table lacks
    are left out, and the coverage counts the rest. gensim's defaults are `ignore_case` and `within`
    300000.
    """
    names = [os.fspath(f) for f in ([files] if isinstance(files, str | os.PathLike) else files)]
    if not names:
        raise EmbcliError("no file was given", "Name a file of word pairs or of analogies.")
    if sum(map(is_stdin, [source, *names])) > 1:
        raise EmbcliError("standard input can be read only once", "Name the other files.")
    reading = OpenOptions(encoding=file_encoding, no_cache=options.get("no_cache", False))
    tests = [word_tests.read(open_file(name, reading), reading) for name in names]
    table = table_of(source, options)
    if not len(table.vocab):
        raise EmbcliError(
            f"evaluate needs tokens, and {table.origin.source} has none",
            f"Supply them with {option('vocab', 'FILE')}.",
        )
    matching = WordMatching(ignore_case, leading_space, within)
    lines = [line for test in tests for line in test.words]
    rows = matching.rows_of(table, chain.from_iterable(lines))
    scores = [
        _score_pairs(name, table, test, rows)
        if isinstance(test, WordPairs)
        else _score_analogies(name, table, test, rows, within)
        for name, test in zip(map(shown_name, names), tests, strict=True)
    ]
    _suggest_options(table, matching, lines, rows)
    return EvaluateResult(table.origin.source, *matching, scores, table)


def _missing_words(test: WordPairs | Analogies, rows: WordRows) -> list[str]:
    counts = Counter(word for line in test.words for word in line if word not in rows)
    return [word for word, _ in counts.most_common()]


def _score_pairs(name: str, table: Table, test: WordPairs, rows: WordRows) -> PairScores:
    cosines = analysis.pair_cosines(table, test.words, rows)
    known = ~np.isnan(cosines)
    sides = np.array(test.scores)[known], cosines[known]
    total, covered = len(known), int(known.sum())
    correlations = analysis.spearman(*sides), analysis.pearson(*sides)
    return PairScores(
        name, "pairs", total, covered, covered / total, *correlations, _missing_words(test, rows)
    )


def _score_analogies(
    name: str, table: Table, test: Analogies, rows: WordRows, within: int | None
) -> AnalogyScores:
    known = analysis.covered(test.words, rows)
    right = analysis.solved(table, test.words, rows, within)
    places: dict[str, list[int]] = {}
    for place, section in enumerate(test.sections):
        places.setdefault(section, []).append(place)

    def tally(which: list[int] | slice) -> tuple[int, int, float, int, float | None]:
        total, covered = len(known[which]), int(known[which].sum())
        correct = int(right[which].sum())
        return total, covered, covered / total, correct, correct / covered if covered else None

    sections = [SectionScores(section, *tally(which)) for section, which in places.items()]
    return AnalogyScores(
        name, "analogies", *tally(slice(None)), sections, _missing_words(test, rows)
    )


def _suggest_options(
    table: Table, matching: WordMatching, lines: Sequence[Sequence[str]], rows: WordRows
) -> None:
    count = int(analysis.covered(lines, rows).sum())
    others = {"ignore_case": matching._replace(ignore_case=True)}
    if table.vocab.spelling != "plain":
        others["leading_space"] = matching._replace(leading_space=True)
    for name, other in others.items():
        if count < len(lines) and other != matching:
            more = analysis.covered(lines, other.rows_of(table, chain.from_iterable(lines))).sum()
            if more > count:
                note(
                    f"{option(name, True)} would cover {more:,} of {len(lines):,} lines, "
                    f"not {count:,}"
                )


def _report(table: Table, files: Sequence[PairScores | AnalogyScores]) -> Report:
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
