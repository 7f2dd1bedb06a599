"""Rows with equal values. Equal rows have equal norms, so only those are read again."""

from collections.abc import Iterator
from hashlib import blake2b
from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.audit import chance
from embcli.analysis.audit.findings import Finding, Groups
from embcli.analysis.audit.survey import TableStatistics
from embcli.analysis.scan import scan
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import SelectedMatrix
from embcli.core.table import Table
from embcli.core.wording import counted

# numpy may split a longer sum, in ways that show in the last bits of a norm.
_ONE_SUM = 8192


def sharing_a_key(keys: NDArray[Any], slack: float = 0.0) -> Ids:
    """The places, ascending, whose key another has too, give or take that share. NaN is no key."""
    ordered = np.sort(keys)
    lower, upper = ordered[:-1], ordered[1:]
    tied = np.flatnonzero(lower >= upper * (1 - slack) if slack else lower == upper)
    repeated = np.union1d(lower[tied], upper[tied])
    if not len(repeated):
        return np.empty(0, np.int64)
    places = np.searchsorted(repeated, keys)
    return np.flatnonzero(repeated[np.minimum(places, len(repeated) - 1, out=places)] == keys)


def digest(data: bytes | memoryview) -> bytes:
    """The bytes of an int64 that tells suspects apart."""
    return blake2b(data, digest_size=8).digest()


def row_findings(table: Table, survey: TableStatistics) -> Iterator[Finding]:
    slack = 1e-11 if table.dim > _ONE_SUM else 0.0
    suspects = sharing_a_key(np.where(survey.zero, np.nan, survey.norms), slack)
    if not len(suspects):
        return
    digests = bytearray()
    for part in scan(SelectedMatrix(table.matrix, suspects), _digests, "comparing"):
        digests += part
    groups = Groups.by_key(suspects, np.frombuffer(digests, np.int64))
    groups = _beyond_luck(groups, table, survey.step)
    if len(groups.sizes):
        rows, sets = counted(len(groups.members), "row"), counted(len(groups.sizes), "group")
        message = f"{rows} have the same values as another, in {sets}"
        yield Finding("duplicate-rows", message, np.sort(groups.members), {"groups": groups})


def _digests(start: int, block: Values) -> bytes:
    unsigned = np.ascontiguousarray(block + 0.0)  # -0.0 becomes 0.0
    return b"".join(digest(row.data) for row in unsigned)


def _beyond_luck(groups: Groups, table: Table, step: float) -> Groups:
    """bfloat16 has few values to choose from: in two columns, equal rows are to be expected."""
    # No value of a normal or uniform draw is likelier than half a step.
    match = table.dim * log(step / 2)
    telling = [
        size
        for size in np.unique(groups.sizes).tolist()
        if chance.is_beyond_luck(table.rows, size, (size - 1) * match)
    ]
    kept = np.isin(groups.sizes, telling)
    return Groups(groups.members[np.repeat(kept, groups.sizes)], groups.sizes[kept])
