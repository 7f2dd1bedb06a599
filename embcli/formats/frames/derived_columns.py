"""Columns that a Parquet or Arrow file implies and does not store as such.

Spark's vectors become lists, and a struct that holds vectors gives way to its fields. pandas keeps
an evenly spaced index in the schema's metadata, and Hive keeps a partition's value in the path.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.matrix import block_rows
from embcli.formats.columns.names import PANDAS_INDEX, names_vectors
from embcli.formats.frames.arrow_types import (
    are_null,
    as_type,
    column_kind,
    from_numpy,
    is_list,
    plain_type,
    to_numpy,
)
from embcli.formats.frames.frame import Columns, FrameFile, FramePart


class _Derived(NamedTuple):
    kind: Any
    source: str | None  # the stored column that it is made from
    make: Callable[[Any, range], Any]  # from that column's values, and their rows in the file
    is_sparse: bool = False


def with_derived_columns(
    file: FrameFile, has_unnamed_index: bool = False, partition: Mapping[str, str] | None = None
) -> FrameFile:
    """`has_unnamed_index` asks for pandas' index even if it has no name."""
    fields, derived = [], dict[str, _Derived]()
    for field in file.schema:
        inside = dict(_struct_columns(field.name, plain_type(field.type), field.name, file))
        holds_vectors = any(_are_vectors(name, each.kind) for name, each in inside.items())
        if holds_vectors and not any(_are_vectors(each.name, each.type) for each in file.schema):
            derived |= inside
            fields += [pa.field(name, each.kind) for name, each in inside.items()]
        elif field.name in inside:  # Spark's, beside a plain column of vectors
            derived |= inside
            fields.append(pa.field(field.name, inside[field.name].kind))
        else:
            fields.append(field)
    added = _range_index(file, has_unnamed_index)
    for name, value in (partition or {}).items():
        added[name] = _Derived(pa.string(), None, partial(_repeated, value))
    for name in [name for name in added if name not in file.schema.names]:
        derived[name] = added[name]
        fields.append(pa.field(name, added[name].kind))
    if not derived:
        return file
    parts = [_DerivedPart(part, derived, file.schema) for part in file.parts]
    return FrameFile(file.file, pa.schema(fields, file.schema.metadata), parts)


def _are_vectors(name: str, kind: Any) -> bool:
    found = column_kind(plain_type(kind))
    return found == "float list" or (found == "integer list" and names_vectors(name))


def _struct_columns(
    name: str, kind: Any, source: str, file: FrameFile, path: tuple[str, ...] = ()
) -> Iterator[tuple[str, _Derived]]:
    parts = {field.name: field.type for field in kind} if pa.types.is_struct(kind) else {}
    if {"size", "indices", "values"} <= set(parts) and is_list(parts["values"]):
        dense = partial(_dense_vectors, path, f"{file.file.name}, column {quoted(name)}")
        yield name, _Derived(pa.large_list(parts["values"].value_type), source, dense, True)
    elif parts:
        for part, inner in parts.items():
            yield from _struct_columns(f"{name}.{part}", inner, source, file, (*path, part))
    elif path:
        yield name, _Derived(kind, source, lambda structs, rows: _field(structs, path))


def _field(structs: Any, path: Sequence[str]) -> Any:
    for name in path:
        structs = structs.flatten()[structs.type.get_field_index(name)]
    return structs


def _sizes(vectors: Any) -> Any:
    sizes = _field(vectors, ["size"]).cast(pa.int64())
    return np.where(are_null(sizes), 0, to_numpy(sizes))


