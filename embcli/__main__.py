"""The process around a command: a quick start and a quick end."""

import gc
import os
import signal
import sys
import warnings
from contextlib import suppress
from typing import NoReturn


def _stop_like_ctrl_c(received: list[int]) -> None:
    """Make SIGTERM and SIGHUP unwind the command, so that it removes its unfinished outputs."""

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once.
        raise KeyboardInterrupt

    for name in ("SIGTERM", "SIGHUP"):
        # Windows has no SIGHUP, and nohup asks that it be ignored.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), interrupt)


def main() -> NoReturn:
    # Whole-table work runs its own threads, and BLAS's would fight them and slow numpy's import.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage, and the collector would walk them again and again.
    gc.set_threshold(200_000, 50, 100)
    # Once glibc has freed one block this large, it reuses smaller ones. Otherwise it can hand each
    # block of a scan back to the system, and the fresh pages then cost more than the arithmetic.
    bytes(16 << 20)
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    received: list[int] = []
    try:
        _stop_like_ctrl_c(received)
        from embcli.cli.app import run

        code = run(sys.argv[1:])
    except KeyboardInterrupt:
        code = 130
    if received:
        signal.raise_signal(received[0])  # The parent sees which signal ended the process.
    for stream in (sys.stderr,) if code == 130 else (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    # Every file is closed by now. Tearing torch down would take a third of a second, and a pipe
    # that has closed would turn the exit code into 120.
    os._exit(code)


if __name__ == "__main__":
    main()
