"""Searches: near-duplicate pairs against faiss, and hard inputs against easy ones.

Where the peer is embcli itself on an easy input, a goal of 0.5x means "at most twice as slow".
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

from tests.benchmarks.races import Race

_EMBCLI = [Path(sys.executable).with_name("embcli")]
_FAISS_RANGE = """
import sys, faiss, numpy
table = numpy.load(sys.argv[1]); faiss.normalize_L2(table)
index = faiss.IndexFlatIP(table.shape[1]); index.add(table)
ends, _, others = index.range_search(table, 0.97)
rows = numpy.repeat(numpy.arange(len(table)), numpy.diff(ends).astype(int))
numpy.savetxt(sys.stdout.buffer, numpy.column_stack([rows, others])[rows < others], "%d")
"""


def _with_long_rows(rows):
    rows[::1000] *= 30
    return rows


def _with_near_copies(rows):
    """A quarter of the rows, of which one in a hundred is nearly the same as another."""
    rows, random = rows[: len(rows) // 4], np.random.default_rng(7)
    copies, originals = random.permutation(len(rows))[: len(rows) // 100 * 2].reshape(2, -1)
    rows[copies] = rows[originals] + 0.03 * random.standard_normal(rows[copies].shape)
    return rows


_VARIANTS = {
    "long-rows": _with_long_rows,
    "offset": lambda rows: rows + np.float32(10),
    "tight": lambda rows: np.float32(100) + rows * np.float32(0.01 / 0.3),
    "near-copies": _with_near_copies,
}


def _variant(data, name):
    def write(file):
        np.save(file, _VARIANTS[name](np.load(data.table("NPY"))))

    return data._kept(f"npy-{name}-{data.rows('NPY')}.npy", write)


def _is_exact(table, metric, ours, theirs):
    """The first query's neighbours, against a plain float64 search."""
    lines = [line.split("\t") for line in ours.read_text().splitlines()[:10]]
    rows, query = np.load(table).astype(np.float64), int(lines[0][0])
    if metric == "cosine":
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows -= rows[query].copy()
    nearest = np.argsort(np.einsum("ij,ij->i", rows, rows))[1:11]
    return [int(line[2]) for line in lines] == nearest.tolist()


def _hard_table(variant, metric, queries, data):
    table, ids = _variant(data, variant), data.ids(queries)
    options = ["--metric", metric, *([1] if queries == 1 else [])]
    peer = [*_EMBCLI, "neighbors", data.table("NPY"), *options]
    agree = partial(_is_exact, table, metric)
    return Race(["neighbors", table, *options], "a plain table", peer, agree, 0.5, False, ids, ids)


def _same_pairs(ours, theirs):
    found, expected = (
        sorted(line.split()[:2] for line in path.read_text().splitlines())
        for path in (ours, theirs)
    )
    return bool(found) and found == expected


def _duplicates(data):
    table = _variant(data, "near-copies")
    ours = ["similarity", table, "--all", "--min-score", 0.97]
    peer = [sys.executable, "-c", _FAISS_RANGE, table]
    return Race(ours, "a faiss flat range search", peer, _same_pairs, 1)


def _many_labels(data):
    def plot(neighbors):
        picture = data.folder / f"neighbors-{neighbors}.png"
        drawn = ["--neighbors", neighbors, "-o", str(picture), "--force", "--format", "tsv"]
        return ["plot", data.table("NPY"), 1, *drawn]

    def all_were_drawn(ours, theirs):
        return "shown\t1001" in ours.read_text() and "shown\t101" in theirs.read_text()

    return Race(plot(1000), "`--neighbors 100`", [*_EMBCLI, *plot(100)], all_were_drawn, 0.5)


_HARD_TABLES = {
    "Euclidean, a few rows 30 times longer": ("long-rows", "euclidean"),
    "Euclidean, all values 10 higher": ("offset", "euclidean"),
    "Cosine, values of 100 ± 0.01": ("tight", "cosine"),
}

RACES = {
    "Near-duplicate pairs in a quarter of NPY": _duplicates,
    **{
        f"{name}, {label}": partial(_hard_table, *table, queries)
        for name, table in _HARD_TABLES.items()
        for label, queries in (("one query", 1), ("1,000 queries", 1000))
    },
    "`plot --neighbors 1000`": _many_labels,
}
