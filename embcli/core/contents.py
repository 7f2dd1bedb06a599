"""What a reader finds in a source, before one table is chosen from it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import field
from functools import cache
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.frozen import frozen
from embcli.core.layer import PLAIN_LAYER, LayerOptions
from embcli.core.matrix import Matrix
from embcli.core.messages import option
from embcli.core.tokens import Tokens
from embcli.core.vocab import Vocab
from embcli.core.wording import listed

if TYPE_CHECKING:
    from embcli.core.metadata import RowMetadata
    from embcli.sources.folders import Folder
    from embcli.storage.blob import Blob

# The name of a list or an array that holds the key of each row, in a file of arrays.
NAME_OF_IDS = r"(?i)keys|(?:(?!position|input|token|label|class|cluster|gpu|device)[a-z]+_)?ids?"


class Padding(NamedTuple):
    """The padding row, or None if there is none, and a noun phrase for where that came from."""

    row: int | None
    origin: str


class RepeatedKey(NamedTuple):
    """A column that would be the key of the rows, if its values did not repeat."""

    values: Tokens
    is_named_as_id: bool


class RowKeys(NamedTuple):
    """What a sheet or a data frame says about the identity of its rows."""

    column: str | None = None  # of its own IDs
    were_moved: bool = False  # whether the rows were put in the order of those IDs
    own_ids: Tokens | None = None  # each row's, where they are not the IDs 0 to n-1
    key_type: type | None = None  # int or str, where those own IDs are the tokens
    possible: tuple[str, ...] = ()  # with no tokens: the columns that could each be the key
    guessed: str | None = None  # the column of the tokens, if neither its name nor the user said so
    repeated: Mapping[str, RepeatedKey] = {}

    def unclear_error(self, file: str) -> EmbcliError:
        return EmbcliError(
            f"{file}: each of the columns {listed(list(map(quoted, self.possible)), 8)} could be "
            "the key of its rows",
            f"Choose one, as in {option('token_column', visible(self.possible[0]))}, or pass "
            f"{option('token_column', 'none')} to go by position.",
        )


class Location(NamedTuple):
    """The bytes of a file that hold a tensor."""

    file: str
    offset: int
    size: int


class Undecoded(NamedTuple):
    """Marks a tensor whose numbers embcli cannot turn into the values that the model uses."""

    scale: str | None  # the name of the tensor of scales
    reason: str


@frozen
class StoredTensor:
    """A tensor of any rank, known from a header. Nothing is read until `open` is called."""

    shape: tuple[int, ...]
    dtype: str
    stored_bytes: int
    open: Callable[[], Matrix] = field(repr=False)  # its shape is matrix_shape(shape)
    # Opens its stored bytes, if they are contiguous, row-major and little-endian.
    open_bytes: Callable[[], Blob] | None = field(default=None, repr=False)
    # The padding row, where the tensor has one of its own, as a live layer does.
    padding: Padding | None = None
    layer: LayerOptions = PLAIN_LAYER  # of the nn.Embedding whose weight it is
    # Its tokens, where the file gives each table a vocabulary of its own.
    read_vocab: Callable[[], Vocab] | None = field(default=None, repr=False)
    undecoded: Undecoded | None = None

    @property
    def location(self) -> Location | None:
        """None for a tensor that is parsed from text, computed, or stored in several pieces."""
        stored = self.open_bytes() if self.open_bytes else None
        return Location(stored.name, stored.position_in_file(), stored.size) if stored else None

    @classmethod
    def of(cls, matrix: Matrix, stored_bytes: int) -> StoredTensor:
        return cls(matrix.shape, matrix.dtype, stored_bytes, lambda: matrix)

    def to_array(self) -> Values:
        return self.open().to_array().reshape(self.shape)


class LazyTensors(Mapping[str, StoredTensor]):
    """A tensor is made when it is asked for, so that only the shards that matter are opened."""

    def __init__(
        self, makers: Mapping[str, Callable[[], StoredTensor]], unlisted: Collection[str] = ()
    ) -> None:
        """The `unlisted` ones are parts of others, and can be had only by name."""
        self._makers, self._listed = makers, [name for name in makers if name not in unlisted]
        self._made = cache(lambda name: makers[name]())

    def __len__(self) -> int:
        return len(self._listed)

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed)

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __getitem__(self, name: str) -> StoredTensor:
        return self._made(name)


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """A tensor seen as a table: 1 x 197 x 768 has 197 rows, and 768 x 3 x 16 x 16 has 768."""
    while len(shape) > 2 and shape[0] == 1:
        shape = shape[1:]
    return (1, prod(shape)) if len(shape) < 2 else (shape[0], prod(shape[1:]))


def _no_vocab(rows: int | None) -> Vocab:
    return Vocab()


@frozen
class Contents:
    """A vocabulary file has no tensors. A file of word vectors has one, named `weight`."""

    format: str
    tensors: Mapping[str, StoredTensor] = field(default_factory=dict)
    # Takes the number of rows in the table, or None for a vocabulary on its own. Some files, such
    # as fairseq's dict.txt, cannot be read correctly without that number.
    read_vocab: Callable[[int | None], Vocab] = _no_vocab
    # The token table, where the format itself says which tensor that is.
    token_tensor: str | None = None
    # The padding row that the file or its configuration declares. The tokenizer's is in `Vocab`.
    padding: Padding | None = None
    # A model's config.json, or the format's equivalent.
    config: Mapping[str, Any] = field(default_factory=dict)
    metadata: Mapping[str, str] = field(default_factory=dict)
    # The vectors of words that have no row, for formats that can make them.
    subwords: Callable[[Sequence[str]], Values] | None = None
    # The model's folder, which holds its other files.
    folder: Folder | None = None
    # Columns that describe each row, such as the other columns of a Parquet file.
    row_metadata: RowMetadata | None = None
    row_keys: RowKeys = RowKeys()
    # For a format that describes its model's layers: the tables in which tokens are looked up.
    looked_up: tuple[str, ...] | None = None
    # For such a format: the output heads that its reader found. No other tensor counts as a head,
    # because these formats store a linear layer transposed, with a column for each output.
    heads: tuple[str, ...] | None = None
    # The files that a set of shards lacks, where a reader goes on without their tensors.
    missing_shards: tuple[str, ...] = ()
