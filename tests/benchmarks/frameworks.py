"""A lookup in 1 GB of ONNX, Keras and spaCy, on disk and over HTTP. The files are sparse."""

import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np

from embcli.formats.protobuf import _varint, field
from tests.benchmarks.measure import measure
from tests.formats.frameworks import files
from tests.sparse_tables import LAST_ROW, WIDTH, rows_in
from tests.support import EMBCLI
from tests.web_server import WebServer

HEADER = ("A lookup of the last row, with no cache", "On disk", "Over HTTP")
ROWS = rows_in(1)


def _sized(number, size):
    return _varint(number << 3 | 2) + _varint(size)


def _write_onnx(folder, layers):
    """The table, then `layers` matrices of 4 MB. The onnx package would need them in memory."""
    graph = files.onnx_model([("Gather", "table input_ids", "y")], {}).graph.SerializeToString()
    count, tensors = ROWS - layers * WIDTH, []
    for name, rows in [("table", count), *((f"layer{n}", WIDTH) for n in range(layers))]:
        size = rows * LAST_ROW.nbytes
        header = field(1, rows) + field(1, WIDTH) + field(2, 1) + field(8, name.encode())
        header += _sized(9, size)
        tensors.append((_sized(5, len(header) + size) + header, size))
    with (folder / "model.onnx").open("wb") as file:
        total = len(graph) + sum(len(header) + size for header, size in tensors)
        file.write(field(1, 10) + _sized(7, total) + graph)
        for header, size in tensors:
            file.write(header)
            file.seek(size - LAST_ROW.nbytes, 1)
            file.write(LAST_ROW.tobytes())
    return "model.onnx", count - 1


def _write_keras(folder):
    import h5py

    shutil.copy(files.KERAS_FILES / "3-ids.weights.h5", folder / "m.weights.h5")
    with h5py.File(folder / "m.weights.h5", "r+") as root:
        del root[name := "layers/embedding/vars/0"]
        root.create_dataset(name, (ROWS, WIDTH), "f4", fill_time="never")[-1] = LAST_ROW
    return "m.weights.h5", ROWS - 1


def _write_spacy(folder):
    files.spacy_vocab(np.zeros((ROWS, 1), "f"), [f"w{row}" for row in range(ROWS)]).to_disk(folder)
    np.lib.format.open_memmap(folder / "vectors", "w+", "f", (ROWS, WIDTH))[-1] = LAST_ROW
    return "vectors", f"w{ROWS - 1}"


_WRITERS = {
    "ONNX, one table": lambda folder: _write_onnx(folder, 0),
    "ONNX, a table and 150 matrices": lambda folder: _write_onnx(folder, 150),
    "Keras": _write_keras,
    f"spaCy, {ROWS:,} words": _write_spacy,
}


def _timed(source, item, output, rounds):
    command = [*EMBCLI, "lookup", source, item, "--no-cache", "--format", "npy"]
    runs = [measure(command, stdout=output) for _ in range(rounds)]
    if not np.array_equal(np.load(output).ravel(), LAST_ROW):
        raise SystemExit(f"{source} gave the wrong row")
    seconds, peak = median(run.seconds for run in runs), max(run.peak_bytes for run in runs)
    return f"{seconds:.2f} s, {peak / 1e6:.0f} MB"


def rows(data, wanted, rounds):
    for name in filter(wanted, _WRITERS):
        with (
            tempfile.TemporaryDirectory(dir=data.folder) as temporary,
            closing(WebServer()) as web,
            mock.patch.dict(os.environ, no_proxy="127.0.0.1"),
        ):
            folder = Path(temporary)
            file, item = _WRITERS[name](folder)
            top = web.put({path.name: path for path in folder.iterdir()})
            local = _timed(str(folder / file), item, folder / "row.npy", rounds)
            remote = _timed(f"{top}/{file}", item, folder / "row.npy", rounds)
            moved = f"{web.sent / rounds / 1e3:,.0f} kB in {len(web.requests) // rounds} requests"
            yield name, local, f"{remote}, {moved}"
