"""How a corpus uses a vocabulary."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from embcli.commands.shared.describe import table_summary
from embcli.core.escapes import visible
from embcli.core.messages import option
from embcli.core.wording import byte_size, counted, listed
from embcli.output.report import Facts, Grid, Heading, Report, Section, TokenColumn, View

if TYPE_CHECKING:
    from embcli.commands.usage.command import UsageResult
    from embcli.commands.usage.words import WordSaving

_ROWS_SHOWN = 10


def report(result: UsageResult, view: View) -> Report:
    most = None if view.full else _ROWS_SHOWN
    per_word = f", {result.tokens_per_word:.2f} a word" if result.tokens_per_word else ""
    sizes = f"{counted(result.documents, 'document')}, {counted(result.words, 'word')}"
    share = result.rows_used / result.rows
    facts = {
        "table": table_summary(result._table),
        "corpus": f"{listed([*map(visible, result.corpora)], 3)}: {sizes}",
        "tokens": f"{result.tokens:,}{per_word}",
        "unknown": f"{result.unknown:,} ({result.unknown_rate:.2%})",
        "rows used": f"{result.rows_used:,} of {result.rows:,} ({share:.1%})",
    }
    sections = [Facts(facts), *_risks(result, most), *_words(result, most)]
    return Report(sections, _verdict(result), _word_grid(result.words_to_add))


def _risks(result: UsageResult, most: int | None) -> Iterator[Section]:
    if result.tokens_without_row:
        tokens = counted(result.tokens_without_row, "token has", "tokens have")
        yield f"{tokens} an ID past the end of the table. `embcli edit` can make their rows."
    if count := len(result.undertrained):
        yield Heading(f"It uses {counted(count, 'row')} that may be under-trained")
        yield result.undertrained.grid[:most]


def _words(result: UsageResult, most: int | None) -> Iterator[Section]:
    if words := result.words_to_add:
        yield Heading("Words that would save most as one token")
        yield _word_grid(words[:most])
        saved = sum(word.saved for word in words)
        gain = f"save about {counted(saved, 'token')} ({saved / result.tokens:.1%})"
        if not saved:
            gain = f"replace {counted(sum(word.count for word in words), 'unknown token')}"
        yield (
            f"Adding {counted(len(words), 'word')} would {gain}. As TSV, this report is the list "
            f"that `embcli edit` takes with {option('add_file')}."
        )


def _word_grid(words: Sequence[WordSaving]) -> Grid:
    return Grid(
        {
            "token": TokenColumn([word.token for word in words]),
            "count": [word.count for word in words],
            "pieces": [word.pieces for word in words],
            "saved": [word.saved for word in words],
        }
    )


def _verdict(result: UsageResult) -> str:
    used = (
        f"The corpus is {counted(result.tokens, 'token')}, in {counted(result.rows_used, 'row')}."
    )
    if result.trim is None:
        return used
    rows, saved = counted(result.trim.rows, "row"), byte_size(result.trim.bytes_saved)
    return f"{used} A trim would keep {rows}, and save {saved}."
