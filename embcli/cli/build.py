"""embcli build"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from embcli.analysis.transfer import Coverage, Unknown, transfer
from embcli.cli.flags.declare import flag, value, whole_number
from embcli.cli.flags.output_flags import ReportFlags
from embcli.cli.flags.save_flags import SaveFlags
from embcli.cli.flags.source_flags import SourceFlags
from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.escapes import display
from embcli.core.matrix import CastMatrix
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.core.wording import byte_size, counted, listed
from embcli.output.emit import emit_report
from embcli.output.report import Facts, OldReport, TokenColumn
from embcli.reports.describe import row_name
from embcli.sources.new_vocab import Counting, Split, from_corpus, with_specials
from embcli.sources.schemes import read_contents
from embcli.sources.source import Source
from embcli.sources.tables import make_table

_FOR_THE_PRETRAINED = (
    "tensor",
    "vocab",
    "vocab_format",
    "member",
    "allow_partial",
    "spaces_in_tokens",
)


@dataclass(frozen=True)
class VocabFlags:
    SECTION = "Vocabulary"

    specials: Annotated[
        str | None,
        value("--specials", "TOKENS", "Put these first if missing, as in '<pad>,<unk>'."),
    ] = None
    from_corpus: Annotated[
        bool, flag("--from-corpus", "VOCAB is running text: count its tokens.")
    ] = False
    min_count: Annotated[
        int | None, whole_number("--min-count", "Drop rarer tokens of a corpus.")
    ] = None
    max_size: Annotated[
        int | None, whole_number("--max-size", "Keep the commonest, specials included.")
    ] = None
    split: Annotated[
        Split | None, value("--split", "HOW", "Split a corpus by whitespace (the default) or char.")
    ] = None

    def read(self, source: str, options: OpenOptions, tokens_only: bool) -> Contents:
        specials = list(
            dict.fromkeys(filter(None, map(str.strip, (self.specials or "").split(","))))
        )
        if self.from_corpus:
            reject_unused({"source_format": options.source_format}, "a corpus is running text")
            counting = Counting(self.split or "whitespace", self.min_count or 1, self.max_size)
            return from_corpus(source, options, counting, specials)
        counting_flags = {
            "min_count": self.min_count,
            "max_size": self.max_size,
            "split": self.split,
        }
        reject_unused(counting_flags, "there is no --from-corpus")
        contents = read_contents(source, options)
        if contents.tensors and tokens_only:
            vocab = make_table(
                source, contents, replace(options, seed=None, init=None, dim=None)
            ).vocab
            contents = Contents(contents.format, read_vocab=lambda rows: vocab)
        if not specials:
            return contents
        if contents.tensors or contents.format == "random":
            raise EmbcliError(
                f"--specials extends a vocabulary file, and {source} is none",
                "Leave --specials out.",
            )
        return replace(
            contents,
            padding=None,
            read_vocab=lambda rows: with_specials(contents.read_vocab(rows), specials),
        )


def command(
    source: Annotated[
        str, typer.Argument(metavar="VOCAB", help="A vocabulary, or with --from-corpus a text.")
    ],
    *,
    save: SaveFlags,
    vocab_flags: VocabFlags,
    init_from: Annotated[
        str | None,
        value(
            "--init-from",
            "SOURCE",
            "Copy each token's pretrained vector. --tensor, --vocab, --member and "
            "--allow-partial then apply to this source.",
        ),
    ] = None,
    init_from_format: Annotated[
        str | None, value("--init-from-format", "NAME", "Read --init-from as this format.")
    ] = None,
    unknown: Annotated[
        Unknown | None,
        value(
            "--unknown",
            "HOW",
            "For tokens that --init-from lacks: random (the default), mean or zero.",
        ),
    ] = None,
    source_flags: SourceFlags,
    output: ReportFlags,
) -> None:
    """Save a table with its vocabulary and padding ID.

    Every command takes the file as a source. The matrix is the tensor `weight`, so safetensors and
    nn.Embedding.from_pretrained read it too.

    \b
    Examples:
      embcli build samples/vocab.txt --dim 64 -o table.safetensors
      embcli build book.txt --from-corpus --specials '<pad>,<unk>' -o t.safetensors
      embcli build samples/vocab.txt --init-from glove.txt -o task.safetensors
    """
    to, options = output.for_report(), source_flags.options
    coverage = None
    if init_from is None:
        reject_unused(
            {"unknown": unknown, "init_from_format": init_from_format},
            "there is no --init-from",
        )
        table = make_table(source, vocab_flags.read(source, options, tokens_only=False), options)
        save.check()
    else:
        fresh, pretrained = _open_both(source, init_from, init_from_format, vocab_flags, options)
        save.check()
        table, coverage = transfer(
            fresh, pretrained, unknown or "random", rescale=options.init is None
        )
        if options.dtype:
            table = replace(table, matrix=CastMatrix(table.matrix, options.dtype))
    emit_report(_report(table, save.save(table), options, coverage), to)


def _open_both(
    source: str,
    init_from: str,
    init_format: str | None,
    vocab_flags: VocabFlags,
    options: OpenOptions,
) -> tuple[Table, Table]:
    theirs = OpenOptions(
        source_format=init_format,
        no_cache=options.no_cache,
        **{field: getattr(options, field) for field in _FOR_THE_PRETRAINED},
    )
    pretrained = Source.open(init_from, theirs).table()
    if pretrained.is_fresh:
        raise EmbcliError(
            f"--init-from {init_from} holds no vectors",
            "Give it word vectors, a checkpoint or hf:ORG/NAME.",
        )
    if options.dim not in (None, pretrained.dim):
        raise EmbcliError(
            f"--dim {options.dim} does not fit {init_from}, which is {pretrained.dim} wide",
            "Leave --dim out.",
        )
    unset = {field: getattr(OpenOptions, field) for field in _FOR_THE_PRETRAINED}
    ours = replace(options, dim=pretrained.dim, dtype=None, **unset)
    return make_table(source, vocab_flags.read(source, ours, tokens_only=True), ours), pretrained


def _report(
    table: Table, paths: list[Path], options: OpenOptions, coverage: Coverage | None
) -> OldReport:
    size = sum(path.stat().st_size for path in paths)
    init = (options.init or "normal") if table.is_fresh else None
    padding = "none" if table.padding_idx is None else row_name(table, table.padding_idx)
    facts = {
        "table": f"{table.rows:,} x {table.dim:,} {table.dtype}",
        "values": f"{init}, seed {table.origin.seed}" if init else "as stored",
        "tokens": f"{len(table.vocab):,}",
        "padding row": padding,
    }
    data: dict[str, Any] = {
        "output": str(paths[0]),
        "rows": table.rows,
        "dim": table.dim,
        "dtype": table.dtype,
        "tokens": len(table.vocab),
        "padding_idx": table.padding_idx,
        "init": init,
        "seed": table.origin.seed,
        "bytes": size,
    }
    if coverage:
        missing = TokenColumn.of(table.vocab, coverage.missing)
        found = counted(len(coverage.found), "token")
        facts["values"] = f"pretrained for {found}, a coverage of {coverage.share:.1%}"
        if len(coverage.from_subwords):
            facts["from subwords"] = counted(len(coverage.from_subwords), "token")
        if len(missing):
            names = listed([display(text or "") for text in missing.readable()], 12)
            facts["not found"] = f"{counted(len(missing), 'token')}: {names}"
        data |= {
            "coverage": coverage.share,
            "found": len(coverage.found),
            "from_subwords": len(coverage.from_subwords),
            "missing": len(missing),
            "missing_tokens": list(missing.stored),
        }
    return OldReport.of_facts(Facts(facts), f"Saved {listed(paths)} ({byte_size(size)}).", data)
