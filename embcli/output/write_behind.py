"""Write each large chunk while the next one is being made."""

import threading
from collections.abc import Iterable
from typing import IO

# Handing a chunk to another thread costs about as much as writing this many bytes.
_LARGE = 1 << 18


def write_all(file: IO[bytes], chunks: Iterable[bytes]) -> None:
    """Every chunk is flushed at once, so a program that writes a line and waits gets its answer."""
    writer: _Writer | None = None
    try:
        for chunk in chunks:
            if writer is None and len(chunk) >= _LARGE:
                writer = _Writer(file)
            if writer:
                writer.wait()
            if writer and len(chunk) >= _LARGE:
                writer.begin(chunk)
            else:
                _write(file, chunk)
        if writer:
            writer.wait()
    except Exception:
        # The rows before an error still go out whole. Ctrl-C does not wait for a stalled reader.
        if writer:
            writer.wait()
        raise
    finally:
        if writer:
            writer.close()


def _write(file: IO[bytes], chunk: bytes) -> None:
    rest = memoryview(chunk)
    while len(rest):  # An unbuffered stream may take only part.
        rest = rest[file.write(rest) or 0 :]
    file.flush()


class _Writer:
    """A thread that writes one chunk at a time."""

    def __init__(self, file: IO[bytes]) -> None:
        from queue import SimpleQueue

        self._chunks: SimpleQueue[bytes | None] = SimpleQueue()
        self._outcomes: SimpleQueue[Exception | None] = SimpleQueue()
        self._is_busy = False
        threading.Thread(target=self._run, args=[file], daemon=True).start()

    def begin(self, chunk: bytes) -> None:
        self._is_busy = True
        self._chunks.put(chunk)

    def wait(self) -> None:
        """Until the last chunk is written. If that failed, its error is raised here."""
        was_busy, self._is_busy = self._is_busy, False
        if was_busy and (error := self._outcomes.get()):
            raise error

    def close(self) -> None:
        self._chunks.put(None)

    def _run(self, file: IO[bytes]) -> None:
        while (chunk := self._chunks.get()) is not None:
            try:
                _write(file, chunk)
            except Exception as error:  # noqa: BLE001 - raised again in the main thread
                self._outcomes.put(error)
            else:
                self._outcomes.put(None)
