"""What each stage of a model gave, and what can be read from that."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.norms import row_norms
from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids, Values
from embcli.core.wording import counted


class EncoderShape(NamedTuple):
    dim: int
    layers: int
    heads: int

    def __str__(self) -> str:
        return f"Transformer, {counted(self.layers, 'layer')}, {counted(self.heads, 'head')}"


class Stage(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    device: str
    values: Values | Ids

    @property
    def by_item(self) -> NDArray[Any]:
        """The values with the batch flattened: one row for each item."""
        return self.values.reshape(-1, self.shape[-1])


class Repeat(NamedTuple):
    """An ID that occurs twice in the batch."""

    id: int
    places: list[tuple[int, int]]  # the sequence and the position of each occurrence
    distance: dict[str, float]  # between their two vectors, after each stage


def find_repeat(stages: Sequence[Stage], is_real: NDArray[np.bool_]) -> Repeat | None:
    """The first ID that one sequence repeats, or else the first that two sequences share."""
    ids, length = stages[0].values.ravel().tolist(), is_real.shape[1]
    places = [place for place in np.flatnonzero(is_real).tolist() if ids[place] != NO_ROW]
    pair = _first_pair({place: (place // length, ids[place]) for place in places})
    pair = pair or _first_pair({place: ids[place] for place in places})
    if pair is None:
        return None
    with np.errstate(invalid="ignore", over="ignore"):
        distances = {
            stage.name: float(row_norms(np.diff(stage.by_item[pair], axis=0))[0])
            for stage in stages[1:]
        }
    return Repeat(int(ids[pair[0]]), [divmod(place, length) for place in pair], distances)


def best_tags(
    scores: Stage, names: Sequence[str], is_real: NDArray[np.bool_]
) -> tuple[list[str | None], list[float | None]]:
    """Each item's highest-scoring tag, and its softmax probability. Both are None at padding."""
    values, real = scores.by_item, is_real.ravel().tolist()
    with np.errstate(invalid="ignore"):
        shares = 1 / np.exp(values - values.max(axis=1, keepdims=True)).sum(axis=1)
    return (
        [names[tag] if real[item] else None for item, tag in enumerate(values.argmax(axis=1))],
        [share if real[item] else None for item, share in enumerate(shares)],
    )


def _first_pair(keys: dict[int, Hashable]) -> list[int] | None:
    """The first two places that have the same key."""
    seen: dict[Hashable, int] = {}
    for place, key in keys.items():
        if seen.setdefault(key, place) != place:
            return [seen[key], place]
    return None
