"""Where each row comes from in a swap: the same text's, the same role's, or its old pieces'."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from embcli.analysis.token_matching import same_text_ids
from embcli.commands.edit.plan import RowStart
from embcli.commands.edit.token_roles import TWINS
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.core import spelling
from embcli.core.dtypes import Ids
from embcli.core.escapes import has_raw_bytes
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab

# A token with several roles takes the row of the first.
_ROLES = ("eos", "bos", "sep", "cls", "mask", "pad", "unk")
_OTHER_NAME = TWINS | {twin: role for role, twin in TWINS.items()}
_WORD_START = "\0"  # a piece of our own, after which a model goes on with a word
_AT_ONCE = 10_000


def holder_of(role: str, roles: Mapping[str, str]) -> str | None:
    """One tokenizer's cls and sep do the work of another's bos and eos."""
    return roles.get(role) or roles.get(_OTHER_NAME.get(role, ""))


def ids_by_role(
    old: Vocabulary, former: Mapping[str, str], new: Vocabulary, roles: Mapping[str, str]
) -> dict[int, int]:
    """The old ID for the new ID of each token with a role."""
    found: dict[int, int] = {}
    for role in filter(roles.__contains__, _ROLES):
        was = holder_of(role, former)
        # Where the end token only stood in for these, its row would make them end a text.
        is_stand_in = role in ("pad", "unk") and was == former.get("eos")
        if was in old.ids and not is_stand_in:
            found.setdefault(new.ids[roles[role]], old.ids[was])
    return found


def kept_ids(old: Vocabulary, old_rows: int, new: Vocabulary, rows: int) -> Ids:
    """For each new row, the old row of the same text, or -1."""
    assert old.document
    assert new.document
    if old.document.suffix == new.document.suffix:
        return same_text_ids(new.vocab, rows, old.vocab, old_rows)
    return same_text_ids(_marking_starts(new), rows, _marking_starts(old), old_rows)


def _marking_starts(vocabulary: Vocabulary) -> Vocab:
    """Where a suffix marks a word's end, king</w> is the whole word, as ▁king is elsewhere."""
    assert vocabulary.document
    vocab, suffix = vocabulary.vocab, vocabulary.document.suffix
    if not suffix:
        return vocab
    is_bytes = vocab.spelling == "byte-level"
    tokens = [
        "▁Ġ"[is_bytes] + token.removesuffix(suffix) if token and token.endswith(suffix) else token
        for token in vocabulary.tokens
    ]
    marked: spelling.Spelling = "byte-level" if is_bytes else "sentencepiece"
    return replace(vocab, tokens=TokenList(tokens), declared_spelling=marked)


def row_starts(old: Vocabulary, new: Vocabulary, ids: Collection[int]) -> dict[int, RowStart]:
    """These rows of the new vocabulary start from the old pieces of their text."""
    texts = dict(_running_texts(new, ids))
    splitter, starts = _Splitter(old), dict.fromkeys(ids, RowStart("spare"))
    named = list(texts)
    for first in range(0, len(named), _AT_ONCE):
        some = named[first : first + _AT_ONCE]
        for row, pieces in zip(some, splitter.split([texts[each] for each in some]), strict=True):
            starts[row] = RowStart("swapped", pieces)
    return starts


def _running_texts(new: Vocabulary, ids: Collection[int]) -> Iterator[tuple[int, str]]:
    """Each token as it stands in a text: with a space before it, if it starts a word."""
    assert new.document
    vocab, prefix = _marking_starts(new), new.document.prefix
    for row, token in zip(ids, vocab.tokens.at(list(ids)), strict=True):
        if token is None:
            continue
        text = vocab.readable(token, row)
        if vocab.spelling == "plain" and row not in new.added:
            goes_on = prefix and text.startswith(prefix) and text != prefix
            starts_word = text[:1].isalnum() and (prefix or new.kind == "WordLevel")
            text = text.removeprefix(prefix) if goes_on else " " * bool(starts_word) + text
        yield row, text


class _Splitter:
    """Splits a part of a text, such as the middle of a word or half a letter, as no whole text."""

    def __init__(self, old: Vocabulary) -> None:
        assert old.document
        self._old, self._spelling = old, old.vocab.spelling
        document = old.document.with_added([]).with_model(dropout=None)
        self._goes_on = _WORD_START if document.prefix else ""
        if self._goes_on:
            document = document.with_model(
                vocab={**document.piece_ids, _WORD_START: len(old.tokens)}
            )
        self._model = document.with_steps(
            normalizer=[], pre_tokenizer=[], post_processor=[]
        ).runner()
        self._mark = {"byte-level": "Ġ", "sentencepiece": "▁"}.get(self._spelling, "")
        self._adds_mark = bool(self._mark) and "".join(old.narrow.words_of("a"))[:1] == self._mark

    def split(self, texts: list[str]) -> list[tuple[int, ...]]:
        words = [list(self._words(text)) for text in texts]
        asked = [word for each in words for word in each if isinstance(word, str)]
        answers, old = iter(self._model.encode(asked, special=False)), self._old
        lost = (old.vocab.unknown_id, len(old.tokens))
        return [
            tuple(
                piece
                for word in each
                for piece in (next(answers) if isinstance(word, str) else [word])
                if piece not in lost
            )
            for each in words
        ]

    def _words(self, text: str) -> Iterator[str | int]:
        """Words as the tokenizer's model is given them, and the IDs of stray bytes."""
        if has_raw_bytes(text) and self._spelling == "byte-level":
            yield spelling.stored_forms(text, "byte-level")[0]
            return
        for part in filter(None, re.split("([\udc80-\udcff])", text)):
            if has_raw_bytes(part):
                yield from self._old.vocab.match([part], readable_first=True)[0][:1]
                continue
            is_spaced = part.startswith(" ")
            bare = part[1:] if is_spaced and self._adds_mark and part[1:2].strip() else part
            words = self._old.narrow.words_of(bare)
            if words and not is_spaced:
                first = words[0].removeprefix(self._mark) if self._adds_mark else words[0]
                words[0] = self._goes_on + first if first[:1].isalnum() else first
            yield from words
