"""Millions of tokens in three flat arrays, where one can be found without loading the rest.

- `text`: the tokens' bytes, end to end.
- `ends`: int64, where each token ends in `text`. An ID with no token holds `~end`.
- `keys`: int64, sorted. Each is the low 31 bits of a token's CRC-32, above its 32-bit ID.

Saved tables hold these arrays, so the layout is part of that file format.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import IO
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError, damaged
from embcli.core.escapes import from_bytes, to_bytes
from embcli.core.tokens import Tokens
from embcli.storage.blob import Blob, MemoryBlob

_INT64 = np.dtype("<i8")
_HASH_MASK, _ID_MASK = (1 << 31) - 1, (1 << 32) - 1
_SIZES = struct.Struct("<3q")
# After this many single reads, it is faster to load the whole array.
_READS_BEFORE_LOADING = 5000
_PAGE_BYTES = 8192
_READS_TO_FIND_ONE = 20
# A vocabulary of up to this many tokens is cheap to read whole, even over the network.
FEW_TOKENS = 50_000
# Finding a token in a remote file takes about two requests. More finds fetch all the keys.
_FEW_REMOTE_FINDS = 12


class TokenPacker:
    """Collects tokens a chunk at a time, keeping no Python object per token."""

    def __init__(self) -> None:
        self.count = 0
        self._text, self._ends, self._keys = bytearray(), bytearray(), bytearray()

    def add(self, tokens: Sequence[bytes], absent: Sequence[int] = ()) -> None:
        """Append UTF-8 tokens. `absent` lists the places in `tokens` that stand for no token."""
        count = len(tokens)
        ends = np.cumsum(np.fromiter(map(len, tokens), _INT64, count)) + len(self._text)
        hashes = np.fromiter(map(crc32, tokens), _INT64, count) & _HASH_MASK
        keys = hashes << 32 | np.arange(self.count, self.count + count)
        if absent:
            ends[list(absent)] ^= -1
            keys = np.delete(keys, absent)
        self._text += b"".join(tokens)
        self._ends += ends.astype(_INT64).tobytes()
        self._keys += keys.astype(_INT64).tobytes()
        self.count += count

    def add_all(self, tokens: Iterable[str | None]) -> "TokenPacker":
        remaining = iter(tokens)
        while chunk := list(islice(remaining, 1 << 14)):
            absent = [place for place, token in enumerate(chunk) if token is None]
            self.add([to_bytes(token or "") for token in chunk], absent)
        return self

    def arrays(self) -> tuple[bytearray, bytearray, bytearray]:
        """The bytes of `text`, `ends` and `keys`."""
        np.frombuffer(self._keys, _INT64).sort()
        return self._text, self._ends, self._keys

    def write(self, file: IO[bytes]) -> None:
        """Write what `PackedTokens.read` opens."""
        arrays = self.arrays()
        file.write(_SIZES.pack(*map(len, arrays)))
        for array in arrays:
            file.write(array)

    def tokens(self, name: str) -> "PackedTokens":
        return PackedTokens(*(MemoryBlob(bytes(array), name) for array in self.arrays()))


class PackedTokens(Tokens):
    def __init__(self, text: Blob, ends: Blob, keys: Blob) -> None:
        self._text, self._ends, self._keys = text, ends, keys
        self._token_reads = self._key_reads = 0
        self._key_pages: dict[int, bytes] = {}

    @classmethod
    def read(cls, blob: Blob, offset: int = 0) -> "PackedTokens":
        parts, start = [], offset + _SIZES.size
        for size in _SIZES.unpack(blob.read(offset, _SIZES.size)):
            parts.append(blob.part(start, size))
            start += size
        return cls(*parts)

    def __len__(self) -> int:
        return self._ends.size // 8

    def at(self, ids: Sequence[int]) -> list[str | None]:
        count = len(self)
        if isinstance(ids, range) and ids.step == 1 and 0 <= ids.start < min(count, ids.stop):
            return self._run(ids.start, min(ids.stop, count)) + [None] * max(0, ids.stop - count)
        self._token_reads += 2 * len(ids)
        if self._token_reads < _READS_BEFORE_LOADING or not count:
            return [self._run(index, index + 1)[0] if 0 <= index < count else None for index in ids]
        text, ends = self._loaded
        wanted = np.array(ids, dtype=np.int64)
        held = np.clip(wanted, 0, count - 1)
        starts = np.where(held > 0, ends[held - 1], 0)
        return self._cut(text, starts, np.where(wanted == held, ends[held], -1), 0)

    def find(self, tokens: Sequence[str]) -> list[tuple[int, ...]]:
        hashes = [crc32(to_bytes(token)) & _HASH_MASK for token in tokens]
        self._key_reads += _READS_TO_FIND_ONE * len(tokens)
        few = self._key_reads < _READS_BEFORE_LOADING
        candidates = list(map(self._search, hashes)) if few else self._search_all(hashes)
        stored = iter(self.at([index for ids in candidates for index in ids]))
        return [
            tuple([index for index in ids if next(stored) == token]) if ids else ()
            for token, ids in zip(tokens, candidates, strict=True)
        ]

    def same_at(self, other: Tokens, ids: range) -> bool:
        """Equal bytes settle it without making a string of each token."""
        if isinstance(other, PackedTokens) and ids and ids.stop <= min(len(self), len(other)):
            ours, theirs = (each._stored_run(ids.start, ids.stop) for each in (self, other))
            if ours[0] == theirs[0] and np.array_equal(ours[1], theirs[1]):
                return True
        return super().same_at(other, ids)

    def would_download(self, finds: int) -> bool:
        return self._keys.is_remote and len(self) > FEW_TOKENS and finds > _FEW_REMOTE_FINDS

    def read_keys(self) -> Ids:
        """All of `keys`, for work on every token at once."""
        keys = self._keys.array(0, self._keys.size // 8, _INT64)
        ids = keys.view("<u4")[::2]
        if (keys[1:] <= keys[:-1]).any() or (len(ids) and ids.max() >= len(self)):
            raise self._damaged()
        return keys

    def read_text(self, padding: int) -> tuple[NDArray[np.uint8], Ids]:
        """All of `text` plus `padding` zeros, and the offsets at which tokens start and end."""
        text, edges = np.zeros(self._text.size + padding, np.uint8), np.zeros(len(self) + 1, _INT64)
        self._text.read_into(text[: self._text.size].data, 0)
        self._ends.read_into(edges[1:].view(np.uint8).data, 0)
        np.invert(edges, out=edges, where=edges < 0)
        if (edges[1:] < edges[:-1]).any() or edges[-1] > self._text.size:
            raise self._damaged()
        return text, edges

    def _damaged(self) -> EmbcliError:
        return damaged(self._text.name, "its vocabulary makes no sense")

    def _run(self, start: int, stop: int) -> list[str | None]:
        text, edges, low = self._stored_run(start, stop)
        return self._cut(text, edges[:-1], edges[1:], low)

    def _stored_run(self, start: int, stop: int) -> tuple[bytes, Ids, int]:
        """The text of those IDs, their `ends` with the one before, and where that text starts."""
        first = max(start - 1, 0)
        edges = self._ends.array(8 * first, stop - first, _INT64)
        edges = edges if start else np.append(0, edges)
        low, high = (int(max(edge, ~edge)) for edge in (edges[0], edges[-1]))
        return self._text.read(low, high - low), edges, low

    def _cut(self, text: bytes, starts: Ids, ends: Ids, base: int) -> list[str | None]:
        starts = np.maximum(starts, ~starts) - base
        present = ends >= 0
        ends = np.where(present, ends - base, -1)
        if (present & ((starts < 0) | (ends < starts) | (ends > len(text)))).any():
            raise self._damaged()
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        return [from_bytes(text[start:end]) if end >= 0 else None for start, end in spans]

    def _search(self, token_hash: int) -> list[int]:
        count, ids = self._keys.size // 8, []
        place = self._first_key_from(token_hash << 32, count) if count else 0
        while place < count and (key := self._key_at(place)) >> 32 == token_hash:
            ids.append(key & _ID_MASK)
            place += 1
        return ids

    def _first_key_from(self, lowest: int, count: int) -> int:
        """An interpolation search. Hashes are spread evenly, so it reads about two pages.

        A plain binary search would make twenty requests for one token of a remote file.
        """
        place, key = 0, 0
        for _ in range(3):
            place = min(max(place + ((lowest - key) * count >> 63), 0), count - 1)
            key = self._key_at(place)
        # Widen the range until it must hold the answer, however the keys are spread.
        low, high, step = place, place, 1
        while low > 0 and self._key_at(low) >= lowest:
            low, step = max(low - step, 0), 2 * step
        while high < count and self._key_at(high) < lowest:
            high, step = min(high + step, count), 2 * step
        return bisect_left(range(count), lowest, low, high, key=self._key_at)

    def _key_at(self, place: int) -> int:
        page, offset = divmod(8 * place, _PAGE_BYTES)
        if page not in self._key_pages:
            self._key_pages[page] = self._keys.head(_PAGE_BYTES, page * _PAGE_BYTES)
        return int.from_bytes(self._key_pages[page][offset : offset + 8], "little")

    def _search_all(self, hashes: list[int]) -> list[list[int]]:
        keys, lowest = self._loaded_keys, np.array(hashes, dtype=np.int64) << 32
        starts = np.searchsorted(keys, lowest).tolist()
        stops = np.searchsorted(keys, lowest | _ID_MASK, side="right").tolist()
        return [
            [key & _ID_MASK for key in keys[start:stop].tolist()] if stop > start else []
            for start, stop in zip(starts, stops, strict=True)
        ]

    @cached_property
    def _loaded(self) -> tuple[bytes, Ids]:
        return self._text.read(0, self._text.size), self._ends.array(0, len(self), _INT64)

    @cached_property
    def _loaded_keys(self) -> Ids:
        return self._keys.array(0, self._keys.size // 8, _INT64)
