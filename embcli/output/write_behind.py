"""Write each large chunk while the next one is being made."""

import threading
from collections.abc import Iterable
from typing import IO

# Starting a thread costs about as much as writing this many bytes.
_LARGE = 1 << 18


def write_all(file: IO[bytes], chunks: Iterable[bytes]) -> None:
    """Every chunk is flushed at once, so a program that writes a line and waits gets its answer."""
    behind: threading.Thread | None = None
    failures: list[Exception] = []

    def write(chunk: bytes) -> None:
        try:
            rest = memoryview(chunk)
            while len(rest):  # An unbuffered stream may take only part.
                rest = rest[file.write(rest) or 0 :]
            file.flush()
        except Exception as error:  # noqa: BLE001 - raised again in the main thread
            failures.append(error)

    def catch_up() -> None:
        if behind:
            behind.join()
        if failures:
            raise failures[0]

    try:
        for chunk in chunks:
            catch_up()
            if len(chunk) < _LARGE:
                write(chunk)
                catch_up()
            else:
                behind = threading.Thread(target=write, args=[chunk], daemon=True)
                behind.start()
    except Exception:
        # After an error, finish writing the earlier rows. After Ctrl-C, do not wait for the reader.
        catch_up()
        raise
    catch_up()
