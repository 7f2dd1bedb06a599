"""embcli usage"""

from typing import Annotated

import typer

from embcli.cli.flags.corpus_flags import CorpusFlags
from embcli.cli.flags.declare import keywords, whole_number
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.commands.usage.command import usage
from embcli.output.emit import emit


def command(
    source: SourceArgument,
    corpus: Annotated[
        list[str],
        typer.Argument(
            metavar="CORPUS...", help="Text with a document on each line, JSONL or Parquet."
        ),
    ],
    words: Annotated[int, whole_number("--words", "The most words to suggest.", 0)] = 100,
    min_count: Annotated[
        int, whole_number("--min-count", "Plan a trim to the rows used at least N times.")
    ] = 1,
    *,
    corpus_flags: CorpusFlags,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> None:
    """Count how a corpus uses a model's vocabulary.

    Reports its tokens, the rows that it uses, the words that would save most if added, and what a
    trim would save. As TSV, the report is that list of words, for edit --add-file.

    \b
    Examples:
      embcli usage sample:vocab sample:batch
      embcli usage hf:openai-community/gpt2 train.jsonl.gz --field body
      embcli usage hf:openai-community/gpt2 notes.txt -o words.tsv
    """
    to, options = output.for_report(), keywords(corpus_flags, source_flags)
    emit(usage(source, corpus, words=words, min_count=min_count, **options), to)
