"""Where a vocabulary keeps its tokens. ID is position; a position may have no token."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import overload

import numpy as np

from embcli.core.dtypes import Ids

_CHUNK = 1 << 14


class Tokens(ABC):
    """A store of tokens. `at` and `find` take batches, so that a store on disk needs few reads."""

    # The number of aliases: tokens that share another's ID, so `find` knows them and `at` does not.
    alias_count = 0
    # Gives `Vocab.normal_forms` for plain spelling, where a file has stored them with the tokens.
    read_normal_forms: Callable[[], dict[str, int]] | None = None

    @abstractmethod
    def __len__(self) -> int:
        """The largest ID plus one."""

    @abstractmethod
    def at(self, ids: Sequence[int]) -> list[str | None]:
        """The token of each ID, or None where it has none or lies past the end."""

    @abstractmethod
    def find(self, tokens: Sequence[str]) -> list[tuple[int, ...]]:
        """Every ID of each token, ascending. Matching is exact."""

    def same_at(self, other: "Tokens", ids: range) -> bool:
        """Whether both give each of these consecutive IDs the same token, or none."""
        return self.at(ids) == other.at(ids)

    def would_download(self, finds: int) -> bool:
        """Whether finding that many tokens would download a large vocabulary. Hints avoid that."""
        return False

    def __iter__(self) -> Iterator[str | None]:
        for start in range(0, len(self), _CHUNK):
            yield from self.at(range(start, min(start + _CHUNK, len(self))))


class TokenList(Tokens):
    """Tokens in memory."""

    def __init__(self, tokens: Sequence[str | None] = ()) -> None:
        self._tokens = tokens

    def __len__(self) -> int:
        return len(self._tokens)

    def at(self, ids: Sequence[int]) -> list[str | None]:
        tokens, count = self._tokens, len(self._tokens)
        if isinstance(ids, range) and ids.step == 1 and 0 <= ids.start <= ids.stop <= count:
            return list(tokens[ids.start : ids.stop])
        return [tokens[index] if 0 <= index < count else None for index in ids]

    def find(self, tokens: Sequence[str]) -> list[tuple[int, ...]]:
        last, repeated = self._index
        return [repeated.get(token) or (last[token],) if token in last else () for token in tokens]

    @cached_property
    def _index(self) -> tuple[dict[str | None, int], dict[str, tuple[int, ...]]]:
        tokens = self._tokens
        numbered = tokens.numbered if isinstance(tokens, SparseList) else lambda: enumerate(tokens)
        last = {token: index for index, token in numbered()}
        earlier: dict[str, list[int]] = {}
        if len(last) < len(tokens):
            for index, token in numbered():
                if token is not None and last[token] != index:
                    earlier.setdefault(token, []).append(index)
        return last, {token: (*ids, last[token]) for token, ids in earlier.items()}


class SparseList(Sequence[str | None]):
    """A list of tokens by ID that is mostly gaps. The gaps take no memory."""

    def __init__(self, by_id: Mapping[int, str | None]) -> None:
        self._by_id, self._ids = by_id, sorted(by_id)

    def __len__(self) -> int:
        return self._ids[-1] + 1

    @overload
    def __getitem__(self, index: int) -> str | None: ...
    @overload
    def __getitem__(self, index: slice) -> list[str | None]: ...
    def __getitem__(self, index: int | slice) -> str | list[str | None] | None:
        if not isinstance(index, slice):
            return self._by_id.get(range(len(self))[index])
        wanted = range(len(self))[index]
        if wanted.step != 1:
            return [self._by_id.get(each) for each in wanted]
        tokens: list[str | None] = [None] * len(wanted)
        first, last = (bisect_left(self._ids, end) for end in (wanted.start, wanted.stop))
        for each in self._ids[first:last]:
            tokens[each - wanted.start] = self._by_id[each]
        return tokens

    def numbered(self) -> Iterator[tuple[int, str | None]]:
        """As `enumerate`, without the gaps."""
        return ((each, self._by_id[each]) for each in self._ids)

    def __iter__(self) -> Iterator[str | None]:
        starts = range(0, len(self), _CHUNK)
        return chain.from_iterable(self[start : start + _CHUNK] for start in starts)


class SelectedTokens(Tokens):
    """Some tokens of another store, numbered again from 0."""

    def __init__(self, inner: Tokens, ids: Ids) -> None:
        self._inner, self._ids = inner, ids

    def __len__(self) -> int:
        return len(self._ids)

    def at(self, ids: Sequence[int]) -> list[str | None]:
        count = len(self._ids)
        return self._inner.at(
            [int(self._ids[index]) if 0 <= index < count else -1 for index in ids]
        )

    def find(self, tokens: Sequence[str]) -> list[tuple[int, ...]]:
        return [
            tuple(sorted(place for old in ids for place in self._places_of(old)))
            for ids in self._inner.find(tokens)
        ]

    def _places_of(self, inner_id: int) -> list[int]:
        start, stop = np.searchsorted(self._ids, [inner_id, inner_id + 1], sorter=self._order)
        places: list[int] = self._order[start:stop].tolist()
        return places

    @cached_property
    def _order(self) -> Ids:
        return np.argsort(self._ids, kind="stable")
