"""How to open a source. Each field is the keyword, and the option, of the same name."""

from collections.abc import Iterable
from os import PathLike
from typing import Any, Literal

from embcli.core.dtypes import CastName
from embcli.core.errors import reject_unused
from embcli.core.frozen import frozen
from embcli.core.vocab import Vocab

InitName = Literal["normal", "uniform", "xavier", "transformer"]

DEFAULT_DIM = 8
DEFAULT_SEED = 0
# When a vocabulary file is given, these name its columns, and not those of the source.
VOCAB_COLUMN_OPTIONS = ("token_column", "id_column")


@frozen
class OpenOptions:
    """None and False mean "not given"."""

    dim: int | None = None
    seed: int | None = None
    init: InitName | None = None
    padding_idx: int | Literal["none"] | None = None
    dtype: CastName | None = None
    tensor: str | None = None
    vocab: str | Vocab | None = None
    tokenizer: str | Vocab | None = None
    metadata: Any = None  # a file's name, a data frame, or a dict of lists
    metadata_key: str | None = None
    source_format: str | None = None
    vocab_format: str | None = None
    vector_column: str | None = None
    token_column: str | None = None
    id_column: str | None = None
    encoding: str | None = None
    member: str | None = None
    base: str | PathLike[str] | None = None
    allow_partial: bool = False
    spaces_in_tokens: bool = False
    no_cache: bool = False

    def stated(self) -> dict[str, Any]:
        """The options that were given."""
        return {
            name: value
            for name, value in vars(self).items()
            if value is not None and value is not False
        }

    def reject(self, names: Iterable[str], why: str) -> None:
        """Raise an error if any of these options was given."""
        reject_unused({name: getattr(self, name) for name in names}, why)


def seed_or_default(seed: int | None) -> int:
    return DEFAULT_SEED if seed is None else seed
