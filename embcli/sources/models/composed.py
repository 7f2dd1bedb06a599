"""Tables that a model puts together from several stored tensors, each shown as one tensor."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from embcli.core import dtypes
from embcli.core.contents import Contents, LazyTensors, StoredTensor, matrix_shape
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.matrix import Matrix, SelectedMatrix
from embcli.core.wording import shape_text
from embcli.sources.models import layouts
from embcli.storage.tiles import Tile, TiledMatrix

Tensors = Mapping[str, StoredTensor]


def with_composed_tables(contents: Contents) -> Contents:
    """The whole takes the name of its first part, which stays within reach as `NAME.stored`."""
    stored = contents.tensors
    wholes: dict[str, Callable[[], StoredTensor]] = {}
    parts = set()
    for name in stored:
        for later, first in layouts.CONTINUED_TENSORS.items():
            if name.endswith(later) and (start := name.removesuffix(later) + first) in stored:
                wholes[start] = partial(_stacked, stored, start, name)
                parts.add(name)
    tables = [name for name in stored if name not in layouts.TOKEN_MAPPING_TENSORS]
    if contents.format == "safetensors" and tables in layouts.MAPPED_TABLES and len(stored) > 1:
        wholes[tables[0]] = partial(_mapped, stored, tables[0])
        parts.update(layouts.TOKEN_MAPPING_TENSORS)
    if not wholes:
        return contents
    firsts = {f"{name}.stored": partial(stored.__getitem__, name) for name in wholes}
    makers = {name: wholes.get(name) or partial(stored.__getitem__, name) for name in stored}
    return replace(contents, tensors=LazyTensors(makers | firsts, {*parts, *firsts}))


def _stacked(stored: Tensors, *names: str) -> StoredTensor:
    first, later = (stored[name] for name in names)
    if (
        not first.shape
        or len(first.shape) != len(later.shape)
        or first.shape[1:] != later.shape[1:]
    ):
        raise _misfit(stored, *names)
    shape = (first.shape[0] + later.shape[0], *first.shape[1:])
    is_coded = first.undecoded or first.dtype.startswith(("int", "uint", "float8"))
    dtype = first.dtype if first.dtype == later.dtype or is_coded else "float32"

    def open_matrix() -> Matrix:
        if len(shape) == 1:  # a bias
            columns = [slice(first.shape[0]), slice(first.shape[0], None)]
            rows = [range(1)] * 2
        else:
            columns, rows = (
                [slice(None)] * 2,
                [range(first.shape[0]), range(first.shape[0], shape[0])],
            )
        tiles = list(map(Tile, rows, columns, (first.open, later.open)))
        return TiledMatrix(matrix_shape(shape), dtype, tiles)

    size = first.stored_bytes + later.stored_bytes
    return StoredTensor(shape, dtype, size, open_matrix, undecoded=first.undecoded)


def _mapped(stored: Tensors, name: str) -> StoredTensor:
    """Token n has the row `mapping[n]`, times `weights[n]`. Either may be absent."""
    table = stored[name]
    mapping, weights = (stored.get(each) for each in layouts.TOKEN_MAPPING_TENSORS)
    tokens = (mapping or table).shape[:1]
    for part in layouts.TOKEN_MAPPING_TENSORS:
        if part in stored and (stored[part].shape != tokens or len(table.shape) != 2):
            raise _misfit(stored, name, part)
    # Integer codes are what the model computes with: it scales its output to length 1.
    types = [table.dtype, *([weights.dtype] if weights else [])]
    dtype = np.result_type(*(dtypes.value_type(each) for each in types)).name
    dtype = dtypes.computing_dtype(table.dtype) if len(set(types)) == 1 else dtype

    def open_matrix() -> Matrix:
        matrix = table.open()
        if mapping:
            ids = mapping.to_array()
            if "int" not in mapping.dtype or not ((ids >= 0) & (ids < table.shape[0])).all():
                raise _misfit(stored, name, layouts.TOKEN_MAPPING_TENSORS[0])
            matrix = SelectedMatrix(matrix, ids.astype(np.int64))
        return _Weighted(matrix, weights.to_array() if weights else np.ones(tokens, "f4"), dtype)

    size = sum(each.stored_bytes for each in stored.values())
    return StoredTensor((*tokens, table.shape[1]), dtype, size, open_matrix)


class _Weighted(Matrix):
    def __init__(self, inner: Matrix, weights: Values, dtype: str) -> None:
        self._inner, self._weights = inner, weights
        self.shape, self.dtype = inner.shape, dtype

    def rows(self, ids: Ids) -> Values:
        return self._weighted(self._inner.rows(ids), self._weights[ids])

    def read(self, start: int, stop: int) -> Values:
        return self._weighted(self._inner.read(start, stop), self._weights[start:stop])

    def for_scanning(self) -> Matrix:
        return _Weighted(self._inner.for_scanning(), self._weights, self.dtype)

    def _weighted(self, rows: Values, weights: Values) -> Values:
        with np.errstate(all="ignore"):
            return dtypes.rounded(rows * weights[:, None], self.dtype)


def _misfit(stored: Tensors, *names: str) -> EmbcliError:
    first, second = (f"{quoted(name, 200)} {shape_text(stored[name].shape)}" for name in names)
    return EmbcliError(
        f"{first} and {second} are parts of one table, and do not fit together",
        "They may be from different saves. Save the model again.",
    )
