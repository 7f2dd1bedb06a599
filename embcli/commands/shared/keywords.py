"""The shared keywords, for type checkers and editors. Nothing imports this at run time."""

from os import PathLike
from typing import Any, Literal, TypedDict

from embcli.core.dtypes import CastName
from embcli.core.options import InitName
from embcli.core.resolve import Missing
from embcli.core.segment import SplitName


class SourceKeywords(TypedDict, total=False):
    """The fields of `OpenOptions`."""

    dim: int | None
    seed: int | None
    init: InitName | None
    padding_idx: int | Literal["none"] | None
    dtype: CastName | Any  # or a type of torch's or numpy's
    tensor: str | None
    vocab: Any
    tokenizer: Any
    metadata: Any
    metadata_key: str | None
    source_format: str | None
    vocab_format: str | None
    vector_column: str | None
    token_column: str | None
    id_column: str | None
    encoding: str | None
    member: str | None
    base: str | PathLike[str] | None
    allow_partial: bool
    spaces_in_tokens: bool
    no_cache: bool


class ItemKeywords(SourceKeywords, total=False):
    """The fields of `ItemOptions` too."""

    ids: bool
    tokens: bool
    text: bool | str | list[str]
    no_special: bool
    lowercase: bool
    split: SplitName | None
    missing: Missing | None
