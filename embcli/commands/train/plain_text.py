"""Plain text as rows of a table, and the vocabulary of a text that comes without one."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from embcli.commands.shared.corpora import read_corpora
from embcli.commands.shared.opening import is_stdin
from embcli.commands.train.tagging import without_subwords
from embcli.core import limits
from embcli.core.batch import NO_ROW, Batch, positions_within
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.messages import option, retry
from embcli.core.notices import note_guess
from embcli.core.options import OpenOptions
from embcli.core.resolve import Resolver
from embcli.core.segment import (
    SplitName,
    Splitting,
    has_unspaced_script,
    lowercased,
    split_punctuation,
    split_text,
)
from embcli.core.table import Table
from embcli.core.urls import shown_name
from embcli.core.vocab import Vocab
from embcli.formats.datasets.corpus import first_phrase
from embcli.sources import new_vocab

_KANA = "[\u3041-\u30ff]"
_KANJI_OR_KATAKANA_WORD = "[\u3400-\u9fff々]+|[\u30a1-\u30fa\u30fc\uff66-\uff9f]+"
_ROW_OF_NUMBERS = r"(?:\S+[\s,]+)?(?:[-+]?\d*\.\d+(?:[eE][-+]?\d+)?[\s,]*){2}"
_TAGGED_WORD = r"\S+(?:\t\S+)+"
_SAMPLED_LINES = 200
_LONGEST_SENTENCE = 50
_CHARACTERS_IN_A_SENTENCE = 5  # More than a word has, on average, in Chinese or Japanese.


class Reading(NamedTuple):
    """How to turn a file into words."""

    options: OpenOptions  # its encoding and archive member
    field: str | None
    split: SplitName | None
    lowercase: bool


class EncodedText(NamedTuple):
    table: Table
    batch: Batch  # every item has a row, and every sentence an item
    words: int
    unknown_words: int


def label_of(name: str) -> str:
    return "standard input" if is_stdin(name) else shown_name(name)


def with_own_vocabulary(
    name: str, reading: Reading, min_count: int, options: OpenOptions
) -> EncodedText:
    """A fresh table with a row for each word, the most frequent first. `options` describe it."""
    words = _split_into_words(_read_sentences(name, reading), None, reading.split, label_of(name))
    counts = Counter(chain.from_iterable(words))
    table = new_vocab.from_counts(name, options, counts, min_count).table()
    return _encode(table, (), words, keep_unknown=False)


def for_table(table: Table, name: str, reading: Reading, keep_unknown: bool) -> EncodedText:
    sentences, vocab, words = _read_sentences(name, reading), table.vocab, None
    if vocab.tokenizer:
        reject_unused({"split": reading.split}, "the source's own tokenizer splits the text")
    else:
        words = _split_into_words(sentences, vocab, reading.split, label_of(name))
    return _encode(table, sentences, words, keep_unknown)


def in_short_sentences(batch: Batch) -> Batch:
    """A long line, such as a paragraph, is cut into parts that an LSTM can train on."""
    starts = np.flatnonzero(batch.positions % _LONGEST_SENTENCE == 0)
    lengths = np.diff(starts, append=len(batch.ids))
    return Batch(batch.ids, lengths, positions_within(lengths))


def _read_sentences(name: str, reading: Reading) -> list[str]:
    """Each line or record."""
    sentences, label = list[str](), label_of(name)
    characters = 0
    for batch in read_corpora([name], reading.field, reading.options):
        texts = [text for document in batch.each for text in document.texts]
        characters += sum(map(len, texts))
        limits.TRAINING_TEXT.check(characters, label, "Train on a part of it, or use gensim.")
        sentences += map(lowercased, texts) if reading.lowercase else texts
    sample = sentences[:_SAMPLED_LINES]
    if 2 * sum(bool(re.match(_ROW_OF_NUMBERS, text)) for text in sample) > len(sample):
        raise EmbcliError(
            f"{label} holds vectors, and not sentences",
            "Give the table first, and then a text, such as sample:text.",
        )
    if 2 * sum(bool(re.fullmatch(_TAGGED_WORD, text)) for text in sample) > len(sample):
        raise EmbcliError(
            f"{label} has a word and its tag on each line, and not sentences",
            f"Use {option('task', 'tag')}.{retry(task='tag')}",
        )
    return sentences


def _split_into_words(
    sentences: Sequence[str], vocab: Vocab | None, split: SplitName | None, label: str
) -> list[list[str]]:
    """By default, punctuation is split from a word, unless the vocabulary has the two joined."""
    # Each distinct stretch between spaces is split once, and its words are then shared.
    counts = Counter(chain.from_iterable(map(str.split, sentences)))
    if split == "char":
        parts = {each: list(each) for each in counts}
    elif split == "whitespace":
        parts = {each: [each] for each in counts}
    elif vocab:
        parts = {
            each: [each] if ids and not split else split_text(each, vocab, Splitting("words"))
            for each, ids in zip(counts, vocab.match(list(counts)), strict=True)
        }
    else:
        parts = {each: split_punctuation(each) for each in counts}
        if _lacks_spaces(parts, counts, len(sentences)):
            parts = _split_by_script(parts, label)
    return [[word for each in text.split() for word in parts[each]] for text in sentences]


def _lacks_spaces(parts: dict[str, list[str]], counts: Counter[str], sentences: int) -> bool:
    words: Counter[str] = Counter()
    for stretch, count in counts.items():
        for word in parts[stretch]:
            words[word] += count
    unspaced = sum(len(each) * counts[each] for each in filter(has_unspaced_script, counts))
    is_unbroken = counts.total() < 1.5 * sentences
    return bool(first_phrase(words)) or (
        is_unbroken and unspaced >= _CHARACTERS_IN_A_SENTENCE * sentences
    )


def _split_by_script(parts: dict[str, list[str]], label: str) -> dict[str, list[str]]:
    """Into characters. In Japanese, a run of kanji or of katakana is usually a word, and stays."""
    is_japanese = any(re.search(_KANA, stretch) for stretch in parts)
    unit = "run of kanji or katakana, and each other character," if is_japanese else "character"
    note_guess(
        f"it has no spaces between words, so each {unit} is taken as a word. For real words, put "
        "spaces between them first",
        label,
    )

    def pieces(word: str) -> Iterable[str]:
        runs = re.split(f"({_KANJI_OR_KATAKANA_WORD})", word) if is_japanese else [word]
        for place, run in enumerate(runs):
            yield from [run] if place % 2 else split_text(run, None, Splitting())

    return {each: [piece for word in parts[each] for piece in pieces(word)] for each in parts}


def _encode(
    table: Table,
    sentences: Sequence[str],
    words: Sequence[Sequence[str]] | None,
    keep_unknown: bool,
) -> EncodedText:
    """Without `words`, the table's tokenizer splits the sentences.

    Padding is left out. So are unknown words, unless `keep_unknown` and they have a row to share.
    """
    unknown_id = table.vocab.unknown_id
    keep_unknown = keep_unknown and unknown_id is not None and unknown_id < table.rows
    resolver = Resolver(without_subwords(table), "unk" if keep_unknown else "skip")
    batch = resolver.resolve_text(sentences, False) if words is None else resolver.resolve(words)
    resolver.report()
    total = len(batch.ids) if words is None else sum(map(len, words))
    is_unknown = batch.ids == (NO_ROW if unknown_id is None else unknown_id)
    kept = (batch.ids != table.padding_idx) & (keep_unknown | ~is_unknown)
    lengths = np.bincount(batch.sequence_numbers[kept])
    lengths = lengths[lengths > 0]
    return EncodedText(
        table,
        Batch(batch.ids[kept], lengths, positions_within(lengths)),
        total,
        total - len(batch.ids) + int(is_unknown.sum()),
    )
