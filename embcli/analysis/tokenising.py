"""Split many texts into IDs, in memory that does not grow with the length of a text."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from embcli.core.dtypes import Ids
from embcli.core.segment import Splitting, split_text
from embcli.core.vocab import Tokenizer, Vocab

# In characters. A tokenizer holds about a hundred bytes for each one that it is given.
_PIECE, _PIECES_AT_ONCE = 1 << 16, 8
# How much of the text around a cut is tokenised to test it. These differ by a prime, so that a cut
# fails in a run that is split by counting from its start, as digits are.
_CONTEXT, _OTHER_CONTEXT = 512, 411
_LIKELY_CUTS, _CUTS_TRIED = (r"(?<=\S) ", r"(?<=\w)\W", r"."), 6
_WORD = re.compile(r"[^ \t\n\r\f\v]+")


class SplitTexts(NamedTuple):
    """Texts as IDs, end to end, without special tokens around them."""

    ids: Ids  # `~n` stands for the nth of `unknown_words`
    lengths: Ids  # of each text
    unknown_words: Sequence[str] = ()  # only where there is no tokenizer

    def each(self) -> list[Ids]:
        return np.split(self.ids, np.cumsum(self.lengths)[:-1]) if len(self.lengths) else []


def split_texts(vocab: Vocab, texts: Sequence[str]) -> SplitTexts:
    """With no tokenizer, texts are split at whitespace."""
    if not vocab.tokenizer:
        return _split_at_spaces(vocab, texts)
    short = [text if len(text) <= 2 * _PIECE else "" for text in texts]
    split = _joined(vocab.tokenizer.encode(short, special=False))
    if short == list(texts):
        return split
    each = [
        _split_long_text(vocab.tokenizer, text) if len(text) > 2 * _PIECE else ids
        for text, ids in zip(texts, split.each(), strict=True)
    ]
    return SplitTexts(np.concatenate(each), np.array(list(map(len, each)), np.int64))


def _joined(encoded: Sequence[Sequence[int]]) -> SplitTexts:
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return SplitTexts(np.fromiter(chain.from_iterable(encoded), np.int64, lengths.sum()), lengths)


def _split_long_text(tokenizer: Tokenizer, text: str) -> Ids:
    pieces, parts = _pieces(tokenizer, text), list[Ids]()
    while some := list(islice(pieces, _PIECES_AT_ONCE)):
        encoded = tokenizer.encode([piece for piece, _ in some], special=False)
        parts += (np.array(ids[at:], np.int64) for ids, (_, at) in zip(encoded, some, strict=True))
    return np.concatenate(parts)


def _pieces(tokenizer: Tokenizer, text: str) -> Iterator[tuple[str, int]]:
    """Pieces whose tokens add up to the text's, each with how many of its tokens to skip.

    Many tokenizers treat the start of a text specially. So each piece starts with the end of the
    one before, and those tokens are skipped.
    """
    start = skipped = 0
    for near in range(_PIECE, len(text) - _PIECE, _PIECE):
        for cut in _cuts_to_try(text, near):
            if (count := _tokens_in_context(tokenizer, text, cut)) is not None:
                yield text[start:cut], skipped
                start, skipped = cut - _CONTEXT, count
                break
    yield text[start:], skipped


def _cuts_to_try(text: str, near: int) -> Iterator[int]:
    for pattern in _LIKELY_CUTS:
        found = re.compile(pattern).finditer(text, near, near + _PIECE // 2)
        yield from (each.start() for each in islice(found, _CUTS_TRIED))


def _tokens_in_context(tokenizer: Tokenizer, text: str, cut: int) -> int | None:
    """How many tokens the context before the cut has. None if the cut would change a token."""
    contexts = [text[cut - length : cut] for length in (_CONTEXT, _OTHER_CONTEXT)]
    continued = [context + text[cut : cut + _CONTEXT] for context in contexts]
    before, other, whole, other_whole = tokenizer.encode(contexts + continued, special=False)
    after = whole[len(before) :]
    is_safe = (whole, other_whole, before[-1:]) == (before + after, other + after, other[-1:])
    return len(before) if is_safe else None


def between_words(text: str) -> Iterator[str]:
    """The text in pieces of a handy size, each but the first from a space on."""
    start = 0
    while (cut := text.find(" ", start + 4 * _PIECE)) > 0:
        yield text[start:cut]
        start = cut
    yield text[start:]


def _split_at_spaces(vocab: Vocab, texts: Sequence[str]) -> SplitTexts:
    distinct = list({word: None for text in texts for word in _words(text)})
    ids_of = {word: ids[:1] for word, ids in zip(distinct, vocab.match(distinct), strict=True)}
    unknown: dict[str, int] = {}
    for word in [word for word in distinct if not ids_of[word]]:
        parts = [word] if word.isascii() else split_text(word, vocab, Splitting())
        found = [()] if word.isascii() else vocab.match(parts)
        ids_of[word] = tuple(
            (ids or vocab.match_normalised(part) or [~unknown.setdefault(part, len(unknown))])[0]
            for part, ids in zip(parts, found, strict=True)
        )
    encoded = [list(chain.from_iterable(map(ids_of.__getitem__, _words(text)))) for text in texts]
    return _joined(encoded)._replace(unknown_words=list(unknown))


def _words(text: str) -> Iterator[str]:
    """A no-break space may be part of a token."""
    return chain.from_iterable(
        map(str.split if text.isascii() else _WORD.findall, between_words(text))
    )
