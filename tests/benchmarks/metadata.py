"""Three rows with `--metadata`, against the same lookup without it."""

import sys
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.benchmarks.data import word
from tests.benchmarks.measure import measure, warm

HEADER = ("Parquet metadata", "With it", "Without it", "Ratio", "Goal")
_EMBCLI = str(Path(sys.executable).with_name("embcli"))
_ROWS, _MOST_TIMES, _MOST_BYTES = 100_000, 5, 250e6
# The words in each row's text. All the rows are in one row group, as pandas writes them.
_CASES = {"Short titles": 4, "400 MB of text": 470}


def _write_metadata(path, rows, words):
    vocabulary, random = [word(row) for row in range(20_000)], np.random.default_rng(0)
    texts = [
        " ".join([vocabulary[at] for at in random.integers(0, 20_000, words).tolist()])
        for _ in range(rows)
    ]
    pq.write_table(pa.table({"text": texts, "year": np.arange(rows) % 30 + 1990}), path)


def rows(data, wanted, rounds):
    count = round(_ROWS * data.scale)
    table = data.folder / f"documents-{count}.npy"
    np.save(table, np.random.default_rng(0).standard_normal((count, 64), np.float32))
    lookup = [_EMBCLI, "lookup", table, 0, count // 2, count - 1]
    for name in filter(wanted, _CASES):
        path = data.folder / f"documents-{count}-{_CASES[name]}.parquet"
        if not path.exists():
            _write_metadata(path, count, _CASES[name])
        warm([table, path])
        runs = [
            (measure([*lookup, "--metadata", path]), measure(lookup)) for _ in range(3 * rounds)
        ]
        ours, plain = (median(run.seconds for run in each) for each in zip(*runs, strict=True))
        peak = max(run.peak_bytes for run, _ in runs)
        is_met = ours <= _MOST_TIMES * plain and peak <= _MOST_BYTES
        goal = f"{_MOST_TIMES}x, 250 MB" + ("" if is_met else ", missed")
        yield (
            name,
            f"{ours:.2f} s, {peak / 1e6:,.0f} MB",
            f"{plain:.2f} s",
            f"{ours / plain:.1f}x",
            goal,
        )
