"""The words of a corpus, and which of them would save most as one token."""

import re
from collections import Counter
from typing import NamedTuple

from embcli.analysis.tokenising import between_words, split_texts
from embcli.core.vocab import Vocab
from embcli.formats.datasets.documents import Documents

# Past this many distinct words, the rarer half is forgotten, so that memory stays flat.
_MOST_WORDS = 500_000
_WORDS_TRIED = 50_000
_LONGEST_WORD = 40
_WORD_THEN_PUNCTUATION = re.compile(r"([^\W\d_](?:[^\s\W_]|[\u0300-\u036f\u0900-\u0dff])+)\W*")


class WordSaving(NamedTuple):
    token: str
    count: int  # type: ignore[assignment]
    pieces: int
    saved: int


class WordCounts:
    """Words are separated by whitespace."""

    def __init__(self) -> None:
        self.total = 0
        self.after_space: Counter[str] = Counter()  # with their punctuation

    def add(self, batch: Documents) -> None:
        for text in between_words("\n".join(part for each in batch.each for part in each.parts)):
            # A line's first word has no space before it, so a new token that starts with a space
            # would not match it.
            firsts, _, rests = zip(*(line.partition(" ") for line in text.split("\n")), strict=True)
            words = " ".join(rests).split()
            self.total += len(" ".join(firsts).split()) + len(words)
            self.after_space.update(words)
            if len(self.after_space) > _MOST_WORDS:
                self.after_space = Counter(dict(self.after_space.most_common(_MOST_WORDS // 2)))


def words_worth_adding(
    vocab: Vocab, counts: WordCounts, with_space: bool, most: int
) -> list[WordSaving]:
    """The words that would shorten the corpus most as one token each, or are unknown most often."""
    frequent: Counter[str] = Counter()
    for written, count in counts.after_space.items():
        if len(written) <= _LONGEST_WORD and (found := _WORD_THEN_PUNCTUATION.fullmatch(written)):
            frequent[found[1]] += count
    words = [word for word, count in frequent.most_common(_WORDS_TRIED) if count > 1]
    if vocab.tokenizer:
        # After another word, so that each is split as it is in running text.
        before = len(vocab.tokenizer.encode(["a"], special=False)[0])
        encoded = vocab.tokenizer.encode([f"a {word}" for word in words], special=False)
        pieces = [tuple(ids[before:]) for ids in encoded]
    else:
        pieces = [tuple(ids.tolist()) for ids in split_texts(vocab, words).each()]
    # Spellings that the tokenizer does not tell apart, as in an uncased one, make one token.
    savings: dict[object, WordSaving] = {}
    for word, ids in zip(words, pieces, strict=True):
        is_unknown = min(ids, default=0) < 0 or vocab.unknown_id in ids
        if is_unknown or len(ids) > 1:
            key = word if is_unknown else ids
            first = savings.get(key) or WordSaving(" " * with_space + word, 0, len(ids), 0)
            count = first.count + frequent[word]
            savings[key] = first._replace(count=count, saved=count * (len(ids) - 1))
    return sorted(savings.values(), key=lambda each: (-each.saved, -each.count, each.token))[:most]
