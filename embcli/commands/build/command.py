"""Save a new table with its vocabulary: random, or started from pretrained vectors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any

from embcli.commands.build.transfer import Coverage, Unknown, transfer
from embcli.commands.shared.calls import command
from embcli.commands.shared.describe import row_name
from embcli.commands.shared.opening import SourceLike, open_options, source_of, table_of
from embcli.commands.shared.options import Force, OutputName
from embcli.commands.shared.results import ReportResult
from embcli.commands.shared.saving import OutputFile, SavedFormat, name_of_file, saved_report
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.escapes import display
from embcli.core.matrix import CastMatrix
from embcli.core.messages import option
from embcli.core.notices import renaming_options
from embcli.core.options import Argument, OpenOptions, Option
from embcli.core.segment import SplitName
from embcli.core.table import Table
from embcli.core.wording import counted, listed
from embcli.output.records import when_present
from embcli.output.report import Report, TokenColumn, View
from embcli.sources import new_vocab

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from embcli.commands.shared.keywords import SourceKeywords

__all__ = ["BuildResult", "Unknown", "build"]

# With `init_from`, these options describe the pretrained source and not the vocabulary.
_PRETRAINED_OPTIONS = (
    "tensor",
    "vocab",
    "vocab_format",
    "transpose",
    "first_id",
    "vector_column",
    "member",
    "allow_partial",
    "spaces_in_tokens",
)
# And these describe the random rows, even where the tokens come from a stored table.
_RANDOM_OPTIONS: tuple[str, ...] = ("dim", "seed", "init")


@dataclass(frozen=True, kw_only=True)
class BuildResult(ReportResult):
    """What was saved. The fields from `coverage` on are None without `init_from`."""

    output: str
    rows: int
    dim: int
    dtype: str
    tokens: int
    padding_idx: int | None
    init: str | None
    seed: int | None
    bytes: int
    coverage: float | None = when_present()  # the share of tokens that have a pretrained row
    found: int | None = when_present()
    from_subwords: int | None = when_present()
    missing: int | None = when_present()
    missing_tokens: tuple[str | None, ...] | None = when_present()
    _table: Table = field(repr=False, compare=False)
    _files: tuple[str, ...] = field(repr=False)
    _missing_texts: Sequence[str | None] = field(default=(), repr=False)  # as they read

    def render(self, view: View) -> Report:
        return _report(self)


@command(
    OpenOptions,
    uses_metadata=True,
    examples=[
        "embcli build sample:vocab --dim 64 -o table.safetensors",
        "embcli build sample:batch --from-corpus --specials '<pad>' -o words.pt",
        "embcli build sample:vocab --init-from sample:vectors -o task.safetensors",
    ],
)
def build(
    source: Annotated[SourceLike, Argument("A vocabulary, or a text with `from_corpus`.", "VOCAB")],
    output: OutputName,
    *,
    to: SavedFormat = None,
    force: Force = False,
    specials: Annotated[
        str | Sequence[str] | None,
        Option("Put these first if they are missing: '<pad>,<unk>'.", "TOKENS"),
    ] = None,
    from_corpus: Annotated[
        bool, Option("VOCAB is ordinary text: make the vocabulary from its words.")
    ] = False,
    min_count: Annotated[
        int | None, Option("Drop tokens that occur fewer than N times.", least=1)
    ] = None,
    max_size: Annotated[
        int | None, Option("Keep the N most frequent, specials included.", least=1)
    ] = None,
    split: Annotated[
        SplitName | None, Option("Split by whitespace (the default), words or char.", "HOW")
    ] = None,
    lowercase: Annotated[bool, Option("With `from_corpus`, lowercase the text first.")] = False,
    init_from: Annotated[
        "SourceLike | None", Option("Copy each token's vector from this source.", "SOURCE")
    ] = None,
    init_from_format: Annotated[str | None, Option("Read `init_from` as this format.")] = None,
    init_from_encoding: Annotated[
        str | None, Option("The encoding of `init_from`, if it is not UTF-8.")
    ] = None,
    unknown: Annotated[
        Unknown | None,
        Option("The row of a token that `init_from` lacks: random (default), mean or zero.", "HOW"),
    ] = None,
    **options: "Unpack[SourceKeywords]",
) -> BuildResult:
    """Save a table with its vocabulary and padding ID.

    The rows are random, unless `init_from` has pretrained ones. Then `tensor`, `vocab`, `member`
    and `allow_partial` describe that source. Every command takes the saved file as a source. The
    matrix is the tensor named weight, so safetensors and nn.Embedding.from_pretrained read it too.
    """
    own: dict[str, Any] = dict(options)
    if not from_corpus:
        unused = {
            "min_count": min_count,
            "max_size": max_size,
            "split": split,
            "lowercase": lowercase,
        }
        reject_unused(unused, f"there is no {option('from_corpus', True)}")
    pretrained = None
    if init_from is None:
        reading = {"init_from_format": init_from_format, "init_from_encoding": init_from_encoding}
        reject_unused({"unknown": unknown, **reading}, f"there is no {option('init_from')}")
    else:
        pretrained = _open_pretrained(init_from, init_from_format, init_from_encoding, options)
        own = {name: own[name] for name in own if name not in (*_PRETRAINED_OPTIONS, "dtype")}
        own["dim"] = pretrained.dim

    first = _token_list(specials)
    if from_corpus:
        counting = new_vocab.Counting(split, lowercase, min_count or 1, max_size)
        corpus = name_of_file(source, "a corpus")
        opened = new_vocab.from_corpus(corpus, open_options(own), counting, first)
    elif pretrained is None:
        opened = new_vocab.with_specials(source_of(source, own), first)
    else:
        drawing = {name: own.pop(name) for name in _RANDOM_OPTIONS if name in own}
        opened = new_vocab.tokens_only(source_of(source, own), drawing)
        opened = new_vocab.with_specials(opened, first)
    table, coverage = opened.table(), None

    file, init = OutputFile.checked(output, to, force), opened.options.init
    if pretrained is not None:
        table, coverage = transfer(table, pretrained, unknown or "random", rescale=init is None)
        if dtype := options.get("dtype"):
            table = replace(table, matrix=CastMatrix(table.matrix, dtype))
    saved = file.save(table)
    result = BuildResult(
        output=saved.names[0],
        rows=table.rows,
        dim=table.dim,
        dtype=table.dtype,
        tokens=len(table.vocab),
        padding_idx=table.padding_idx,
        init=(init or "normal") if table.is_fresh else None,
        seed=table.origin.seed,
        bytes=saved.size,
        _table=table,
        _files=saved.names,
    )
    return _with_coverage(result, coverage) if coverage else result


def _token_list(specials: str | Sequence[str] | None) -> list[str]:
    """A string is split at its commas. The items of a list are taken as they are."""
    tokens = map(str.strip, specials.split(",")) if isinstance(specials, str) else specials or ()
    distinct = [token for token in dict.fromkeys(tokens) if token != ""]
    if not all(isinstance(token, str) for token in distinct):
        raise EmbcliError(f"{option('specials')} must be tokens", 'Write ["<pad>", "<unk>"].')
    return distinct


def _open_pretrained(
    source: SourceLike, format_name: str | None, encoding: str | None, options: Mapping[str, Any]
) -> Table:
    theirs = {name: options[name] for name in (*_PRETRAINED_OPTIONS, "no_cache") if name in options}
    with renaming_options(source_format="init_from_format", encoding="init_from_encoding"):
        table = table_of(source, theirs | {"source_format": format_name, "encoding": encoding})
    name, dim = table.origin.source, options.get("dim")
    if table.is_fresh:
        raise EmbcliError(
            f"{option('init_from', name)} holds no vectors",
            "Give it word vectors, a checkpoint or hf:ORG/NAME.",
        )
    if dim not in (None, table.dim):
        raise EmbcliError(
            f"{option('dim', dim)} does not fit {name}, which is {table.dim} wide",
            f"Leave {option('dim')} out.",
        )
    return table


def _with_coverage(result: BuildResult, coverage: Coverage) -> BuildResult:
    missing = TokenColumn.of(result._table.vocab, coverage.missing)
    return replace(
        result,
        coverage=coverage.share,
        found=len(coverage.found),
        from_subwords=len(coverage.from_subwords),
        missing=len(missing),
        missing_tokens=tuple(missing.stored),
        _missing_texts=missing.readable(),
    )


def _report(result: BuildResult) -> Report:
    padding = result.padding_idx
    facts = {
        "table": f"{result.rows:,} x {result.dim:,} {result.dtype}",
        "values": f"{result.init}, seed {result.seed}" if result.init else "as stored",
        "tokens": f"{result.tokens:,}",
        "padding row": "none" if padding is None else row_name(result._table, padding),
    }
    if result.found is not None:
        found = counted(result.found, "token")
        facts["values"] = f"pretrained for {found}, a coverage of {result.coverage:.1%}"
    if result.from_subwords:
        facts["from subwords"] = counted(result.from_subwords, "token")
    if result.missing:
        names = listed([display(text or "") for text in result._missing_texts], 12)
        facts["not found"] = f"{counted(result.missing, 'token')}: {names}"
    return saved_report(result, facts, result._files, result.bytes)
