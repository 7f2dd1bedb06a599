"""Ways to run embcli in tests, and fixtures' raw material."""

import contextlib
import io
import json
import os
import re
import struct
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from embcli.cli.app import run as run_command
from embcli.core.contents import Padding
from embcli.core.dtypes import value_type
from embcli.core.matrix import Matrix
from embcli.core.messages import as_flags
from embcli.core.table import Table
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.formats.safetensors import safetensors_file
from embcli.storage.outputs import writing

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT / "samples"
TINY = SAMPLES / "tiny.txt"
EMBCLI = [sys.executable, "-m", "embcli"]


@dataclass
class Result:
    code: int
    stdout: bytes
    err: str

    @property
    def out(self):
        return self.stdout.decode()

    def ok(self):
        assert self.code == 0, self.err
        return self

    def json(self):
        assert self.code in (0, 1), self.err
        return json.loads(self.stdout)

    def tsv(self):
        return [line.split("\t") for line in self.ok().out.split("\n")[:-1]]

    def fails(self, *fragments):
        """Exit 2 with a short message of embcli's own that holds every fragment."""
        assert self.code == 2, (self.code, self.out, self.err)
        assert "Traceback" not in self.err
        assert "internal error" not in self.err, self.err
        for fragment in fragments:
            assert fragment in self.err, self.err
        return self


def _bytes(data):
    return data.encode() if isinstance(data, str) else data


def run(*args, stdin=b""):
    """Run a command in this process, which is fast because torch is imported only once."""

    out, err = (io.TextIOWrapper(io.BytesIO(), encoding="utf-8") for _ in range(2))
    with (
        mock.patch("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(_bytes(stdin))))),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        code = run_command([str(arg) for arg in args])
    out.flush()
    err.flush()
    return Result(code, out.buffer.getvalue(), err.buffer.getvalue().decode())


def spawn(*args, stdin=b"", env=None, **options):
    """Run a command as a real process, with pipes."""
    done = subprocess.run(
        [*EMBCLI, *map(str, args)],
        input=_bytes(stdin),
        capture_output=True,
        env={**os.environ, **(env or {})},
        timeout=600,
        check=False,
        **options,
    )
    return Result(done.returncode, done.stdout, done.stderr.decode())


def shell(script, cwd=ROOT, env=None):
    """Run a bash pipeline in which `embcli` is the installed command."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        cwd=cwd,
        env={**os.environ, "PATH": path, **(env or {})},
        timeout=600,
        check=False,
    )
    return Result(done.returncode, done.stdout, done.stderr.decode())


def on_terminal(*args, columns=80, lines=24, env=None):
    """Run a command on a real pseudo-terminal. `out` holds both of its streams."""
    return run_on_terminal([*EMBCLI, *map(str, args)], columns, lines, env)


def run_on_terminal(command, columns=80, lines=24, env=None, cwd=None):
    pty = pytest.importorskip("pty", reason="this system has no pseudo-terminals")
    import fcntl
    import termios

    leader, follower = pty.openpty()
    fcntl.ioctl(follower, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))
    environment = {**os.environ, "TERM": "xterm-256color", **(env or {})}
    process = subprocess.Popen(
        command, stdin=follower, stdout=follower, stderr=follower, env=environment, cwd=cwd
    )
    os.close(follower)
    screen = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(leader, 1 << 16):
            screen += chunk
    os.close(leader)
    return Result(process.wait(), screen.replace(b"\r\n", b"\n"), "")


def without_colour(text):
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


def imported_by(*args, stdin=b""):
    """The top-level packages that a successful command imports."""
    result = spawn(*args, stdin=stdin, env={"PYTHONPROFILEIMPORTTIME": "1"}).ok()
    return set(re.findall(r"^import time:.*\| +(\w+)", result.err, re.MULTILINE))


def same_bits(actual, expected):
    """Equality that sees the sign of zero, and takes any NaN for any other."""
    expected = np.asarray(expected)
    actual = np.asarray(actual, dtype=expected.dtype)
    signs = (np.signbit(actual) == np.signbit(expected)) | np.isnan(expected)
    return np.array_equal(actual, expected, equal_nan=True) and bool(signs.all())


class ArrayMatrix(Matrix):
    """Values in memory. `dtype` names the type that they were stored in."""

    def __init__(self, values, dtype=None):
        self.shape, self.dtype = values.shape, dtype or values.dtype.name
        self._values = values.astype(value_type(self.dtype), copy=False)

    def rows(self, ids):
        return self._values[ids]


def save_table(path, values, tokens=None, padding_idx=None):
    """Save values and tokens in embcli's own format."""

    values = values if isinstance(values, np.ndarray) else np.array(values, dtype=np.float32)
    table = Table(
        ArrayMatrix(values), Vocab(TokenList(tokens or [])), Padding(padding_idx, "a test")
    )
    with writing(force=True) as outputs:
        safetensors_file.write(table, path, outputs)
    return path


@cache
def _download(name):
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.txt", "*.model", "model.safetensors"]
    try:
        # Of subfolders, only sentence-transformers' numbered ones belong to the model.
        return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["[!0-9]*/*"]))
    except Exception as error:  # noqa: BLE001 - each HTTP client raises its own kinds
        return error


def fetch_model(name):
    folder = _download(name)
    if isinstance(folder, Exception):
        pytest.skip(f"the hub did not serve {name}: {type(folder).__name__}")
    return folder


def peak_memory(*args):
    """The most bytes that a successful command held resident. Linux only."""
    # From a small parent, because a child starts with the peak of the process that forked it.
    measure = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, *EMBCLI, *map(str, args)]
    return 1024 * int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def printed(error):
    """An error as the command line prints it, with its options spelled as flags."""
    return as_flags(f"{error.cause}\n{error.fix}")
