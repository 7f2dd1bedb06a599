import os
import subprocess
import time

import numpy as np
import pytest

from embcli.core.notices import Notice, recording, warn
from embcli.storage import cache
from embcli.storage.blob import FileBlob
from tests.support import EMBCLI, TINY, run

DATA = np.random.default_rng(0).bytes(50_000)

pytestmark = [pytest.mark.usefixtures("cache_dir"), pytest.mark.filterwarnings("ignore:.*doubt")]


class Builder:
    def __init__(self, data=DATA):
        self.data, self.calls = data, 0

    def __call__(self, file):
        self.calls += 1
        warn("a doubt", "first-name")
        file.write(self.data)


def whole(blob):
    return blob.read(0, blob.size)


def test_an_entry_is_built_once_and_replays_its_warnings_under_the_new_name():
    build = Builder()
    cache.cached("test", "first-name", "key", build)
    with recording() as notices:
        assert whole(cache.cached("test", "second-name", "key", build)) == DATA
    assert build.calls == 1
    assert notices == [Notice("warning", "a doubt", "second-name")]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data + b"x",
        lambda data: data[:30_000] + bytes([data[30_000] ^ 1]) + data[30_001:],
        lambda data: data[4096:8192] + data[:4096] + data[8192:],
        lambda data: data[:-30] + b"0" + data[-29:],
    ],
)
def test_a_damaged_entry_only_costs_time(damage):
    build = Builder()
    cache.cached("test", "name", "key", build)
    (entry,) = cache.entries()
    entry.path.write_bytes(damage(entry.path.read_bytes()))
    for _ in range(2):
        assert whole(cache.cached("test", "name", "key", build)) == DATA
        assert build.calls == 2


def test_a_cache_that_cannot_be_written_only_costs_time(monkeypatch, write):
    expected = run("lookup", TINY, 1).out
    monkeypatch.setenv("EMBCLI_CACHE_DIR", str(write("a-file", "x") / "cache"))
    result = run("lookup", TINY, 1).ok()
    assert (result.out, result.err) == (expected, "")


def test_a_full_cache_only_costs_time(monkeypatch, cache_dir):
    def no_space(file, description):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(cache, "seal", no_space)
    assert whole(cache.cached("test", "name", "key", Builder())) == DATA
    assert list(cache_dir.iterdir()) == []


def test_the_cap_drops_the_least_recently_used(monkeypatch):
    monkeypatch.setenv("EMBCLI_CACHE_SIZE", "120kB")
    for age, key in enumerate(["a", "b"]):
        cache.cached("test", key, key, Builder())
        os.utime(cache.entry_path("test", key), (age, age))
    cache.cached("test", "a", "a", Builder())
    cache.cached("test", "c", "c", Builder())
    assert {entry.source for entry in cache.entries()} == {"a", "c"}
    assert whole(cache.cached("test", "big", "big", Builder(DATA * 3))) == DATA * 3
    assert {entry.source for entry in cache.entries()} == {"a", "c"}


def test_a_source_rewritten_at_the_same_size_and_time_is_noticed(write):
    for content in (b"old", b"new"):
        path = write("source", content)
        os.utime(path, (1000, 1000))
        time.sleep(0.05)  # A file that changed this very moment is not cached at all.
        file = FileBlob.open(path)
        assert whole(cache.cached_from("test", file, (), Builder(whole(file)), False)) == content
    assert len(cache.entries()) == 2


def test_the_command_lists_and_clears_only_its_own_files(cache_dir):
    run("lookup", TINY, 1, "--no-cache").ok()
    assert run("cache", "--format", "json").json()["entries"] == []
    run("lookup", TINY, 1).ok()
    (entry,) = run("cache", "--format", "json").json()["entries"]
    assert (entry["kind"], entry["source"]) == ("seeded", "4 x 8, seed 0, normal")
    (cache_dir / "notes.txt").write_text("mine")
    assert "Removed 1 entry" in run("cache", "--clear").out
    assert [path.name for path in cache_dir.iterdir()] == ["notes.txt"]


def test_eight_processes_that_fill_one_entry_all_give_the_right_answer(cache_dir, write):
    values = np.random.default_rng(0).normal(size=(20_000, 20)).round(3)
    source = write(
        "v.txt",
        "".join(f"w{row} {' '.join(map(str, vector))}\n" for row, vector in enumerate(values)),
    )
    expected = run("show-table", source, "--no-cache").ok().stdout
    command = [*EMBCLI, "show-table", str(source)]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(8)]
    assert all(process.communicate()[0] == expected for process in processes)
    assert {path.suffix for path in cache_dir.iterdir()} == {".embcli-cache"}
