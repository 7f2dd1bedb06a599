"""The numbers behind the pictures: two principal components, and a matrix of cosines."""

from typing import NamedTuple

import numpy as np

from embcli.analysis.scores import Scores, unit_rows
from embcli.core.dtypes import Ids, Values


class Projection(NamedTuple):
    points: Scores  # x and y of each vector
    explained: Scores  # each axis's share of the variance


def principal_plane(vectors: Values) -> Projection:
    """Project finite vectors onto their first two principal components.

    A component's sign is arbitrary. Each axis points towards its furthest vector, so that the
    picture is the same on every machine.
    """
    # Scaling keeps the squares in range. A power of two does so without rounding the values.
    exponent = int(np.frexp(np.abs(vectors).max())[1])
    spread = np.ldexp(vectors.astype(np.float64), -exponent)
    spread -= spread.mean(axis=0)
    # X'X and XX' have the same nonzero eigenvalues. Using the smaller is far cheaper than an SVD.
    is_tall = len(spread) > spread.shape[1]
    variances, axes = np.linalg.eigh(spread.T @ spread if is_tall else spread @ spread.T)
    total = float(variances.sum())
    points, explained = np.zeros((len(spread), 2)), np.zeros(2)
    for place, (variance, axis) in enumerate(zip(variances[::-1][:2], axes.T[::-1], strict=False)):
        if variance > 1e-12 * total:
            along = spread @ axis if is_tall else axis * np.sqrt(variance)
            points[:, place] = np.ldexp(along * np.sign(along[np.abs(along).argmax()]), exponent)
            explained[place] = variance / total
    return Projection(points, explained)


def cosine_matrix(vectors: Values) -> Scores:
    units = unit_rows(vectors)
    return np.asarray(np.clip(units @ units.T, -1, 1))


def evenly_spaced(count: int, most: int) -> Ids:
    """At most `most` evenly spaced indexes below `count`: every n-th, for the smallest such n."""
    return np.arange(0, count, max(1, -(-count // most)), dtype=np.int64)
