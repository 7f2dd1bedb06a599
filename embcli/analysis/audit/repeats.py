"""Find equal rows or tokens among millions: first by a cheap key, then by a hash."""

from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embcli.core.dtypes import Ids


def sharing_a_key(keys: NDArray[Any], slack: float = 0.0) -> Ids:
    """The places, ascending, whose key repeats. `slack` is a relative tolerance. NaN is skipped."""
    ordered = np.sort(keys)
    lower, upper = ordered[:-1], ordered[1:]
    tied = np.flatnonzero(lower >= upper * (1 - slack) if slack else lower == upper)
    repeated = np.union1d(lower[tied], upper[tied])
    if not len(repeated):
        return np.empty(0, np.int64)
    places = np.searchsorted(repeated, keys)
    return np.flatnonzero(repeated[np.minimum(places, len(repeated) - 1, out=places)] == keys)


def digest(data: bytes | memoryview) -> bytes:
    """A 64-bit hash."""
    return blake2b(data, digest_size=8).digest()
