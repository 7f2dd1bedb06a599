"""A lookup costs the same in a table of 100 GB as in one of 1 GB, on disk and over HTTP.

The tables are sparse files, so they take no disk and are made anew for each run.
"""

import os
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np

from tests import sparse_tables
from tests.benchmarks.measure import measure
from tests.support import EMBCLI
from tests.web_server import WebServer

HEADER = ("A lookup of the last row", "In 1 GB", "In 100 GB", "Ratio")
# How many shards the smaller and the larger table have.
_SHARDS = {"8 shards": (8, 8), "shards of 1 GB": (1, 100)}


def _lookup(source, row, output):
    """With no cache, so that each run reads all that it needs."""
    command = [*EMBCLI, "lookup", source, row, "--no-cache", "--format", "npy"]
    measured = measure(command, stdout=output)
    if not np.array_equal(np.load(output).ravel(), sparse_tables.LAST_ROW):
        raise SystemExit(f"{source} gave the wrong row")
    return measured


def _compare(folder, shard_counts, web, rounds):
    """A cell for each size, and the ratio of their times. `web` is None for a table on disk."""
    sources, runs, moved = {}, {}, {}
    for gigabytes, shards in zip((1, 100), shard_counts, strict=True):
        inner = folder / str(gigabytes)
        count = sparse_tables.write_distributed(inner, sparse_tables.rows_in(gigabytes), shards)
        top = web and web.put({f"{gigabytes}/{path.name}": path for path in inner.iterdir()})
        sources[gigabytes] = (f"{top}/{gigabytes}/" if web else str(inner), count - 1)
    for _ in range(rounds):
        for gigabytes, (source, row) in sources.items():
            before = web.sent if web else 0
            runs.setdefault(gigabytes, []).append(_lookup(source, row, folder / "row.npy"))
            moved[gigabytes] = f", {(web.sent - before) / 1e3:,.0f} kB moved" if web else ""
    seconds = {size: median(run.seconds for run in runs[size]) for size in runs}
    for size in runs:
        peak = max(run.peak_bytes for run in runs[size])
        yield f"{seconds[size]:.2f} s, {peak / 1e6:.0f} MB{moved[size]}"
    yield f"{seconds[100] / seconds[1]:.2f}x"


def rows(data, wanted, rounds):
    with closing(WebServer()) as server, mock.patch.dict(os.environ, no_proxy="127.0.0.1"):
        for place, web in (("on disk", None), ("over HTTP", server)):
            for layout, shard_counts in _SHARDS.items():
                if wanted(name := f"Distributed checkpoint, {layout}, {place}"):
                    with tempfile.TemporaryDirectory(dir=data.folder) as folder:
                        yield name, *_compare(Path(folder), shard_counts, web, rounds)
