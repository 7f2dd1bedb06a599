"""The SOURCE argument, and the options that say how to open it."""

import os
from typing import Annotated, Any

import typer

from embcli.cli.flags import completions
from embcli.cli.flags.declare import flag, parse_whole, value, whole_number
from embcli.core.dtypes import CastName
from embcli.core.frozen import frozen
from embcli.core.notices import note
from embcli.core.options import DEFAULT_DIM, DEFAULT_SEED, InitName

SOURCE_HELP = (
    "A vocabulary, a table file, a model folder, hf:ORG/NAME, a URL, sample:NAME, random:4x5, "
    "pasted weights, or - for standard input."
)
SourceArgument = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)]


def _parse_seed(text: str) -> int:
    if text != "random":
        return parse_whole(text, 0, 2**64 - 1)
    seed = int.from_bytes(os.urandom(4), "little")
    note(f"using --seed {seed}")
    return seed


def _parse_padding(text: str) -> int | str:
    return "none" if text.lower() == "none" else parse_whole(text, -(2**62), 2**62)


Seed = Annotated[
    int | None,
    typer.Option(
        "--seed",
        metavar="N|random",
        parser=_parse_seed,
        help=f"The random seed.  [default: {DEFAULT_SEED}]",
    ),
]


@frozen
class SourceFlags:
    SECTION = "Source"

    dim: Annotated[
        int | None,
        whole_number("--dim", f"The width of a new, random table.  [default: {DEFAULT_DIM}]"),
    ] = None
    seed: Seed = None
    init: Annotated[
        InitName | None,
        value(
            "--init",
            "NAME",
            "How the random starting values are chosen: normal (the default), uniform, xavier or "
            "transformer.",
        ),
    ] = None
    padding_idx: Annotated[
        Any,
        typer.Option(
            "--padding-idx",
            metavar="N|none",
            parser=_parse_padding,
            help="The padding row. By default, the source's own or a <pad> or [PAD] token.",
        ),
    ] = None
    dtype: Annotated[
        CastName | None, value("--dtype", "TYPE", "Cast to float64, float32, float16 or bfloat16.")
    ] = None
    tensor: Annotated[
        str | None,
        value(
            "--tensor",
            "NAME",
            "Which table of a model: a tensor's name, or a role such as head or position.",
            offer=completions.tensor_names,
        ),
    ] = None
    vocab: Annotated[
        str | None, value("--vocab", "FILE", "The tokens of a stored table, one for each row.")
    ] = None
    tokenizer: Annotated[
        str | None, value("--tokenizer", "SOURCE", "The tokenizer that --text uses.")
    ] = None
    metadata: Annotated[
        str | None,
        value("--metadata", "FILE", "Columns that describe the rows: CSV, TSV or Parquet."),
    ] = None
    metadata_key: Annotated[
        str | None,
        value(
            "--metadata-key",
            "COLUMN",
            "The column of --metadata that holds tokens or IDs. none matches rows by order.",
        ),
    ] = None
    source_format: Annotated[
        str | None,
        value(
            "--source-format",
            "NAME",
            "Read the source as this format.",
            offer=completions.format_names,
        ),
    ] = None
    vocab_format: Annotated[
        str | None,
        value(
            "--vocab-format", "NAME", "Read --vocab as this format.", offer=completions.format_names
        ),
    ] = None
    vector_column: Annotated[
        str | None,
        value("--vector-column", "NAME", "The column of vectors, or several: x,y,z or 'emb_*'."),
    ] = None
    token_column: Annotated[
        str | None, value("--token-column", "NAME", "The column of tokens, also in --vocab.")
    ] = None
    id_column: Annotated[
        str | None, value("--id-column", "NAME", "The column of IDs, also in --vocab.")
    ] = None
    encoding: Annotated[
        str | None, value("--encoding", "NAME", "For text that is not UTF-8, such as shift_jis.")
    ] = None
    member: Annotated[
        str | None, value("--member", "NAME", "The file to read inside an archive.")
    ] = None
    base: Annotated[str | None, value("--base", "SOURCE", "The base model of a PEFT adapter.")] = (
        None
    )
    allow_partial: Annotated[
        bool, flag("--allow-partial", "Use the rows of a file that is cut short.")
    ] = False
    spaces_in_tokens: Annotated[
        bool,
        flag(
            "--spaces-in-tokens",
            "Allow tokens that contain spaces and end in a number, such as route 66.",
        ),
    ] = False
    no_cache: Annotated[bool, flag("--no-cache", "Neither read nor write embcli's cache.")] = False
