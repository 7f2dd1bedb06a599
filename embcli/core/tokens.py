"""Where a vocabulary keeps its tokens. ID is position; a position may have no token."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from embcli.core.dtypes import Ids


class Tokens(ABC):
    """Both questions come in batches, so that a store on disk can answer many at once."""

    # How many tokens `find` knows and `at` never gives, because they share another token's ID.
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

    def would_download(self, finds: int) -> bool:
        """Whether finding that many tokens would fetch a large vocabulary. A hint must not."""
        return False

    def __iter__(self) -> Iterator[str | None]:
        step = 1 << 14
        for start in range(0, len(self), step):
            yield from self.at(range(start, min(start + step, len(self))))


class TokenList(Tokens):
    """Tokens in memory."""

    def __init__(self, tokens: Sequence[str | None] = ()) -> None:
        self._tokens = tokens

    def __len__(self) -> int:
        return len(self._tokens)

    def at(self, ids: Sequence[int]) -> list[str | None]:
        tokens, count = self._tokens, len(self._tokens)
        return [tokens[index] if 0 <= index < count else None for index in ids]

    def find(self, tokens: Sequence[str]) -> list[tuple[int, ...]]:
        last, repeated = self._index
        return [repeated.get(token) or (last[token],) if token in last else () for token in tokens]

    @cached_property
    def _index(self) -> tuple[dict[str | None, int], dict[str, tuple[int, ...]]]:
        last = {token: index for index, token in enumerate(self._tokens)}
        earlier: dict[str, list[int]] = {}
        if len(last) < len(self._tokens):
            for index, token in enumerate(self._tokens):
                if token is not None and last[token] != index:
                    earlier.setdefault(token, []).append(index)
        return last, {token: (*ids, last[token]) for token, ids in earlier.items()}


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
