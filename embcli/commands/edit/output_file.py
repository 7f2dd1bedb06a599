"""A file of the new model, known in size before any of it is read or written."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from embcli.storage.blob import Blob

Action = Literal["changed", "new", "copied"]

CHUNK_BYTES = 1 << 20


class PlannedFile(NamedTuple):
    name: str
    action: Action
    size: int
    chunks: Iterable[Any]  # buffers, each valid until the next is taken

    @classmethod
    def of_bytes(cls, name: str, data: bytes, action: Action = "changed") -> "PlannedFile":
        return cls(name, action, len(data), [data])

    @classmethod
    def of_json(cls, name: str, value: Any, action: Action = "changed") -> "PlannedFile":
        text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
        return cls.of_bytes(name, text.encode(errors="backslashreplace"), action)

    @classmethod
    def copy_of(cls, name: str, file: Blob) -> "PlannedFile":
        return cls(name, "copied", file.size, chunks_of(file))


def chunks_of(stored: Blob) -> Iterator[memoryview]:
    """The bytes through one buffer, which is small enough to stay in the processor's cache."""
    stored = stored.for_scanning()
    buffer = memoryview(bytearray(min(stored.size, CHUNK_BYTES)))
    for offset in range(0, stored.size, CHUNK_BYTES):
        chunk = buffer[: stored.size - offset]
        stored.read_into(chunk, offset)
        yield chunk
