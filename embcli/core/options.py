"""How to open a source. Each field is the command-line option of the same name."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from embcli.core.dtypes import CastName
from embcli.core.errors import refuse_unused

InitName = Literal["normal", "uniform", "xavier", "transformer"]

DEFAULT_DIM = 8
DEFAULT_SEED = 0


@dataclass(frozen=True)
class OpenOptions:
    """None and False mean "not given"."""

    dim: int | None = None
    seed: int | None = None
    init: InitName | None = None
    padding_idx: int | Literal["none"] | None = None
    dtype: CastName | None = None
    tensor: str | None = None
    vocab: str | None = None
    tokenizer: str | None = None
    source_format: str | None = None
    vocab_format: str | None = None
    encoding: str | None = None
    member: str | None = None
    allow_partial: bool = False
    spaces_in_tokens: bool = False
    no_cache: bool = False

    def refuse(self, fields: Iterable[str], why: str) -> None:
        """An error if any of these options was given."""
        refuse_unused({flag_of(field): getattr(self, field) for field in fields}, why)


def seed_or_default(seed: int | None) -> int:
    return DEFAULT_SEED if seed is None else seed


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")
