"""Read the corpus of an extension in bounded memory: count its words, and hold some text out."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, islice
from zlib import crc32

import numpy as np

from embcli.commands.edit.model import EditableModel
from embcli.commands.edit.plan import ExtensionCorpus
from embcli.commands.shared.corpora import read_corpora
from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.options import OpenOptions

_PASSAGE = re.compile(r"(?s).{1,2000}\Z|.{1,1999}\S(?= )|.{2000}")
_SPACE_AFTER_A_WORD = re.compile(r" (?<=\S )")
_ONE_IN, _HASHES = 20, 1 << 25
_LONGEST_STRETCH, _MOST_HELD_OUT, _MOST_SAMPLED = 10_000, 300_000, 50_000  # characters
# The distinct words that are kept take this many bytes at most.
_BYTES_FOR_A_TOKEN, _LEAST_BYTES, _MOST_BYTES = 400, 8_000_000, 16_000_000


def read_for_extension(
    model: EditableModel,
    names: Sequence[str],
    field: str | None,
    reading: OpenOptions,
    new_tokens: int,
) -> ExtensionCorpus:
    with model.explaining_damage():
        _require_subwords(model)  # before the corpus is read, which may take hours
    words = _WordCounts(min(max(_BYTES_FOR_A_TOKEN * new_tokens, _LEAST_BYTES), _MOST_BYTES))
    divider, sample = _Divider(), list[str]()
    for batch in read_corpora(names, field, reading):
        others = divider.to_learn(_passages(part for each in batch.each for part in each.parts))
        words.add(others)
        if _length(sample) < _MOST_SAMPLED:
            sample += others[:: 1 + len(others) // 100]
    held_out = divider.held_out
    if 4 * _length(held_out) > words.characters_read:  # A small corpus cannot spare so much.
        words.add(held_out)
        held_out, sample = [], [*sample, *held_out]
    # These count for nothing, but their unknown characters are added too.
    for word in [*_words(held_out), *(f" {each}{each}" for each in sorted(words.lost_characters))]:
        words.counts.setdefault(word, 0)
    return ExtensionCorpus(new_tokens, words.counts, held_out, sample)


def _require_subwords(model: EditableModel) -> None:
    model.require_rewritable_tokens()
    if model.vocabulary.kind in (None, "WordLevel"):
        raise EmbcliError(
            f"{option('extend_from')} learns pieces of words, and {model.name} has whole words",
            f"`embcli usage` finds the words that it lacks, and {option('add_file')} adds them.",
        )


def _passages(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        yield from _PASSAGE.findall(text) if len(text) > 2000 else (text,)


class _Divider:
    """Holds out whole stretches: neighbouring lines share words, and would flatter the saving.

    Every copy of a passage goes where its first one went.
    """

    def __init__(self) -> None:
        self.held_out: list[str] = []
        self._stretch_of: dict[str, int] = {}  # for each passage that is held out
        self._was_learned = bytearray(_HASHES)
        self._stretch, self._end, self._characters, self._one_in = 0, 0, 0, _ONE_IN

    def to_learn(self, passages: Iterable[str]) -> list[str]:
        others, stretch_of = [], self._stretch_of
        for passage in passages:
            if self._characters >= self._end:
                self._stretch += 1
                self._end = self._characters + min(self._characters // 100, _LONGEST_STRETCH)
            self._characters += len(passage)
            place = crc32(passage.encode()) % _HASHES
            if passage in stretch_of or not (
                self._stretch % self._one_in or self._was_learned[place]
            ):
                stretch_of.setdefault(passage, self._stretch)
                self.held_out.append(passage)
            else:
                self._was_learned[place] = True
                others.append(passage)
        while _length(self.held_out) > _MOST_HELD_OUT:
            others += self._release_half()
        return others

    def _release_half(self) -> list[str]:
        self._one_in *= 2
        released = [each for each in self.held_out if self._stretch_of[each] % self._one_in]
        for passage in set(released):
            self._was_learned[crc32(passage.encode()) % _HASHES] = True
            del self._stretch_of[passage]
        self.held_out = [each for each in self.held_out if each in self._stretch_of]
        return released


def _length(texts: Iterable[str]) -> int:
    return sum(map(len, texts))


def _words(passages: Iterable[str]) -> list[str]:
    """Each with the space before it. Text with no spaces stays whole, for the tokenizer to cut."""
    return _SPACE_AFTER_A_WORD.sub("\0 ", "\0".join(passages)).split("\0")


class _WordCounts:
    """Exact while the distinct words fit. After that, the rare ones are a weighted sample."""

    def __init__(self, most_bytes: int) -> None:
        self.counts: Counter[str] = Counter()
        self.characters_read = 0
        self.lost_characters: set[str] = set()  # that only the words left out of the sample had
        self._most_bytes, self._bytes = most_bytes, 0
        self._random = np.random.default_rng(0)

    def add(self, passages: Sequence[str]) -> None:
        known = len(self.counts)
        self.counts.update(_words(passages))
        self.characters_read += _length(passages)
        new_words = islice(reversed(self.counts), len(self.counts) - known)
        self._bytes += len("".join(new_words).encode())
        if self._bytes > self._most_bytes:
            self._thin()

    def _thin(self) -> None:
        """A word seen 2 times stays with a chance of 2 in `least`, and then counts as `least`."""
        words, counts = list(self.counts), np.fromiter(self.counts.values(), np.int64)
        sizes = np.fromiter(map(len, map(str.encode, words)), np.int64)
        draws, least = self._random.random(len(words)), 2
        while sizes[stays := counts > draws * least].sum() > self._most_bytes // 2:
            least += 1 + least // 4
        weights = np.maximum(counts[stays], least).tolist()
        self.counts = Counter(dict(zip(compress(words, stays.tolist()), weights, strict=True)))
        self._bytes = int(sizes[stays].sum())
        self.lost_characters |= _characters(words) - _characters(self.counts)


def _characters(texts: Iterable[str]) -> set[str]:
    codes = np.frombuffer("".join(texts).encode("utf-32-le"), "<u4")
    return set(map(chr, np.flatnonzero(np.bincount(codes)).tolist()))
