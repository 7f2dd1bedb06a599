"""What embcli adds to work that it cannot avoid: importing its libraries, and indexing an array."""

import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

import embcli
from tests.benchmarks.measure import measure, warm

HEADER = ("Work", "embcli", "Compared with", "Its time", "Ratio", "Goal")
_EMBCLI = str(Path(sys.executable).with_name("embcli"))


def _start_up(data, rounds):
    lookup = [_EMBCLI, "lookup", data.table("LLM"), 0]
    # embcli sets this itself, and it makes numpy's import faster.
    code = "import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'; import typer, numpy"
    bare = [sys.executable, "-c", code]
    # Each run is short, so it takes many to see a difference of a few milliseconds.
    runs = [(measure(lookup).seconds, measure(bare).seconds) for _ in range(10 * rounds)]
    return runs, "importing typer and numpy", 1.15


def _million_ids(data, rounds):
    path = data.table("NPY")
    ids = np.random.default_rng(0).integers(0, data.rows("NPY"), round(1e6 * data.scale))
    warm([path])
    ways = (lambda: embcli.open_table(path).lookup(ids), lambda: np.load(path)[ids])
    if not np.array_equal(*(way() for way in ways)):
        raise SystemExit("Table.lookup and numpy give different rows")
    return [tuple(map(_seconds, ways)) for _ in range(rounds)], "`numpy.load(path)[ids]`", 2


def _seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


_WORK = {
    "A lookup, from start to end": _start_up,
    "`Table.lookup` of a million IDs of NPY": _million_ids,
}


def rows(data, wanted, rounds):
    for name in filter(wanted, _WORK):
        runs, other, goal = _WORK[name](data, rounds)
        ours, theirs = (median(times) for times in zip(*runs, strict=True))
        verdict = f"{goal}x" + ("" if ours <= goal * theirs else ", missed")
        yield name, f"{ours:.3f} s", other, f"{theirs:.3f} s", f"{ours / theirs:.2f}x", verdict
