"""Find rows of one table that stand at other IDs in a second, perhaps rounded or trained since."""

import numpy as np

from embcli.analysis.neighbors import Search
from embcli.analysis.norms import row_norms
from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids
from embcli.core.matrix import Matrix

_SAMPLED = 64
# Near synonyms are about 0.6 times as far apart as unrelated rows.
_MUCH_NEARER = 0.3


def origins(a: Matrix, b: Matrix, ids_a: Ids, ids_b: Ids) -> Ids:
    """Where each of B's rows came from: a row of A that is much nearer than its partner, or NO_ROW.

    The partner of `ids_b[n]` is `ids_a[n]`. The tables have one width.
    """
    rows = b.rows(ids_b)
    nearest = Search(a, 1, "euclidean").nearest(rows)
    # In a narrow table, some row is near by chance.
    ratio = min(_MUCH_NEARER, (1e-4 / a.shape[0]) ** (1 / a.shape[1]))
    with np.errstate(all="ignore"):
        own = row_norms(rows.astype(np.float64) - a.rows(ids_a))
    # A short row is near any other short one, whatever its direction.
    reach = ratio * np.minimum(own, 2 * row_norms(rows))
    return np.where(nearest.scores[:, 0] < reach, nearest.ids[:, 0], NO_ROW)


def usual_offset(offsets: Ids, total: int) -> int | None:
    """The offset that most of `total` rows have, if there is one."""
    values, counts = np.unique(offsets, return_counts=True)
    return int(values[counts.argmax()]) if counts.max(initial=0) > max(1, total / 2) else None


def find_shift(a: Matrix, b: Matrix) -> int | None:
    """N if most rows of A stand N IDs later in B, judged by a sample. None if they do not."""
    if a.shape[1] != b.shape[1]:
        return None
    last = min(a.shape[0], b.shape[0]) - 1
    ids = np.unique(np.linspace(0, last, _SAMPLED).astype(np.int64))
    sources = origins(a, b, ids, ids)
    return usual_offset((ids - sources)[sources != NO_ROW], len(ids))
