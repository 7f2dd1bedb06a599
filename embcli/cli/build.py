"""embcli build"""

from dataclasses import dataclass
from typing import Annotated

import typer

from embcli.cli.flags.declare import flag, keywords, value, whole_number
from embcli.cli.flags.output_flags import ReportFlags
from embcli.cli.flags.save_flags import SaveFlags
from embcli.cli.flags.source_flags import SourceFlags
from embcli.commands.build.command import Unknown, build
from embcli.core.segment import SplitName
from embcli.output.emit import emit


@dataclass(frozen=True)
class VocabFlags:
    SECTION = "Vocabulary"

    specials: Annotated[
        str | None,
        value("--specials", "TOKENS", "Put these first if they are missing: '<pad>,<unk>'."),
    ] = None
    from_corpus: Annotated[
        bool, flag("--from-corpus", "VOCAB is ordinary text: make the vocabulary from its words.")
    ] = False
    min_count: Annotated[
        int | None, whole_number("--min-count", "Drop tokens that occur fewer than N times.")
    ] = None
    max_size: Annotated[
        int | None, whole_number("--max-size", "Keep the N most frequent, specials included.")
    ] = None
    split: Annotated[
        SplitName | None,
        value("--split", "HOW", "Split by whitespace (the default), words or char."),
    ] = None
    lowercase: Annotated[
        bool, flag("--lowercase", "With --from-corpus, lowercase the text first.")
    ] = False


@dataclass(frozen=True)
class PretrainedFlags:
    SECTION = "Pretrained vectors"

    init_from: Annotated[
        str | None,
        value(
            "--init-from",
            "SOURCE",
            "Copy each token's vector from this source. --tensor, --vocab, --member and "
            "--allow-partial then describe this source.",
        ),
    ] = None
    init_from_format: Annotated[
        str | None, value("--init-from-format", "NAME", "Read --init-from as this format.")
    ] = None
    init_from_encoding: Annotated[
        str | None,
        value("--init-from-encoding", "NAME", "The encoding of --init-from, if it is not UTF-8."),
    ] = None
    unknown: Annotated[
        Unknown | None,
        value(
            "--unknown",
            "HOW",
            "The row of a token that --init-from lacks: random (the default), mean or zero.",
        ),
    ] = None


def command(
    source: Annotated[
        str, typer.Argument(metavar="VOCAB", help="A vocabulary, or a text with --from-corpus.")
    ],
    *,
    save: SaveFlags,
    vocab_flags: VocabFlags,
    pretrained: PretrainedFlags,
    source_flags: SourceFlags,
    output: ReportFlags,
) -> None:
    """Save a table with its vocabulary and padding ID.

    Every command takes the saved file as a source. The matrix is the tensor `weight`, so
    safetensors and nn.Embedding.from_pretrained read it too.

    \b
    Examples:
      embcli build sample:vocab --dim 64 -o table.safetensors
      embcli build sample:batch --from-corpus --specials '<pad>' -o words.pt
      embcli build sample:vocab --init-from sample:vectors -o task.safetensors
    """
    to = output.for_report()
    emit(build(source, **keywords(save, vocab_flags, pretrained, source_flags)), to)
