"""An embedding table: a matrix with a vocabulary, a padding row and an origin."""

from __future__ import annotations

from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from embcli.core import dtypes
from embcli.core.contents import Contents, Padding
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.frozen import frozen_by_identity
from embcli.core.layer import PLAIN_LAYER, LayerOptions, ShortenedMatrix
from embcli.core.matrix import ClosedMatrix, Matrix, SelectedMatrix, best_for
from embcli.core.messages import option
from embcli.core.resolve import Missing, Resolver, as_item, rows_of_own_ids, valid_id_array
from embcli.core.tokens import SelectedTokens
from embcli.core.vocab import Vocab

if TYPE_CHECKING:
    import torch

    from embcli.core.metadata import RowMetadata
    from embcli.core.options import OpenOptions
    from embcli.sources.source import Source

NO_PADDING = Padding(None, "no declared padding ID, and no <pad> or [PAD] token")
_EXPORT_FORMATS = ("parquet", "arrow", "jsonl", "json-rows", "csv", "tsv")


class Origin(NamedTuple):
    source: str  # as the user named it
    tensor: str | None = None  # None for a fresh table
    role: str = "token"
    reason: str = ""  # why that tensor was chosen
    seed: int | None = None  # of a fresh table


@frozen_by_identity
class Table:
    """Made by `open_table`. Rows are read when asked for, so a table may be larger than memory."""

    matrix: Matrix
    vocab: Vocab = field(default_factory=Vocab)
    padding: Padding = NO_PADDING
    origin: Origin = field(default_factory=lambda: Origin("the table"))
    contents: Contents = field(default_factory=lambda: Contents("memory"))
    source: Source | None = None  # through which its other tables and its files are reached
    # `as_opened` sets these two. A copy made with `replace` or `select` does not keep them.
    opened_with: OpenOptions | None = field(default=None, init=False)
    _owns_source: bool = field(default=False, init=False)
    row_metadata: RowMetadata | None = None
    layer: LayerOptions = PLAIN_LAYER  # set by `with_layer`

    @property
    def stored(self) -> Matrix:
        """The layer's weight. `matrix` has the rows that it returns, which `max_norm` shortens."""
        return self.matrix.stored if isinstance(self.matrix, ShortenedMatrix) else self.matrix

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def rows(self) -> int:
        return self.matrix.shape[0]

    @property
    def dim(self) -> int:
        return self.matrix.shape[1]

    @property
    def dtype(self) -> str:
        """The stored type. Values are handed out exactly, as float32 or float64."""
        return self.matrix.dtype

    @property
    def padding_idx(self) -> int | None:
        return self.padding.row

    @property
    def is_fresh(self) -> bool:
        return self.origin.seed is not None

    @property
    def holds_items(self) -> bool:
        """Whether it looks like an export of documents or items, and not a model's tokens."""
        if self.vocab.tokenizer or self.contents.config or self.padding_idx is not None:
            return False
        is_export = self.contents.format in _EXPORT_FORMATS or self.row_metadata is not None
        is_export = is_export or any(self.contents.row_keys)
        return is_export or (self.contents.format in ("npy", "npz") and not len(self.vocab))

    def __repr__(self) -> str:
        return f"<Table {self.origin.source}: {self.rows} x {self.dim} {self.dtype}>"

    def __len__(self) -> int:
        return self.rows

    def __contains__(self, item: object) -> bool:
        """Whether an ID or a token has a row."""
        if isinstance(item, str):
            found = self.vocab.match([item])[0]
            if not found and not self.contents.subwords:
                found = self.vocab.match_normalised(item)
            return bool(found) and found[0] < self.rows
        item = item.tolist() if hasattr(item, "tolist") else item
        return type(item) is int and (0 <= item < self.rows or bool(rows_of_own_ids(self, [item])))

    def with_layer(self, layer: LayerOptions, stored: Matrix | None = None) -> Table:
        """The table of a layer with these options, and perhaps with another weight."""
        if layer == self.layer and stored is None:
            return self
        stored = stored or self.stored
        matrix = stored if layer.max_norm is None else ShortenedMatrix(stored, layer)
        return replace(self, matrix=matrix, layer=layer)

    def as_opened(self, options: OpenOptions, owns_source: bool = False) -> Table:
        """Record that its source gives exactly this table when it is opened with these options."""
        object.__setattr__(self, "opened_with", options)
        object.__setattr__(self, "_owns_source", owns_source)
        return self

    def close(self) -> None:
        """Close its files, unless it came from `Source.table`: then its source does that."""
        object.__setattr__(self, "matrix", ClosedMatrix(self.matrix, self.origin.source))
        if self.source and self._owns_source:
            self.source.close()

    def __enter__(self) -> Table:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.source.pickled(self) if self.source else super().__reduce__()

    def lookup(
        self, items: Any, *, missing: Missing = "error", ids: bool = False, tokens: bool = False
    ) -> Values:
        """The row of each ID (an int) or token (a str), in a numpy array.

        As with `nn.Embedding`, the result has the shape of `items`, with the width added. Where
        a file has IDs of its own, `ids` says that numbers are positions, and `tokens` that they
        are tokens.
        """
        are_positions = not tokens and (ids or self.contents.row_keys.own_ids is None)
        array = valid_id_array(items, self.rows) if are_positions else None
        if array is not None and (missing != "skip" or array.ndim == 1):
            Resolver(self, missing)  # only to validate `missing`
            vectors = best_for(self.matrix, array.size).rows(array.reshape(-1))
            return vectors.reshape(*array.shape, self.dim)
        nested = np.array(items.tolist() if hasattr(items, "tolist") else items, dtype=object)
        flat = [str(item) if tokens else item for item in map(as_item, nested.flat)]
        if not ids and (moved := rows_of_own_ids(self, flat)):
            flat = [moved.get(item, item) for item in flat]
        if missing == "skip" and nested.ndim != 1:
            raise EmbcliError(
                f"{option('missing', 'skip')} needs a flat list",
                f"Use {option('missing', 'zero')} to keep the shape.",
            )
        resolver = Resolver(self, missing)
        vectors = resolver.resolve([flat]).vectors(self)
        resolver.report()
        return vectors if missing == "skip" else vectors.reshape(*nested.shape, self.dim)

    def to_torch(self, *, freeze: bool = False, device: str = "cpu") -> torch.nn.Embedding:
        """The whole table as an `nn.Embedding`, with its padding ID and its other options."""
        import torch

        dtype = getattr(torch, dtypes.computing_dtype(self.dtype))
        weight = torch.empty(self.shape, dtype=dtype, device=device)
        for start, block in self.stored.blocks("loading"):
            weight[start : start + len(block)] = torch.from_numpy(block)
        options = self.layer.keywords()
        layer = torch.nn.Embedding(*self.shape, self.padding_idx, _weight=weight, **options)
        return layer.requires_grad_(not freeze)

    def select(self, ids: Ids) -> Table:
        """A table of those rows, numbered again from 0. No tokenizer fits it any longer."""
        if np.array_equal(ids, np.arange(self.rows)):
            return self

        def renumbered(old: int | None) -> int | None:
            places = np.flatnonzero(ids == old)
            return int(places[0]) if len(places) else None

        def kept(old: frozenset[int]) -> frozenset[int]:
            return frozenset(np.flatnonzero(np.isin(ids, list(old))).tolist())

        vocab = self.vocab
        if len(vocab):
            vocab = Vocab(
                SelectedTokens(vocab.tokens, ids),
                vocab.origin,
                special_ids=kept(vocab.special_ids),
                literal_ids=kept(vocab.literal_ids),
                end_id=renumbered(vocab.end_id),
                declared_unknown_id=renumbered(vocab.declared_unknown_id),
                declared_spelling=vocab.spelling,
            )
        padding = Padding(renumbered(self.padding_idx), self.padding.origin)
        table = self.with_layer(self.layer, SelectedMatrix(self.stored, ids))
        metadata = self.row_metadata and self.row_metadata.select(ids)
        return replace(table, vocab=vocab, padding=padding, row_metadata=metadata)
