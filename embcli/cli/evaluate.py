"""embcli evaluate"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Annotated

import numpy as np
import typer

from embcli.analysis import evaluate
from embcli.analysis.evaluate import WordMatching, WordRows
from embcli.cli.flags.declare import flag, value, whole_number
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.core.errors import EmbcliError
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.formats.datasets import word_tests
from embcli.formats.datasets.word_tests import Analogies, WordPairs
from embcli.output.emit import emit_report
from embcli.reports.evaluate_report import Result, report
from embcli.sources.archives import unpack
from embcli.sources.files import STDIN, open_blob


def command(
    source: SourceArgument,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Word pairs with scores, or analogies.")
    ],
    ignore_case: Annotated[
        bool, flag("--ignore-case", "Take a word's first token in any letter case.")
    ] = False,
    leading_space: Annotated[
        bool, flag("--leading-space", 'Look up " king" for king, as GPT-2 needs.')
    ] = False,
    within: Annotated[int | None, whole_number("--within", "Use only the first N rows.")] = None,
    file_encoding: Annotated[
        str | None, value("--file-encoding", "NAME", "For FILEs that are not UTF-8.")
    ] = None,
    *,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Score the table on word pairs and analogies.

    A line of a FILE is two words and a score, or four words. Lines with a word that the table lacks
    are left out, and the coverage counts the rest. gensim's defaults are --ignore-case --within
    300000.

    \b
    Examples:
      embcli evaluate samples/vectors.txt samples/pairs.tsv
      embcli evaluate samples/vectors.txt samples/analogies.txt --ignore-case
    """
    if [source, *files].count(STDIN) > 1:
        raise EmbcliError("standard input can be read only once", "Name the other files.")
    options = OpenOptions(encoding=file_encoding, no_cache=source_flags.no_cache)
    tests = [word_tests.read(unpack(open_blob(name), options), options) for name in files]
    table = source_flags.open(source)
    if not len(table.vocab):
        raise EmbcliError(
            f"evaluate needs tokens, and {source} has none", "Supply them with --vocab FILE."
        )
    to = output.for_report()
    matching = WordMatching(ignore_case, leading_space, within)
    lines = [line for test in tests for line in test.words]
    rows = matching.rows_of(table, chain.from_iterable(lines))
    results = [
        {"file": name, **_result(table, test, rows, within)}
        for name, test in zip(files, tests, strict=True)
    ]
    _suggest_options(table, matching, lines, rows)
    emit_report(report(table, matching, results), to)


def _result(
    table: Table, test: WordPairs | Analogies, rows: WordRows, within: int | None
) -> Result:
    missing = Counter(word for line in test.words for word in line if word not in rows)
    result = (
        _pairs(table, test, rows)
        if isinstance(test, WordPairs)
        else _analogies(table, test, rows, within)
    )
    return {**result, "missing": [word for word, _ in missing.most_common()]}


def _coverage(total: int, covered: int) -> Result:
    return {"total": total, "covered": covered, "coverage": covered / total}


def _pairs(table: Table, test: WordPairs, rows: WordRows) -> Result:
    cosines = evaluate.pair_cosines(table, test.words, rows)
    known = ~np.isnan(cosines)
    sides = np.array(test.scores)[known], cosines[known]
    return {
        "kind": "pairs",
        **_coverage(len(known), int(known.sum())),
        "spearman": evaluate.spearman(*sides),
        "pearson": evaluate.pearson(*sides),
    }


def _analogies(table: Table, test: Analogies, rows: WordRows, within: int | None) -> Result:
    known = evaluate.covered(test.words, rows)
    right = evaluate.solved(table, test.words, rows, within)
    places: dict[str, list[int]] = {}
    for place, section in enumerate(test.sections):
        places.setdefault(section, []).append(place)

    def tally(which: list[int] | slice) -> Result:
        covered, correct = int(known[which].sum()), int(right[which].sum())
        accuracy = correct / covered if covered else None
        return {**_coverage(len(known[which]), covered), "correct": correct, "accuracy": accuracy}

    sections = [{"section": name, **tally(which)} for name, which in places.items()]
    return {"kind": "analogies", **tally(slice(None)), "sections": sections}


def _suggest_options(
    table: Table, matching: WordMatching, lines: Sequence[Sequence[str]], rows: WordRows
) -> None:
    count = int(evaluate.covered(lines, rows).sum())
    others = {"--ignore-case": matching._replace(ignore_case=True)}
    if table.vocab.spelling != "plain":
        others["--leading-space"] = matching._replace(leading_space=True)
    for option, other in others.items():
        if count < len(lines) and other != matching:
            more = evaluate.covered(lines, other.rows_of(table, chain.from_iterable(lines))).sum()
            if more > count:
                note(f"{option} would cover {more:,} of {len(lines):,} lines, not {count:,}")
