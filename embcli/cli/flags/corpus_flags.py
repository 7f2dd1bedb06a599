"""The options that say how to read a corpus."""

from typing import Annotated

from embcli.cli.flags.declare import value
from embcli.core.frozen import frozen


@frozen
class CorpusFlags:
    SECTION = "Corpus"

    field: Annotated[
        str | None, value("--field", "NAME", "The text's field in JSONL or Parquet. Default: text.")
    ] = None
    data_encoding: Annotated[
        str | None, value("--data-encoding", "NAME", "The encoding of text that is not UTF-8.")
    ] = None
    data_member: Annotated[
        str | None, value("--data-member", "NAME", "The corpus's file inside an archive.")
    ] = None
