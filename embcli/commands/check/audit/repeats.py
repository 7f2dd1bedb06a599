"""Find equal rows or tokens among millions: first by a cheap key, then by a hash."""

from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embcli.core.dtypes import Ids

# Keys are compared in chunks, so that millions of them cost one copy and no more.
_CHUNK = 1 << 18


def sharing_a_key(
    keys: NDArray[Any], slack: float = 0.0, among: NDArray[np.bool_] | None = None
) -> Ids:
    """The places, ascending, whose key repeats. `slack` is a relative tolerance. NaN is skipped."""
    repeated = _repeated_keys(keys.copy() if among is None else keys[among], slack)
    found = [np.empty(0, np.int64)]
    for start in range(0, len(keys) if len(repeated) else 0, _CHUNK):
        chunk = keys[start : start + _CHUNK]
        nearest = repeated[np.minimum(np.searchsorted(repeated, chunk), len(repeated) - 1)]
        found.append(start + np.flatnonzero(nearest == chunk))
    places = np.concatenate(found)
    return places if among is None else places[among[places]]


def _repeated_keys(keys: NDArray[Any], slack: float) -> NDArray[Any]:
    """Sorts `keys` in place."""
    keys.sort()
    found = [keys[:0]]
    for start in range(0, len(keys), _CHUNK):
        chunk = keys[start : start + _CHUNK + 1]
        lower, upper = chunk[:-1], chunk[1:]
        tied = lower >= upper * (1 - slack) if slack else lower == upper
        found.append(np.union1d(lower[tied], upper[tied]))
    return np.unique(np.concatenate(found))


def digest(data: bytes | memoryview) -> bytes:
    """A 64-bit hash."""
    return blake2b(data, digest_size=8).digest()
