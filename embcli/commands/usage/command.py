"""How a corpus uses a model's vocabulary: what to know before an edit."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np

from embcli.analysis.usage import CorpusCounts, WordSaving, words_worth_adding
from embcli.commands.check.audit import CODES, audit
from embcli.commands.edit.model import open_model
from embcli.commands.edit.new_tokens import spaces_join_words
from embcli.commands.edit.plan import EditRequest, Trim
from embcli.commands.edit.planning import make_plan
from embcli.commands.edit.preview import addable
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.commands.shared.calls import command
from embcli.commands.shared.corpora import FilesLike, count_corpora, file_names
from embcli.commands.shared.opening import is_stdin, table_of
from embcli.commands.shared.options import CorpusField, DataEncoding, DataMember, SourceArgument
from embcli.commands.shared.results import ReportResult
from embcli.core import dtypes
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import Argument, OpenOptions, Option
from embcli.core.table import Table
from embcli.core.urls import shown_name
from embcli.output.records import Records
from embcli.output.report import Grid, Report, TokenColumn, View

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
        Argument("Text with a document on each line, JSONL or Parquet.", "CORPUS...", many=True),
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
        raise EmbcliError("there is no corpus", "Name a file of text, JSON Lines or Parquet.")
    if sum(map(is_stdin, [source, *names])) > 1:
        raise EmbcliError("only one input can be standard input", "Name a file for the others.")
    table = table_of(source, options)
    vocab = table.vocab
    if not len(vocab):
        raise EmbcliError(
            f"{table.origin.source} has no vocabulary, so it cannot split text",
            f"Supply one with {option('tokenizer')} or {option('vocab')}.",
        )
    if not vocab.tokenizer and vocab.spelling != "plain":
        note(f"there is no tokenizer, so text is split at spaces; {option('tokenizer')} gives one")
    reading = OpenOptions(
        encoding=data_encoding, member=data_member, no_cache=options.get("no_cache", False)
    )
    counts = count_corpora(vocab, names, field, reading, count_words=True)
    unknown = counts.without_id + _unknown_tokens(table, counts)
    has_other_tokens = any(options.get(name) is not None for name in ("vocab", "tokenizer"))
    return UsageResult(
        table.origin.source,
        [*map(shown_name, names)],
        counts.documents,
        counts.words,
        counts.tokens,
        counts.tokens / counts.words if counts.words else None,
        unknown,
        unknown / counts.tokens,
        table.rows,
        int(np.count_nonzero(counts.by_id[: table.rows])),
        int(counts.by_id[table.rows :].sum()),
        _undertrained(table, counts),
        _words_to_add(table, counts, words),
        None if has_other_tokens else _trim(table, counts, min_count),
        table,
    )


def _unknown_tokens(table: Table, counts: CorpusCounts) -> int:
    """A byte-level vocabulary can spell anything. Its "unknown" token is just the end token."""
    unknown_id = table.vocab.unknown_id
    if unknown_id is None or (table.vocab.spelling == "byte-level" and table.vocab.tokenizer):
        return 0
    return int(counts.by_id[unknown_id])


def _words_to_add(table: Table, counts: CorpusCounts, most: int) -> list[WordSaving]:
    savings = words_worth_adding(table.vocab, counts, _spaces_join_words(table), 20 * most)
    by_token = {saving.token: saving for saving in savings}
    return [by_token[word] for word in addable(table.vocab, table.origin.source, [*by_token], most)]


def _spaces_join_words(table: Table) -> bool:
    try:
        return spaces_join_words(Vocabulary(table.vocab, table.origin.source))
    except EmbcliError:  # The tokenizer is SentencePiece's own, which drops a space.
        return False


def _undertrained(table: Table, counts: CorpusCounts) -> Records[UsedRow]:
    wanted = ("undertrained", "untrained-added-tokens")
    found = audit(table, dict.fromkeys(CODES.keys() - wanted)).findings
    ids = np.unique(np.concatenate([np.empty(0, np.int64), *(each.ids for each in found)]))
    ids = ids[ids < len(counts.by_id)]
    ids = ids[counts.by_id[ids] > 0]
    ids = ids[np.argsort(-counts.by_id[ids], kind="stable")]
    columns = Grid(
        {"id": ids, "token": TokenColumn.of(table.vocab, ids), "count": counts.by_id[ids]}
    )
    return Records(columns, UsedRow)


def _trim(table: Table, counts: CorpusCounts, min_count: int) -> TrimSaving | None:
    """The plan that `edit` would make."""
    if table.source is None:
        return None
    try:
        model = open_model(table.source)
        rows = make_plan(model, EditRequest(trim=Trim(counts.by_id, min_count))).rows
    except EmbcliError:
        return None
    row_bytes = sum(
        tensor.width * dtypes.STORAGE[tensor.stored.dtype].itemsize
        for tensor in model.token_tensors.each
    )
    return TrimSaving(rows, (model.token_tensors.rows - rows) * row_bytes)
