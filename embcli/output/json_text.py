"""Rows and reports as JSON that any parser takes: no NaN literal, no lone surrogate."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import orjson

from embcli.core import floats
from embcli.core.escapes import has_raw_bytes, to_bytes, valid_unicode
from embcli.core.messages import as_flags
from embcli.output.records import Records, json_fields, readable_key
from embcli.output.report import Column, Grid, TokenColumn


def dump(value: Any) -> bytes:
    return orjson.dumps(_plain(value))


def row_objects(grid: Grid) -> list[bytes]:
    """One JSON object for each row."""
    rows: list[dict[str, Any]] = [{} for _ in range(len(grid))]
    for name, column in grid.columns.items():
        _add_column(rows, name, column)
    for name, cells in grid.json_fields.items():
        for row, cell in zip(rows, cells, strict=True):
            if cell is not None:
                row[name] = _plain(cell)
    if grid.vectors is not None:
        for row, numbers in zip(
            rows, floats.join_rows(grid.vectors, b",", floats.JSON), strict=True
        ):
            row[grid.vector_key] = orjson.Fragment(b"[" + numbers + b"]")
    return [orjson.dumps(row) for row in rows]


def _add_column(rows: list[dict[str, Any]], name: str, column: Column) -> None:
    if not isinstance(column, TokenColumn):
        whole = isinstance(column, np.ndarray) and column.dtype.kind != "f"
        for row, cell in zip(rows, np.asarray(column).tolist() if whole else column, strict=True):
            row[name] = _plain(cell)
        return
    for row, token, text in zip(rows, column.stored, column.readable(), strict=True):
        row[name] = token and valid_unicode(token)
        if text != token:
            row[readable_key(name)] = text and valid_unicode(text)
        if token and has_raw_bytes(token):
            row[f"{name}_hex"] = to_bytes(token).hex()


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        return valid_unicode(as_flags(value))
    if isinstance(value, float | np.number | np.bool_ | np.ndarray):
        return _numbers(np.asarray(value))
    if isinstance(value, Grid):
        return [orjson.Fragment(row) for row in row_objects(value)]
    if isinstance(value, TokenColumn):
        return [token and valid_unicode(token) for token in value.stored]
    if isinstance(value, Records):
        return _plain(value.grid)
    if hasattr(value, "_asdict"):
        return _plain(value._asdict())
    if is_dataclass(value):
        return _plain(json_fields(value))
    if isinstance(value, Mapping):
        return {_plain(str(key)): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value]


def _numbers(array: np.ndarray[Any, Any]) -> Any:
    if array.dtype.kind != "f":
        # Straight from the array: a list of ten million Python integers would cost 400 MB.
        whole = np.ascontiguousarray(array) if array.ndim else array.item()
        return orjson.Fragment(orjson.dumps(whole, option=orjson.OPT_SERIALIZE_NUMPY))
    if array.ndim > 1:
        return [_numbers(part) for part in array]
    exact = array.astype(np.promote_types(array.dtype, np.float32), copy=False)
    (text,) = floats.join_rows(exact.reshape(1, -1), b",", floats.JSON)
    return orjson.Fragment(b"[" + text + b"]" if array.ndim else text)
