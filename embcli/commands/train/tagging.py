"""Turn tagged words into a tagger's inputs and targets, split them, and score two baselines."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from embcli.core.batch import NO_ROW, Batch
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import valid_unicode
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.resolve import Resolver
from embcli.core.table import Table
from embcli.core.vocab import Tokenizer

NO_TAG = -100  # torch's cross_entropy ignores this target
_FILLER_WORD = "a"

Sentences = Sequence[tuple[Sequence[str], Sequence[str]]]  # the words and the tags of each


class TaggedExamples(NamedTuple):
    batch: Batch
    targets: Ids  # for each item of the batch: its place in `tag_names`, or NO_TAG
    tag_names: list[str]
    unknown_words: int


class Split(NamedTuple):
    """The indexes of the sentences in each part."""

    training: Ids
    held_out: Ids


class Schedule(NamedTuple):
    freeze: bool
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float


class Baselines(NamedTuple):
    commonest_tag: str
    overall: float  # the accuracy of always guessing that tag
    per_word: float  # of guessing the tag that each word had most often in training


def require_vocab(table: Table) -> None:
    if not len(table.vocab):
        raise EmbcliError(
            f"{table.origin.source} has no vocabulary, so the words cannot be looked up",
            f"Supply tokens with {option('vocab', 'FILE')}.",
        )


def without_subwords(table: Table) -> Table:
    if not table.contents.subwords:
        return table
    note("a saved table cannot keep subword n-grams, so training does not use them either")
    return replace(table, contents=replace(table.contents, subwords=None))


def encode(table: Table, sentences: Sentences) -> TaggedExamples:
    """Where a tokenizer splits a word, the model reads every piece, and the first has the tag."""
    table = without_subwords(table)
    tag_names = sorted({tag for _, tags in sentences for tag in tags})
    number_of = {tag: number for number, tag in enumerate(tag_names)}
    unknown_id, tokenizer = table.vocab.unknown_id, table.vocab.tokenizer
    has_unknown = unknown_id is not None and unknown_id < table.rows
    resolver = Resolver(table, "unk" if has_unknown else "zero")
    if tokenizer:
        sequences, targets = _pieces(tokenizer, sentences, number_of)
        batch = resolver.resolve(sequences)
    else:
        targets = np.array([number_of[tag] for _, tags in sentences for tag in tags], np.int64)
        batch = resolver.resolve([words for words, _ in sentences])
    resolver.report()
    unknown = (batch.ids == NO_ROW) | (batch.ids == unknown_id)
    return TaggedExamples(batch, targets, tag_names, int(unknown[targets != NO_TAG].sum()))


def _pieces(
    tokenizer: Tokenizer, sentences: Sentences, number_of: dict[str, int]
) -> tuple[list[list[int]], Ids]:
    """The IDs that `--text` would give each sentence, and their targets."""
    (filler,), (wrapped,) = (tokenizer.encode([_FILLER_WORD], special) for special in (False, True))
    start = wrapped.index(filler[0]) if filler and filler[0] in wrapped else len(wrapped)
    before, after = wrapped[:start], wrapped[start + len(filler) :]

    # Many tokenizers spell a word one way at the start of a text, and another after a space.
    distinct = list(dict.fromkeys(chain.from_iterable(words for words, _ in sentences)))
    texts = list(map(valid_unicode, distinct))
    first = dict(zip(distinct, tokenizer.encode(texts, False), strict=True))
    spaced = tokenizer.encode([f"{_FILLER_WORD} {text}" for text in texts], False)
    later = {word: ids[len(filler) :] for word, ids in zip(distinct, spaced, strict=True)}

    sequences, targets = [], []
    for words, tags in sentences:
        ids = list(before)
        targets += [NO_TAG] * len(before)
        for place, (word, tag) in enumerate(zip(words, tags, strict=True)):
            # A word that the tokenizer deletes is unknown, and still has a tag to be guessed.
            pieces = (later if place else first)[word] or [NO_ROW]
            ids += pieces
            targets += [number_of[tag], *[NO_TAG] * (len(pieces) - 1)]
        sequences.append(ids + after)
        targets += [NO_TAG] * len(after)
    return sequences, np.array(targets, np.int64)


def split(sentences: Sentences, share: float, seed: int, name: str, how_to_part: str) -> Split:
    """Hold out a share of the sentences. Copies stay together, so that none is in both parts."""
    kinds: dict[tuple[str, ...], int] = {}
    kind_of = np.array([kinds.setdefault(tuple(words), len(kinds)) for words, _ in sentences])
    if share and len(kinds) < 2:
        raise EmbcliError(
            f"{name} holds only one distinct sentence, so none can be held out",
            f"{how_to_part}, or pass {option('held_out', 0)}.",
        )
    count = min(max(1, round(share * len(kinds))), len(kinds) - 1) if share else 0
    held = np.isin(kind_of, np.random.default_rng(seed).permutation(len(kinds))[:count])
    return Split(np.flatnonzero(~held), np.flatnonzero(held))


def baselines(sentences: Sentences, sides: Split) -> Baselines:
    """Two guesses that use no context, learned from the training part and scored on the rest."""

    def pairs(numbers: Ids) -> list[tuple[str, str]]:
        return [pair for number in numbers for pair in zip(*sentences[number], strict=True)]

    overall: Counter[str] = Counter()
    by_word: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for word, tag in pairs(sides.training):
        overall[tag] += 1
        by_word[word][tag] += 1
    commonest = overall.most_common(1)[0][0]
    usual = {word: counts.most_common(1)[0][0] for word, counts in by_word.items()}
    asked = pairs(sides.held_out)
    return Baselines(
        commonest,
        sum(tag == commonest for _, tag in asked) / len(asked),
        sum(tag == usual.get(word, commonest) for word, tag in asked) / len(asked),
    )
