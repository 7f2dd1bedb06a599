"""Vectors made fit for a picture: two principal components, and a matrix of cosines."""

from typing import NamedTuple

import numpy as np

from embcli.analysis.scores import Scores, unit_rows
from embcli.core.dtypes import Ids, Values


class Projection(NamedTuple):
    points: Scores  # x and y of each vector
    explained: Scores  # each axis's share of the variance


def principal_plane(vectors: Values) -> Projection:
    """Of finite vectors. Each axis points to its furthest vector, so that the picture is stable."""
    scale = float(np.abs(vectors).max()) or 1.0
    spread = np.divide(vectors, scale, dtype=np.float64)
    spread -= spread.mean(axis=0)
    # The smaller of the two products has the same eigenvalues, at far less cost than an SVD.
    is_tall = len(spread) > spread.shape[1]
    variances, axes = np.linalg.eigh(spread.T @ spread if is_tall else spread @ spread.T)
    total = float(variances.sum())
    points, explained = np.zeros((len(spread), 2)), np.zeros(2)
    for place, (variance, axis) in enumerate(zip(variances[::-1][:2], axes.T[::-1], strict=False)):
        if variance > 1e-12 * total:
            along = spread @ axis if is_tall else axis * np.sqrt(variance)
            points[:, place] = along * np.sign(along[np.abs(along).argmax()]) * scale
            explained[place] = variance / total
    return Projection(points, explained)


def cosine_matrix(vectors: Values) -> Scores:
    units = unit_rows(vectors)
    return np.asarray(np.clip(units @ units.T, -1, 1))


def evenly_spaced(count: int, most: int) -> Ids:
    """Every n-th place below `count`, with the least n that gives no more than `most`."""
    return np.arange(0, count, max(1, -(-count // most)), dtype=np.int64)
