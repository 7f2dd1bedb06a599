"""The arguments and options that several commands take. `core/options.py` has those of a source."""

from os import PathLike
from typing import Annotated

from embcli.analysis.selection import RangesLike
from embcli.commands.shared.items.given import ItemsLike, Written
from embcli.commands.shared.opening import SourceLike
from embcli.core.options import Argument, Option
from embcli.output.fields import FieldsLike

_SOURCE = (
    "A vocabulary, a table file, a model folder, hf:ORG/NAME, a URL, sample:NAME, random:4x5, "
    "pasted weights, or - for standard input."
)
SourceArgument = Annotated[SourceLike, Argument(_SOURCE, "SOURCE")]
OptionalSource = Annotated[
    "SourceLike | None",
    Argument(f"{_SOURCE} Leave it out to make a vocabulary from `text`.", "[SOURCE]"),
]
ItemArguments = Annotated[
    ItemsLike,
    Argument(
        "IDs or tokens, or sentences with `text`. - reads standard input.",
        "[ITEMS]...",
        many=True,
        from_shell=Written.of,
    ),
]

RowRanges = Annotated[RangesLike | None, Option("Only these IDs, such as 0:10,42.", "RANGES")]
Match = Annotated[str | None, Option("Only tokens that match this regular expression.", "REGEX")]
ColumnRanges = Annotated[
    RangesLike | None, Option("Only these columns of each vector, such as 0:4.", "RANGES")
]
Norm = Annotated[
    bool,
    Option(
        "Add the norm (length) of each whole vector.",
        formats=("tsv", "table", "csv", "json", "jsonl", "markdown"),
    ),
]
FieldNames = Annotated[
    FieldsLike | None, Option("Print only these fields, such as id,token.", "NAMES")
]

Code = Annotated[bool, Option("Print a PyTorch program that gives the same numbers.")]
Device = Annotated[str, Option("Where torch runs, such as cpu or cuda.")]
Bidirectional = Annotated[bool, Option("The LSTM also reads from right to left.")]
Force = Annotated[bool, Option("Replace the output file if it exists.")]
OutputName = Annotated[str | PathLike[str], Option("The file to make.", "FILE")]

CorpusField = Annotated[
    str | None,
    Option("The field or column that holds the text, if that is not obvious.", section="Corpus"),
]
DataEncoding = Annotated[
    str | None, Option("The encoding of text that is not UTF-8.", section="Corpus")
]
DataMember = Annotated[str | None, Option("The file to read inside an archive.", section="Corpus")]
