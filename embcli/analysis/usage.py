"""Count the tokens and the words of a corpus, batch by batch."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np

from embcli.core.dtypes import Ids
from embcli.core.segment import Splitting, split_text
from embcli.core.threads import ordered_map
from embcli.core.vocab import Vocab

NO_ID = -1
# Past this many distinct words, the rarer half is forgotten, so that memory stays flat.
_MOST_WORDS = 500_000
_WORDS_TRIED = 50_000
_LONGEST_WORD = 40
_WORD_THEN_PUNCTUATION = re.compile(r"([^\W\d_](?:[^\s\W_]|[\u0300-\u036f\u0900-\u0dff])+)\W*")


@dataclass
class CorpusCounts:
    by_id: Ids  # how often each ID occurs
    documents: int = 0
    words: int = 0  # separated by whitespace
    without_id: int = 0  # unknown words, where there is no unknown token to stand for them
    after_space: Counter[str] = field(default_factory=Counter)  # words, with their punctuation
    sample: Sequence[str] = ()  # the first documents

    @property
    def tokens(self) -> int:
        return int(self.by_id.sum()) + self.without_id


class WordSaving(NamedTuple):
    token: str
    count: int  # type: ignore[assignment]
    pieces: int
    saved: int


def split_documents(vocab: Vocab, documents: Sequence[str]) -> Ids:
    """The IDs of all the documents, end to end, without special tokens around them."""
    if vocab.tokenizer:
        encoded = vocab.tokenizer.encode(documents, special=False)
        return np.fromiter(chain.from_iterable(encoded), np.int64, sum(map(len, encoded)))
    words = " ".join(documents).split()
    unknown = NO_ID if vocab.unknown_id is None else vocab.unknown_id
    distinct = list(dict.fromkeys(words))
    ids_of = {
        word: list(ids[:1]) for word, ids in zip(distinct, vocab.match(distinct), strict=True)
    }
    for word in [word for word in distinct if not ids_of[word]]:
        found = vocab.match(split_text(word, vocab, Splitting()))
        ids_of[word] = [ids[0] if ids else unknown for ids in found]
    return np.fromiter(chain.from_iterable(map(ids_of.__getitem__, words)), np.int64)


def count_corpus(vocab: Vocab, batches: Iterable[list[str]], count_words: bool) -> CorpusCounts:
    counts = CorpusCounts(np.zeros(len(vocab), np.int64))
    split_documents(vocab, [""])  # The tokenizer is built once, before threads share it.

    def tokenise(documents: list[str]) -> tuple[list[str], Ids]:
        return documents, split_documents(vocab, documents)

    # The tokenizer runs without the interpreter lock, so words are counted in the meantime.
    for documents, ids in ordered_map(tokenise, batches):
        seen = np.bincount(ids[ids != NO_ID], minlength=len(counts.by_id))
        seen[: len(counts.by_id)] += counts.by_id
        counts.by_id = seen
        counts.without_id += int((ids == NO_ID).sum())
        counts.documents += len(documents)
        counts.sample = counts.sample or [document[:10_000] for document in documents[:200]]
        if count_words:
            _count_words(documents, counts)
    return counts


def _count_words(documents: list[str], counts: CorpusCounts) -> None:
    # Count a line's first word apart: it has no space before it, so a new token that starts with a
    # space would not match it.
    firsts, _, rests = zip(
        *(line.partition(" ") for line in "\n".join(documents).split("\n")), strict=True
    )
    words = " ".join(rests).split()
    counts.words += len(" ".join(firsts).split()) + len(words)
    counts.after_space.update(words)
    if len(counts.after_space) > _MOST_WORDS:
        counts.after_space = Counter(dict(counts.after_space.most_common(_MOST_WORDS // 2)))


def words_worth_adding(
    vocab: Vocab, counts: CorpusCounts, with_space: bool, most: int
) -> list[WordSaving]:
    """The words that would shorten the corpus most as one token each, or are unknown most often."""
    frequent: Counter[str] = Counter()
    for written, count in counts.after_space.most_common(_WORDS_TRIED):
        if len(written) <= _LONGEST_WORD and (found := _WORD_THEN_PUNCTUATION.fullmatch(written)):
            frequent[found[1]] += count
    words = [word for word, count in frequent.items() if count > 1]
    if vocab.tokenizer:
        # After another word, so that each is split as it is in running text.
        before = len(vocab.tokenizer.encode(["a"], special=False)[0])
        encoded = vocab.tokenizer.encode([f"a {word}" for word in words], special=False)
        pieces = [tuple(ids[before:]) for ids in encoded]
    else:
        pieces = [tuple(split_documents(vocab, [word]).tolist()) for word in words]
    # Spellings that the tokenizer does not tell apart, as in an uncased one, make one token.
    savings: dict[object, WordSaving] = {}
    for word, ids in sorted(zip(words, pieces, strict=True), key=lambda each: -frequent[each[0]]):
        is_unknown = NO_ID in ids or vocab.unknown_id in ids
        if is_unknown or len(ids) > 1:
            key = word if is_unknown else ids
            first = savings.get(key) or WordSaving(" " * with_space + word, 0, len(ids), 0)
            count = first.count + frequent[word]
            savings[key] = first._replace(count=count, saved=count * (len(ids) - 1))
    return sorted(savings.values(), key=lambda each: (-each.saved, -each.count, each.token))[:most]
