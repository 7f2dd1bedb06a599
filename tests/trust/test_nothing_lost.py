"""An output appears whole or not at all, and an input is never written to."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import embcli
from embcli.storage import partial
from tests.support import SAMPLES, TINY, run, save_table, spawn

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")

OLD = b"the old output"

# The real command, which kills itself once the second of its blocks has gone to the file.
KILLED_MID_WRITE = """
import os, signal, sys
from embcli.__main__ import main
from embcli.core import matrix

blocks = matrix.Matrix.blocks

def fatal_blocks(self, label="reading"):
    for count, block in enumerate(blocks(self, label)):
        if label == "writing" and count == 2:
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))
        yield block

matrix.BLOCK_VALUES = 4096
matrix.Matrix.blocks = fatal_blocks
main()
"""


@pytest.fixture(params=["build", "convert", "train"])
def writer(request, tmp_path):
    """A command line that replaces an old file, and that file."""
    tokens = [*(SAMPLES / "vocab.txt").read_text().split(), *(f"w{row}" for row in range(5000))]
    source = save_table(
        tmp_path / "source.safetensors", np.ones((len(tokens), 8), np.float32), tokens, 0
    )
    data = tmp_path / "tagged.tsv"
    data.write_text("".join(f"the\tDET\nw{row}\tNOUN\n\n" for row in range(10)))
    out = tmp_path / "out" / "table.safetensors"
    out.parent.mkdir()
    out.write_bytes(OLD)
    extra = [data, "--epochs", 1] if request.param == "train" else []
    return [request.param, source, *extra, "-o", out, "--force"], out


def stopped_by(signal_number, arguments):
    command = [sys.executable, "-c", KILLED_MID_WRITE, *map(str, arguments)]
    environment = {**os.environ, "SIGNAL": str(int(signal_number))}
    return subprocess.run(command, env=environment, check=False).returncode


def test_a_kill_leaves_the_old_output_and_the_next_write_clears_up(writer):
    arguments, out = writer
    assert stopped_by(signal.SIGKILL, arguments) == -signal.SIGKILL
    assert out.read_bytes() == OLD
    (leftover,) = set(out.parent.iterdir()) - {out}
    assert leftover.stat().st_size > 0
    run("lookup", leftover, 0).fails("unfinished")
    run(*arguments).ok()
    assert list(out.parent.iterdir()) == [out]
    assert embcli.open_table(out).dim == 8


def test_ctrl_c_leaves_nothing_behind(writer):
    arguments, out = writer
    assert stopped_by(signal.SIGINT, arguments) == 130
    assert (list(out.parent.iterdir()), out.read_bytes()) == ([out], OLD)


@pytest.mark.parametrize("writer", ["convert"], indirect=True)
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_request_to_stop_leaves_nothing_behind(writer, name):
    arguments, out = writer
    number = getattr(signal, name)
    if signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip(f"{name} is ignored here, and so it is in the command")
    assert stopped_by(number, arguments) == -number
    assert (list(out.parent.iterdir()), out.read_bytes()) == ([out], OLD)


def test_a_write_that_finds_no_room_leaves_the_old_output(writer):
    import resource

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    arguments, out = writer
    spawn(*arguments, preexec_fn=little_room).fails("cannot write", "Nothing was replaced")
    assert (list(out.parent.iterdir()), out.read_bytes()) == ([out], OLD)


def test_an_existing_output_needs_force(writer):
    arguments, out = writer
    run(*arguments[:-1]).fails("already exists", "--force")
    assert out.read_bytes() == OLD


@pytest.mark.parametrize("alias", [None, os.symlink, os.link])
def test_the_source_is_refused_as_the_output_under_any_name(writer, alias, tmp_path):
    arguments, _ = writer
    source = out = arguments[1]
    before = source.read_bytes()
    if alias:
        alias(source, out := tmp_path / "alias.safetensors")
    run(*arguments[:-2], out, "--force").fails("is a source")
    assert source.read_bytes() == before


def test_a_vocabulary_is_a_source_too(write, tmp_path):
    vocab, table = write("vocab.txt", "a\nb\n"), save_table(tmp_path / "t.safetensors", [[1], [2]])
    run("show-table", table, "--vocab", vocab, "-o", vocab, "--force").fails("is a source")
    assert vocab.read_text() == "a\nb\n"


def test_the_file_on_standard_input_is_a_source_too(write):
    path = write("ids.txt", "1\n2\n")
    for source, items in ((TINY, []), ("-", ["0"])):
        with path.open("rb") as stdin:
            command = [
                sys.executable,
                "-m",
                "embcli",
                "lookup",
                source,
                *items,
                "-o",
                path,
                "--force",
            ]
            assert subprocess.run(command, stdin=stdin, check=False).returncode == 2
    assert path.read_text() == "1\n2\n"


def test_an_error_halfway_through_a_stream_writes_nothing(tmp_path):
    run("lookup", TINY, "-o", tmp_path / "out.tsv", stdin="1\n" * 50_000 + "9\n").fails(
        "line 50001"
    )
    assert list(tmp_path.iterdir()) == []


def test_a_living_writers_file_is_not_cleared(tmp_path):
    path, file = partial.create_partial(tmp_path / "out.tsv")
    with file:
        run("lookup", TINY, 1, "-o", tmp_path / "out.tsv").ok()
        assert path.exists()


def test_replacing_a_link_keeps_its_target_and_the_permissions(write, tmp_path):
    target = write("target.tsv", OLD)
    target.chmod(0o600)
    (tmp_path / "link.tsv").symlink_to(target)
    run("lookup", TINY, 1, "-o", tmp_path / "link.tsv", "--force").ok()
    assert target.read_bytes() == OLD
    assert (tmp_path / "link.tsv").read_text().startswith("seq")
    assert (tmp_path / "link.tsv").stat().st_mode & 0o777 == 0o600
