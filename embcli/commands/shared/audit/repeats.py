"""Find equal rows or tokens among millions: first by a cheap key, then by a hash."""

from hashlib import blake2b
from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.scan import scan
from embcli.commands.shared.audit import chance
from embcli.commands.shared.audit.findings import Groups
from embcli.commands.shared.audit.value_stats import ValueStats
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import SelectedMatrix
from embcli.core.table import Table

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


# BLAS may add up two equal rows in different orders, which shows in the last bits of their norms.
_NORM_SLACK = 1e-11


def equal_rows(table: Table, stats: ValueStats) -> Groups:
    suspects = sharing_a_key(stats.norms, _NORM_SLACK, among=~stats.zero)
    if not len(suspects):
        return Groups(suspects, np.empty(0, np.int64))
    digests = bytearray()
    for part in scan(SelectedMatrix(table.matrix, suspects), _digests, "comparing"):
        digests += part
    groups = Groups.by_key(suspects, np.frombuffer(digests, np.int64))
    return _significant_groups(groups, table, stats.step)


def copies_among(added: Ids, groups: Groups) -> Ids:
    """The added tokens whose row equals that of an earlier token."""
    return np.intersect1d(groups.all_but_first(), added)


def _digests(start: int, block: Values) -> bytes:
    unsigned = np.ascontiguousarray(block + 0.0)  # -0.0 becomes 0.0
    return b"".join(digest(row.data) for row in unsigned)


def _significant_groups(groups: Groups, table: Table, step: float) -> Groups:
    """The groups that are unlikely by chance. A narrow bfloat16 table has many equal rows."""
    # No value of a normal or uniform sample has a probability above half the machine epsilon.
    match = table.dim * log(step / 2)
    unlikely_sizes = [
        size
        for size in np.unique(groups.sizes).tolist()
        if chance.is_significant(table.rows, size, (size - 1) * match)
    ]
    return groups.where(np.isin(groups.sizes, unlikely_sizes))
