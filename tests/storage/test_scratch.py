import tempfile

import pytest

from embcli.storage import scratch
from tests.support import TINY, run


@pytest.fixture
def no_disk(monkeypatch, write):
    nowhere = str(write("a-file", "x") / "folder")
    monkeypatch.setenv("EMBCLI_CACHE_DIR", nowhere)
    monkeypatch.setattr(tempfile, "tempdir", nowhere)


@pytest.mark.parametrize("most_in_memory", [0, 7, 100])
def test_the_bytes_are_the_same_in_memory_and_on_disk(monkeypatch, most_in_memory):
    def build(file):
        file.writelines([b"abc", b"def"])
        file.seek(4)
        file.write(b"EFGHIJ")
        file.seek(file.tell() - 1)
        file.truncate()
        file.seek(0)
        file.write(b"A")

    monkeypatch.setattr(scratch, "_MOST_IN_MEMORY", most_in_memory)
    assert scratch.scratch("name", build).head(100) == b"AbcdEFGHI"


def test_small_work_needs_no_disk(request):
    expected = run("lookup", TINY, 1).ok().out
    request.getfixturevalue("no_disk")
    assert run("lookup", "-", 1, stdin=TINY.read_bytes()).ok().out == expected


def test_a_temporary_file_that_fails_is_not_blamed_on_the_output(no_disk, tmp_path):
    out = tmp_path / "out.npy"
    run("convert", "random:300000", "-o", out).fails("temporary file", "TMPDIR")
    assert not out.exists()
