"""The shared keywords, for type checkers and editors. Nothing imports this at run time.

`python -m tests.trust.promises` writes it from `OpenOptions` and `ItemOptions`.
"""

from collections.abc import Sequence
from os import PathLike
from typing import Any, Literal, TypedDict


class SourceKeywords(TypedDict, total=False):
    dim: int | None
    seed: int | None
    init: Literal["normal", "uniform", "xavier", "transformer"] | None
    padding_idx: int | Literal["none"] | None
    dtype: Any
    tensor: str | None
    vocab: Any
    tokenizer: Any
    transpose: bool
    first_id: int | None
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
    ids: bool
    tokens: bool
    text: bool | str | Sequence[str]
    no_special: bool
    lowercase: bool
    split: Literal["whitespace", "words", "char"] | None
    missing: Literal["error", "unk", "zero", "skip"] | None
