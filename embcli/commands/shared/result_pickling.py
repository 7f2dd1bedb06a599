"""Pickle a result as its values: it keeps no table, and so no way back to its source."""

import io
import pickle
from copy import copy
from dataclasses import fields, replace
from functools import cached_property
from types import FunctionType
from typing import Any

import numpy as np

from embcli.commands.shared.results import Computed, Result
from embcli.core.errors import EmbcliError
from embcli.core.matrix import Matrix
from embcli.core.notices import Silence, listening
from embcli.core.table import Table
from embcli.core.vocab import Vocab
from embcli.output.report import Report, RowStream, View
from embcli.sources.source import Source
from embcli.storage.blob import Blob


def recipe_for(result: Any) -> tuple[Any, tuple[Any, ...]]:
    """What `__reduce__` returns: the fields, and whatever would be computed from the source."""
    kind = type(result)
    state = {each.name: getattr(result, each.name) for each in fields(result)}
    for name, value in state.items():
        if name.startswith("_") and not _is_plain(value):  # Only rendering needs it.
            state[name] = None
    with listening(Silence()):
        state["render"] = _Rendered(result)
        state["_text"], state["_html"] = Result.__str__(result), Result._repr_html_(result)
        names = [name for name in dir(kind) if isinstance(getattr(kind, name), Computed)]
        state["_computed"] = {name: _value_or_error(result, name) for name in names}
        lazy = [name for name in dir(kind) if isinstance(getattr(kind, name), cached_property)]
        state |= {name: getattr(result, name) for name in lazy if not name.startswith("_")}
    _WithoutSources(data := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(state)
    return _restore, (kind, data.getvalue())


def _restore(kind: type[Result], data: bytes) -> Result:
    result = object.__new__(kind)
    vars(result).update(pickle.loads(data))
    return result


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | bytes | int | float | None)


def _value_or_error(result: Result, name: str) -> object:
    try:
        return getattr(result, name)
    except EmbcliError as error:  # such as the `vectors` of sequences of different lengths
        return error


class _Rendered:
    """Stands in for `render`, with the two views that a result's methods ask for."""

    def __init__(self, result: Result) -> None:
        self._json, self._tsv = (_all_read(result.render(View(name))) for name in ("json", "tsv"))
        if isinstance(self._json, RowStream) and isinstance(self._tsv, RowStream):
            grids = list(self._tsv.grids)
            for place, (ours, same) in enumerate(zip(grids, self._json.grids, strict=False)):
                if _are_same_bits(ours.vectors, same.vectors):  # Pickle then stores them once.
                    grids[place] = replace(ours, vectors=same.vectors)
            self._tsv = replace(self._tsv, grids=grids)

    def __call__(self, view: View) -> Report | RowStream:
        shown = self._json if view.format == "json" else self._tsv
        if isinstance(shown, Report):
            return shown
        # A caller who writes to a row must not change the result.
        copies = (replace(grid, vectors=copy(grid.vectors)) for grid in shown.grids)
        return replace(shown, grids=copies)


def _all_read(shown: Report | RowStream) -> Report | RowStream:
    return shown if isinstance(shown, Report) else replace(shown, grids=list(shown.grids))


def _are_same_bits(a: Any, b: Any) -> bool:
    both = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
    return both and (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()


class _WithoutSources(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        has_tokens = isinstance(value, Vocab) and (len(value) or value.tokenizer)
        is_closure = isinstance(value, FunctionType) and "<" in value.__qualname__
        if has_tokens or is_closure or isinstance(value, Table | Source | Matrix | Blob):
            return type(None), ()
        return NotImplemented
