"""Races of embcli against itself: one way of asking must not be far slower than a similar one."""

import sys
from pathlib import Path

from tests.benchmarks.races import Race

_EMBCLI = str(Path(sys.executable).with_name("embcli"))
_MODEL_ROWS, _MODEL_WIDTH = 50_000, 1024


def _same_bytes(ours, theirs):
    return ours.read_bytes() == theirs.read_bytes()


def _same_ids(table, tsv):
    with table.open() as lines:
        shown = [cells[2] for cells in map(str.split, lines) if cells[:1] and cells[0].isdigit()]
    with tsv.open() as lines:
        return shown == [line.split("\t", 3)[2] for line in lines]


def _readable_lookup(data):
    """Within 4 times of TSV."""
    table, ids = data.table("NPY"), data.ids(200_000)
    peer = [_EMBCLI, "lookup", table, "--no-header"]
    ours = ["lookup", table, "--format", "table"]
    return Race(ours, "the same as TSV", peer, _same_ids, 0.25, False, ids, ids)


def _one_hot_in_bfloat16(data):
    """Within 2 times of float32."""
    rows = max(512, round(_MODEL_ROWS * data.scale))
    both = ["compare-onehot", f"random:{rows}x{_MODEL_WIDTH}", *range(512), "--format", "tsv"]
    ours = [*both, "--dtype", "bfloat16"]
    return Race(ours, "the same in float32", [_EMBCLI, *both], _same_bytes, 0.5)


RACES = {
    "200,000 IDs of NPY as a readable table": _readable_lookup,
    "compare-onehot on 512 IDs in bfloat16": _one_hot_in_bfloat16,
}
