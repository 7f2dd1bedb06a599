"""What makes a lookup instant, counted and not timed: modules imported and bytes read."""

import time

import numpy as np
import pytest

from embcli.storage.blob import Blob, FileBlob
from tests.support import imported_by, run, save_table
from tests.trust import specimens

ROWS, WIDTH = 40_000, 64
HEAVY = {"torch", "transformers", "tokenizers", "huggingface_hub", "pyarrow", "matplotlib", "PIL"}
HEAVY |= {"tabulate", "rich", "tqdm", "pydantic", "scipy", "pandas"}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    specimens.make_all(folder)
    return folder


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    values = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype(np.float32)
    source = save_table(folder / "safetensors", values, [f"w{row}" for row in range(ROWS)])
    for name in ("word2vec-text", "word2vec-binary", "glove-text", "torch"):
        run("convert", source, "--to", name, "-o", folder / name).ok()
    with (folder / "npy").open("wb") as file:
        np.save(file, values)
    time.sleep(0.05)  # A file that changed this very moment is not cached.
    return folder


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, fill = [], FileBlob.fill

    def counting(self, buffer, offset):
        sizes.append(len(buffer))
        fill(self, buffer, offset)

    def of(*arguments):
        sizes.clear()
        run(*arguments).ok()
        return sum(sizes)

    monkeypatch.setattr(FileBlob, "fill", counting)
    monkeypatch.setattr(FileBlob, "gather", Blob.gather)  # So that it too goes through fill.
    return of


@pytest.mark.parametrize(
    "name",
    [
        "saved.safetensors",
        "model",
        "word2vec.vec",
        "word2vec.bin",
        "fasttext.bin",
        "array.npy",
        "quantised.gguf",
        "checkpoint.ckpt",
    ],
)
def test_a_lookup_imports_nothing_heavy(small, name):
    modules = imported_by("lookup", small / name, "cat")
    assert "numpy" in modules
    assert modules & HEAVY <= ({"tqdm"} if name.endswith("gguf") else set())


@pytest.mark.parametrize("name", ["safetensors", "torch", "npy"])
def test_a_first_lookup_reads_a_sliver_of_a_stored_table(large, bytes_read, cache_dir, name):
    item = ROWS - 1 if name == "npy" else f"w{ROWS - 1}"
    assert 4 * WIDTH <= bytes_read("lookup", large / name, item) < 300_000


@pytest.mark.parametrize("name", ["word2vec-text", "word2vec-binary", "glove-text"])
def test_word_vectors_are_walked_once(large, bytes_read, cache_dir, name):
    size, arguments = (large / name).stat().st_size, ("lookup", large / name, f"w{ROWS - 1}")
    assert size <= bytes_read(*arguments) < 1.2 * size
    assert bytes_read(*arguments) < size / 10


def test_many_queries_share_one_pass(large, bytes_read):
    assert bytes_read("neighbors", large / "npy", *range(100)) < 1.2 * 4 * ROWS * WIDTH