def _dense_vectors(path: Sequence[str], where: str, structs: Any, rows: range) -> Any:
    """A sparse vector has a size, and `values` at its `indices`. A dense one has only `values`."""
    vectors = _field(structs, path)
    indices, values = _field(vectors, ["indices"]), _field(vectors, ["values"])
    if indices.null_count == len(indices):
        return values
    stored = values.flatten()
    is_sparse, sizes = ~are_null(indices), _sizes(vectors)
    counts = np.where(are_null(values), 0, to_numpy(values.value_lengths()))
    lengths = np.where(is_sparse, sizes, counts)
    limits.WIDTH.check(int(lengths.max()), where)
    row_of = np.repeat(np.arange(len(vectors)), counts)
    places = np.arange(len(stored)) - (np.cumsum(counts) - counts)[row_of]
    is_wrong = is_sparse & ((to_numpy(indices.value_lengths()) != counts) | (sizes < 0))
    if not is_wrong.any():
        places[is_sparse[row_of]] = to_numpy(indices.flatten())
        is_wrong[row_of[(places < 0) | (places >= lengths[row_of]) | are_null(stored)]] = True
    if is_wrong.any():
        raise EmbcliError(
            f"{where}, row {rows[int(is_wrong.argmax())]}: the size, indices and values of this "
            "sparse vector do not fit",
            "Mend or drop that row, and save the file again.",
        )
    edges = np.append(0, np.cumsum(lengths, dtype=np.int64))
    dense = np.zeros(edges[-1], to_numpy(stored).dtype)
    dense[edges[row_of] + places] = to_numpy(stored)
    return pa.LargeListArray.from_arrays(
        from_numpy(edges), from_numpy(dense), mask=values.is_null()
    )


def _range_index(file: FrameFile, has_unnamed: bool) -> dict[str, _Derived]:
    with suppress(ValueError, LookupError, TypeError, OverflowError):  # no such index
        (index,) = json.loads((file.schema.metadata or {})[b"pandas"])["index_columns"]
        ids = range(index["start"], index["stop"], index["step"])
        # pyarrow keeps the metadata when it filters a table, so it may be out of date.
        fits = len(ids) == sum(part.rows for part in file.parts)
        if fits and (index["name"] or (has_unnamed and ids != range(len(ids)))):
            column = _Derived(
                pa.int64(),
                None,
                lambda _, rows: from_numpy(ids.start + ids.step * np.arange(rows.start, rows.stop)),
            )
            return {str(index["name"] or PANDAS_INDEX): column}
    return {}


def _repeated(text: str, _: Any, rows: range) -> Any:
    data = text.encode(errors="replace")
    edges = np.arange(len(rows) + 1, dtype=np.int32) * len(data)
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(data * len(rows))]
    return pa.Array.from_buffers(pa.string(), len(rows), buffers)


class _DerivedPart(FramePart):
    def __init__(self, inner: FramePart, derived: Mapping[str, _Derived], schema: Any) -> None:
        self.file, self.first_row, self.rows = inner.file, inner.first_row, inner.rows
        self._inner, self._derived, self._schema = inner, derived, schema

    def _stored_names(self, names: Sequence[str]) -> list[str]:
        sources = (self._derived[name].source if name in self._derived else name for name in names)
        return [name for name in dict.fromkeys(sources) if name is not None]

    def can_seek(self, names: Sequence[str]) -> bool:
        stored = self._stored_names(names)
        return not stored or self._inner.can_seek(stored)

    def read(self, names: Sequence[str], start: int, stop: int) -> Iterator[Columns]:
        stored = self._stored_names(names)
        row, end = self.first_row + start, self.first_row + stop
        for batch in self._inner.read(stored, start, stop) if stored else [[]]:
            kinds = (plain_type(self._schema.field(name).type) for name in stored)
            columns = dict(zip(stored, map(as_type, batch, kinds), strict=True))
            count = len(batch[0]) if batch else end - row
            step = self._rows_at_once(names, columns) or max(1, count)
            for first in range(0, count, step):
                rows = range(row + first, row + min(first + step, count))
                piece = {name: each[first : first + step] for name, each in columns.items()}
                yield [self._column(name, piece, rows) for name in names]
            row += count

    def _column(self, name: str, stored: Mapping[str, Any], rows: range) -> Any:
        if (derived := self._derived.get(name)) is None:
            return stored[name]
        return derived.make(None if derived.source is None else stored[derived.source], rows)

    def _rows_at_once(self, names: Sequence[str], stored: Mapping[str, Any]) -> int | None:
        """A few bytes of a sparse vector may stand for a million values."""
        for name in names:
            if name in self._derived and self._derived[name].is_sparse and name in stored:
                return 4 * block_rows(int(_sizes(stored[name]).max(initial=1)))
        return None
