"""`diff` of a huge vocabulary in another order, against the same tables in the same order."""

import json
import sys
from pathlib import Path

import numpy as np

from tests.benchmarks.races import Race

_EMBCLI = str(Path(sys.executable).with_name("embcli"))
_ROWS, _WIDTH, _BLOCK = 10_000_000, 8, 1 << 18
_CHANGED_ROWS = 5


def _tables(data):
    """A table, a copy with a few rows changed, and that copy shuffled, as word2vec binaries."""
    rows = max(100, round(_ROWS * data.scale))
    row_type = np.dtype([("token", "S13"), ("vector", "<f4", _WIDTH)])

    def write(file, is_changed, is_shuffled):
        random = np.random.default_rng(7)
        values = random.standard_normal((rows, _WIDTH), np.float32)
        if is_changed:
            values[:_CHANGED_ROWS] += np.arange(1, _CHANGED_ROWS + 1)[:, None]
        order = random.permutation(rows) if is_shuffled else np.arange(rows)
        file.write(b"%d %d\n" % (rows, _WIDTH))
        for start in range(0, rows, _BLOCK):
            ids = order[start : start + _BLOCK]
            block = np.empty(len(ids), row_type)
            block["token"], block["vector"] = [b"item%08d " % n for n in ids.tolist()], values[ids]
            file.write(block)

    kinds = {"before": (False, False), "after": (True, False), "shuffled": (True, True)}
    return [
        data._kept(f"items-{name}-{rows}.bin", lambda file, kind=kind: write(file, *kind))
        for name, kind in kinds.items()
    ]


def _same_changes(shuffled, ordered):
    ours, theirs = (json.loads(path.read_text()) for path in (shuffled, ordered))
    tops = [[(row["token"], row["distance"]) for row in each["top"]] for each in (ours, theirs)]
    is_shuffled = ours["moved"] > theirs["moved"] == 0
    return is_shuffled and ours["changed"] == _CHANGED_ROWS and tops[0] == tops[1]


def _reordered_diff(data, *options):
    """Within 3 times of the same order."""
    before, after, shuffled = _tables(data)
    ours = ["diff", before, shuffled, "--format", "json", *options]
    peer = [_EMBCLI, "diff", before, after, "--format", "json", *options]
    return Race(ours, "in the same order", peer, _same_changes, 0.34, exit_codes=(1,))


RACES = {
    "diff of 10 million tokens in another order, first": lambda data: _reordered_diff(
        data, "--no-cache"
    ),
    "diff of 10 million tokens in another order, again": _reordered_diff,
}
