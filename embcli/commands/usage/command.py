"""How a corpus uses a model's vocabulary: what to know before an edit."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np

from embcli.commands.edit.preview import Preview
from embcli.commands.shared.audit import undertrained_ids
from embcli.commands.shared.calls import command
from embcli.commands.shared.corpora import CorpusCounts, FilesLike, count_corpora, file_names
from embcli.commands.shared.opening import is_stdin, table_of
from embcli.commands.shared.options import CorpusField, DataEncoding, DataMember, SourceArgument
from embcli.commands.shared.results import ReportResult
from embcli.commands.usage.words import WordCounts, WordSaving, words_worth_adding
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.options import Argument, OpenOptions, Option
from embcli.core.table import Table
from embcli.core.urls import shown_name
from embcli.output.records import Records
from embcli.output.report import Grid, Report, TokenColumn, View
from embcli.sources.models.chat_templates import chat_template_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import SourceKeywords

__all__ = ["UsageResult", "usage"]


class UsedRow(NamedTuple):
    id: int
    token: str | None
    text: str | None  # the token as it reads: " king" for Ġking
    token_hex: str | None  # only where the token's bytes are not UTF-8
    count: int  # type: ignore[assignment]


class TrimSaving(NamedTuple):
    rows: int  # that would remain
    bytes_saved: int  # in the table, the head and its bias


@dataclass(frozen=True, eq=False)
class UsageResult(ReportResult):
    """`to_pandas()` and TSV give `words_to_add`, which `edit` takes as `add_file`."""

    source: str
    corpora: list[str]
    documents: int
    words: int
    tokens: int
    tokens_per_word: float | None
    unknown: int
    unknown_rate: float
    rows: int
    rows_used: int
    tokens_without_row: int
    undertrained: Records[UsedRow]  # the candidates that the corpus uses, the most used first
    words_to_add: list[WordSaving]
    trim: TrimSaving | None  # None for a source that `edit` cannot trim
    _table: Table = field(repr=False)

    def render(self, view: View) -> Report:
        from embcli.commands.usage import report as usage_report

        return usage_report.report(self, view)


@command(
    OpenOptions,
    examples=[
        "embcli usage sample:vocab sample:batch",
        "embcli usage hf:openai-community/gpt2 train.jsonl.gz --field body",
        "embcli usage hf:openai-community/gpt2 notes.txt -o words.tsv",
    ],
)
def usage(
    source: SourceArgument,
    corpus: Annotated[
        FilesLike,
        Argument("Text, JSON Lines, CSV, TSV or Parquet.", "CORPUS...", many=True),
    ],
    *,
    field: CorpusField = None,
    words: Annotated[int, Option("The most words to suggest.", least=0)] = 100,
    min_count: Annotated[
        int, Option("Plan a trim to the rows used at least N times.", least=1)
    ] = 1,
    data_encoding: DataEncoding = None,
    data_member: DataMember = None,
    **options: "Unpack[SourceKeywords]",
) -> UsageResult:
    """Count how a corpus uses a model's vocabulary.

    Reports its tokens, the rows that it uses, the words that would save most if added, and what a
    trim would save. As TSV, the report is that list of words, which `edit` can add from a file.
    """
    names = file_names(corpus)
    if not names:
        raise EmbcliError("there is no corpus", "Name a file of text, JSON Lines, CSV or Parquet.")
    if sum(map(is_stdin, [source, *names])) > 1:
        raise EmbcliError("only one input can be standard input", "Name a file for the others.")
    table = table_of(source, options)
    vocab = table.vocab
    if not len(vocab):
        raise EmbcliError(
            f"{table.origin.source} has no vocabulary, so it cannot split text",
            f"Supply one with {option('tokenizer')} or {option('vocab')}.",
        )
    reading = OpenOptions(
        encoding=data_encoding, member=data_member, no_cache=options.get("no_cache", False)
    )
    word_counts = WordCounts()
    counts = count_corpora(vocab, chat_template_of(table), names, field, reading, word_counts.add)
    unknown = counts.without_id + _unknown_tokens(table, counts)
    has_other_tokens = any(options.get(name) is not None for name in ("vocab", "tokenizer"))
    undertrained = _undertrained(table, counts)
    preview = Preview(table, None if has_other_tokens else table.source)
    words_to_add = _words_to_add(table, preview, word_counts, words)
    trimmed = preview.trimmed(counts, min_count)
    return UsageResult(
        table.origin.source,
        [*map(shown_name, names)],
        counts.documents,
        word_counts.total,
        counts.tokens,
        counts.tokens / word_counts.total if word_counts.total else None,
        unknown,
        unknown / counts.tokens,
        table.rows,
        int(np.count_nonzero(counts.by_id[: table.rows])),
        int(counts.by_id[table.rows :].sum()),
        undertrained,
        words_to_add,
        TrimSaving(*trimmed) if trimmed else None,
        table,
    )


def _unknown_tokens(table: Table, counts: CorpusCounts) -> int:
    """A byte-level vocabulary can spell anything. Its "unknown" token is just the end token."""
    unknown_id = table.vocab.unknown_id
    if unknown_id is None or (table.vocab.spelling == "byte-level" and table.vocab.tokenizer):
        return 0
    return int(counts.by_id[unknown_id])


def _words_to_add(
    table: Table, preview: Preview, counts: WordCounts, most: int
) -> list[WordSaving]:
    savings = words_worth_adding(table.vocab, counts, preview.joins_spaces(), 20 * most)
    by_token = {saving.token: saving for saving in savings}
    return [by_token[word] for word in preview.addable([*by_token], most)]


def _undertrained(table: Table, counts: CorpusCounts) -> Records[UsedRow]:
    ids = undertrained_ids(table)
    ids = ids[ids < len(counts.by_id)]
    ids = ids[counts.by_id[ids] > 0]
    ids = ids[np.argsort(-counts.by_id[ids], kind="stable")]
    columns = Grid(
        {"id": ids, "token": TokenColumn.of(table.vocab, ids), "count": counts.by_id[ids]}
    )
    return Records(columns, UsedRow)
