"""What a Table is like to hold: its size, its files, and its trip to another process."""

import multiprocessing
import os
import pickle
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest
import torch

import embcli
from embcli.commands.shared.items.written import ItemOptions
from embcli.commands.shared.keywords import ItemKeywords, SourceKeywords
from embcli.core.notices import Listener, listening
from embcli.core.options import OpenOptions
from tests.support import TINY, run, same_bits, save_table

VALUES = np.random.default_rng(0).normal(size=(5000, 4)).astype(np.float32)


@pytest.fixture
def saved(tmp_path):
    return save_table(tmp_path / "t.safetensors", VALUES, [f"w{row}" for row in range(5000)], 1)


def test_len_and_in():
    table = embcli.open_table(TINY)
    assert len(table) == 4
    assert all(item in table for item in ("cat", 0, 3, np.int8(2), torch.tensor(1)))
    assert not any(item in table for item in ("dog", 4, -1, True, 1.0, None))


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs Linux's list of open files")
def test_closing_frees_the_file(saved):
    def is_open():
        return str(saved) in [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]

    with embcli.open_table(saved) as table:
        assert is_open()
    assert not is_open()
    with pytest.raises(embcli.EmbcliError, match="has been closed"):
        table.lookup(0)
    with embcli.open_source(saved) as source:
        source.table().close()
        assert same_bits(source.table().lookup(7), VALUES[7])
    assert not is_open()


@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (), (3, 9000), (2, 2, 2)])
@pytest.mark.parametrize("make", [np.asarray, torch.as_tensor])
def test_an_array_of_ids_gives_what_numpy_does(saved, shape, make):
    ids = np.random.default_rng(1).integers(10, 5000, shape)
    vectors = embcli.open_table(saved).lookup(make(ids))
    assert vectors.shape == (*shape, 4)
    assert same_bits(vectors, VALUES[ids])


def test_a_bad_id_in_an_array_is_named(saved):
    for bad in (-1, 5000):
        with pytest.raises(embcli.EmbcliError, match=f"ID {bad} at position 1"):
            embcli.open_table(saved).lookup(np.array([0, bad]))


def test_a_table_in_a_file_goes_to_a_worker_without_its_values(saved, monkeypatch):
    monkeypatch.chdir(saved.parent)
    table = embcli.open_table(saved.name, dtype="float16")
    monkeypatch.undo()
    assert len(pickle.dumps(table)) < 2000
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert same_bits(pool.submit(methodcaller("lookup", "w9"), table).result(), table.lookup(9))
        with pytest.raises(embcli.EmbcliError, match="dim= can have no effect"):
            pool.submit(embcli.open_table, saved, dim=2).result()


def test_a_pickled_table_notices_that_its_file_has_changed(saved):
    sent = pickle.dumps(embcli.open_table(saved))
    time.sleep(0.02)
    save_table(saved, VALUES + 1)
    with pytest.raises(embcli.EmbcliError, match="has changed"):
        pickle.loads(sent)


def test_every_kind_of_table_survives_pickling(saved):
    layer = torch.nn.Embedding(3, 2, 1, dtype=torch.bfloat16)
    for table in (
        embcli.open_table(layer, vocab=["a", "b", "c"]),
        embcli.open_table("random:3", seed=5, vocab={"a": 0, "b": 2}),
        embcli.open_table(TINY, dim=3),
        embcli.open_table(saved).select(np.array([9, 1, 4])),
    ):
        copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(table))))
        assert (copy.dtype, copy.padding_idx) == (table.dtype, table.padding_idx)
        assert list(copy.vocab.tokens) == list(table.vocab.tokens)
        assert same_bits(copy.lookup([0, 1, 2]), table.lookup([0, 1, 2]))


def test_a_guessed_tensor_is_a_warning_in_python_and_a_note_in_the_command(tmp_path):
    path = tmp_path / "model.pt"
    torch.save({"a": torch.ones(9, 2), "b.weight": torch.ones(2, 2), "b.bias": torch.ones(2)}, path)
    with pytest.warns(embcli.EmbcliWarning, match="using 'a' as the token table") as caught:
        embcli.open_table(path)
    assert caught[0].filename == __file__
    assert run("lookup", path, 0).ok().err.startswith("note: ")


def test_python_names_keywords_and_the_command_names_flags():
    with pytest.raises(embcli.EmbcliError, match="padding_idx=9 is out of range") as caught:
        embcli.lookup(TINY, [0], padding_idx=9)
    assert caught.value.options == ("padding_idx",)
    run("lookup", TINY, 0, "--padding-idx", 9).fails("--padding-idx 9 is out of range")
    with pytest.raises(embcli.EmbcliError, match="pool= cannot be 'median'"):
        embcli.lookup(TINY, [0], pool="median")
    with pytest.raises(TypeError, match="Did you mean 'padding_idx'"):
        embcli.lookup(TINY, [0], padding_id=0)


def test_type_checkers_know_every_shared_keyword():
    source, items = (
        {field.name for field in fields(group)} for group in (OpenOptions, ItemOptions)
    )
    assert set(SourceKeywords.__annotations__) == source
    assert set(ItemKeywords.__annotations__) == source | items


def test_two_threads_keep_their_warnings_apart(write, cache_dir, monkeypatch):
    from embcli.storage import cache

    rows = "".join(f"w{row} {'0.125 ' * 99}1\n" for row in range(15_000))
    paths = [write("cut.vec", f"15001 100\n{rows}"), write("clean.vec", f"15000 100\n{rows}")]
    time.sleep(0.05)  # A file that changed this very moment is not cached.
    started, finished = threading.Barrier(2, timeout=60), threading.Barrier(2, timeout=60)
    cached, overlapped = cache.cached, []

    def overlapping(kind, source, depends_on, build):
        def build_together(file):
            overlapped.append(started.wait())
            build(file)
            finished.wait()

        return cached(kind, source, depends_on, build_together)

    class Deaf(Listener):
        def hear(self, notice):
            pass

    def open_quietly(path):
        with listening(Deaf()):
            embcli.open_table(path, allow_partial=True).lookup("w1")

    with monkeypatch.context() as patch:
        patch.setattr(cache, "cached", overlapping)
        threads = [threading.Thread(target=open_quietly, args=[path]) for path in paths]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len(overlapped) >= 2
    with pytest.warns(embcli.EmbcliWarning, match="15,001"):
        embcli.open_table(paths[0], allow_partial=True).lookup("w1")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        embcli.open_table(paths[1], allow_partial=True).lookup("w1")
