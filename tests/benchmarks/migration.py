"""`diff` of two exports of a million vectors, which is held to the work that it cannot avoid.

That is the comparison of the rows, and 300 exact queries on each table. The goal is three times the
first plus the second, in under 1 GB.
"""

import json
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.benchmarks.measure import measure, warm
from tests.support import EMBCLI

HEADER = ("New vectors for a million items", "diff", "Rows alone", "300 queries on each", "Ratio")
_ROWS, _WIDTH, _BLOCK, _TOPICS = 1_000_000, 384, 1 << 14, 2000


def _export(data, name, noise, is_shuffled=False, is_turned=False):
    count = max(1000, round(_ROWS * data.scale))

    def write(file):
        random, other = np.random.default_rng(0), np.random.default_rng(1)
        topics = random.standard_normal((_TOPICS, _WIDTH), np.float32)
        turn = np.linalg.qr(other.standard_normal((_WIDTH, _WIDTH)))[0].astype(np.float32)
        vectors = random.standard_normal((count, _WIDTH), np.float32)
        order = other.permutation(count) if is_shuffled else np.arange(count)
        schema = pa.schema({"id": pa.int64(), "embedding": pa.list_(pa.float32(), _WIDTH)})
        with pq.ParquetWriter(file, schema, use_dictionary=False) as writer:
            for ids in np.array_split(order, -(-count // _BLOCK)):
                block = vectors[ids] + topics[ids % _TOPICS]
                block += noise * other.standard_normal(block.shape, np.float32)
                block = block @ turn if is_turned else block
                column = pa.FixedSizeListArray.from_arrays(block.ravel(), _WIDTH)
                writer.write_table(pa.table([1000 + 7 * ids, column], schema=schema))

    return data._kept(f"export-{name}-{count}.parquet", write), count


def _timed(arguments, rounds, **streams):
    command = [*EMBCLI, *arguments]
    warm(command)
    runs = [measure(command, exit_codes=(0, 1), **streams) for _ in range(1 + rounds)]
    return median(run.seconds for run in runs[1:]), max(run.peak_bytes for run in runs)


def rows(data, wanted, rounds):
    cases = {
        "in one space": {},
        "in one space and another order": {"is_shuffled": True},
        "in two spaces": {"is_turned": True},
    }
    output, queries = data.folder / "ours.out", data.folder / "queries.txt"
    for name in filter(wanted, cases):
        old, count = _export(data, "old", 0)
        new, _ = _export(data, name.replace(" ", "-"), 0.3, **cases[name])
        seconds, peak = _timed(["diff", old, new, "--format", "json"], rounds, stdout=output)
        if not 0.2 < json.loads(output.read_text())["neighbor_overlap"] < 1:
            raise SystemExit(f"{name}: the overlap is wrong; see {output}")
        # With this tolerance every value is still compared, but no row counts as changed.
        rows_alone, _ = _timed(["diff", old, new, "--atol", 1e9], rounds)
        queries.write_text("".join(f"{row * count // 300}\n" for row in range(300)))
        searches = sum(
            _timed(["neighbors", table, "--ids"], rounds, stdin=queries)[0] for table in (old, new)
        )
        ratio = seconds / (3 * rows_alone + searches)
        cells = f"{seconds:.1f} s, {peak / 1e6:,.0f} MB", f"{rows_alone:.1f} s", f"{searches:.1f} s"
        yield name, *cells, f"{ratio:.2f} of the goal"
