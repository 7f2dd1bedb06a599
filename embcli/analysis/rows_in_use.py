"""The few rows that a batch needs, so that a layer can be run without loading the whole table."""

from typing import NamedTuple

import numpy as np

from embcli.core import dtypes
from embcli.core.batch import NO_ROW, Batch
from embcli.core.dtypes import Ids, Values
from embcli.core.layer import LayerOptions
from embcli.core.matrix import best_for
from embcli.core.table import Table


class RowsInUse(NamedTuple):
    """A small table that gives the batch the same vectors as the whole one."""

    ids: Ids  # the table's ID of each row of `weight`. Further rows are for unknown words.
    weight: Values
    places: Ids  # each item's row in `weight`
    padding_idx: int | None  # in `weight`
    layer: LayerOptions


def rows_in_use(table: Table, batch: Batch) -> RowsInUse:
    stored = batch.ids != NO_ROW
    padding = np.array([] if table.padding_idx is None else [table.padding_idx], np.int64)
    ids = np.union1d(batch.ids[stored], padding)
    places = np.searchsorted(ids, batch.ids).astype(np.int64)

    # Unknown words share one zero vector, unless the table can compose them from subwords.
    subwords = table.contents.subwords
    extra: dict[str | None, int] = {}
    for place in np.flatnonzero(~stored).tolist():
        word = batch.words.get(place) if subwords else None
        places[place] = len(ids) + extra.setdefault(word, len(extra))
    weight = np.zeros((len(ids) + len(extra), table.dim), dtypes.value_type(table.dtype))
    weight[: len(ids)] = best_for(table.stored, len(ids)).rows(ids)
    word_rows = {word: len(ids) + row for word, row in extra.items() if word is not None}
    if subwords and word_rows:
        weight[list(word_rows.values())] = subwords(list(word_rows))
    padding_idx = int(np.searchsorted(ids, padding[0])) if len(padding) else None
    return RowsInUse(ids, weight, places, padding_idx, table.layer)
