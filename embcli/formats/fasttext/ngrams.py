"""fastText's character n-grams, and the word vectors made from them, for many words at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix

_FNV_START, _FNV_PRIME = np.uint32(2166136261), np.uint32(16777619)
_END_OF_LINE = b"</s>"
# Limits on the n-gram rows of one batch of words. The rows lie all over the file, so the larger
# the batch, the more of them share a read.
_BATCH_VALUES = 1 << 25
_BATCH_NGRAMS = 1 << 19


class Ngrams(NamedTuple):
    """In fastText's order: word by word, then by where they start, then by length."""

    hashes: NDArray[np.uint32]
    owners: Ids  # for each n-gram, the index of its word


def hash_ngrams(words: Sequence[bytes], shortest: int, longest: int) -> Ngrams:
    """32-bit FNV-1a of each n-gram of `<word>`, with every byte sign-extended as in fastText."""
    text = np.frombuffer(b"<" + b"><".join(words) + b">", np.int8)
    starts = np.flatnonzero((text.view(np.uint8) & 0xC0) != 0x80)
    widths = np.diff(starts, append=len(text))
    word_ends = np.cumsum(np.fromiter(map(len, words), np.int64, len(words)) + 2)
    owners = np.searchsorted(word_ends, starts, side="right")
    characters_left = np.searchsorted(starts, word_ends)[owners] - np.arange(len(starts))
    extended = text.astype(np.int32).view(np.uint32)

    # Row i grows the n-gram that starts at character i, and column n holds it at length n + 1.
    longest = min(longest, int(characters_left.max()))
    hashes = np.empty((len(starts), longest), np.uint32)
    running = np.full(len(starts), _FNV_START)
    for added in range(longest):
        growing, byte = np.flatnonzero(characters_left > added), 0
        while len(growing):
            running[growing] = (
                running[growing] ^ extended[starts[growing + added] + byte]
            ) * _FNV_PRIME
            byte += 1
            growing = growing[widths[growing + added] > byte]
        hashes[:, added] = running

    lengths = np.arange(1, longest + 1)
    wanted = (lengths >= shortest) & (lengths <= characters_left[:, None])
    is_bracket = (characters_left == 1) | (np.diff(owners, prepend=-1) > 0)
    wanted[is_bracket, :1] = False
    return Ngrams(hashes[wanted], np.repeat(owners, wanted.sum(axis=1)))


@dataclass(frozen=True)
class Composer:
    """A word's vector is the mean of its own stored row, if it has one, and its n-grams' rows."""

    stored: Matrix  # a row for each word, then one for each bucket
    words: int
    buckets: int
    shortest: int
    longest: int
    end_of_line_has_ngrams: bool
    # In a pruned model: the buckets that were kept, ascending, and the new row of each.
    kept: tuple[Ids, Ids] | None

    @property
    def has_ngrams(self) -> bool:
        any_kept = self.kept is None or len(self.kept[0]) > 0
        return self.buckets > 0 and self.longest >= max(1, self.shortest) and any_kept

    def vectors(self, words: Sequence[bytes], ids: Ids | None) -> Iterator[Values]:
        """The vectors of known words, or with no `ids` of unknown ones, a batch at a time."""
        most_rows = min(_BATCH_NGRAMS, _BATCH_VALUES // self.stored.shape[1])
        per_character = self.longest - max(1, self.shortest) + 1 if self.has_ngrams else 0
        lengths = np.fromiter(map(len, words), np.int64, len(words))
        batch_numbers = np.cumsum(1 + lengths * per_character) // most_rows
        edges = [0, *(np.flatnonzero(np.diff(batch_numbers)) + 1).tolist(), len(words)]
        for start, stop in zip(edges, edges[1:] if words else [], strict=False):
            rows, owners = self._ngram_rows(words[start:stop])
            if ids is not None:
                firsts = np.searchsorted(owners, np.arange(stop - start))
                rows = np.insert(rows, firsts, ids[start:stop])
            counts = np.bincount(owners, minlength=stop - start) + (ids is not None)
            yield self._means(rows, counts)

    def _ngram_rows(self, words: Sequence[bytes]) -> tuple[Ids, Ids]:
        if not self.has_ngrams:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        hashes, owners = hash_ngrams(words, self.shortest, self.longest)
        places = (hashes % np.uint32(self.buckets)).astype(np.int64)
        bare = [word == _END_OF_LINE and not self.end_of_line_has_ngrams for word in words]
        used = ~np.array(bare)[owners]
        if self.kept is not None:
            buckets, new_places = self.kept
            found = np.minimum(np.searchsorted(buckets, places), len(buckets) - 1)
            used &= buckets[found] == places
            places = new_places[found]
        return self.words + places[used], owners[used]

    def _means(self, rows: Ids, counts: Ids) -> Values:
        """Each word's mean. Adding in float32, row by row, gives exactly fastText's values."""
        distinct, places = np.unique(rows, return_inverse=True)
        values = self.stored.rows(distinct)
        # Words are sorted by their number of rows, so each step adds to a prefix of them.
        order = np.argsort(-counts, kind="stable")
        firsts = (np.cumsum(counts) - counts)[order]
        unfinished = np.searchsorted(-counts[order], -np.arange(counts.max()))
        sums = np.zeros((len(counts), self.stored.shape[1]), np.float32)
        means = np.empty_like(sums)
        with np.errstate(all="ignore"):
            for step, words in enumerate(unfinished.tolist()):
                sums[:words] += values[places[firsts[:words] + step]]
            means[order] = sums
            means *= (1 / np.maximum(counts, 1)).astype(np.float32)[:, None]
        return means
