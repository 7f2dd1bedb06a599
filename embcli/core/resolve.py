"""Turn IDs, tokens and sentences into rows, with a clear error for an item that has none."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from embcli.core.batch import NO_ROW, Batch, positions_within
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError, UnusedOptionError
from embcli.core.escapes import has_raw_bytes, quoted, valid_unicode
from embcli.core.messages import option, retry
from embcli.core.notices import note, note_guess, warn
from embcli.core.segment import Splitting, has_unspaced_script, lowercased, split_text
from embcli.core.wording import counted, listed

if TYPE_CHECKING:
    from embcli.core.table import Table
    from embcli.core.tokens import Tokens

Missing = Literal["error", "unk", "zero", "skip"]
Item = int | str

_MOST_WORDS_TRIED = 100
_MEANT_AS_IDS = r"[][(),;\"'.+\s\d]*\d[][(),;\"'.\s]*|\[+"


class Resolver:
    """Resolves one stream of sequences, batch by batch. Call `report` at its end.

    `missing=None` means that the user did not choose: an error, except that an unknown word in a
    sentence becomes the unknown token.
    """

    def __init__(
        self, table: Table, missing: Missing | None, splitting: Splitting | None = None
    ) -> None:
        if missing not in (None, *get_args(Missing)):
            raise EmbcliError(f"missing={missing!r} is not one of {listed(get_args(Missing))}")
        if missing == "unk" and not _has_unknown_row(table):
            raise EmbcliError(
                f"{option('missing', 'unk')} needs an unknown token such as <unk>, and "
                f"{table.origin.source} "
                "has none",
                f"Use {option('missing', 'zero')} or {option('missing', 'skip')}.",
            )
        self._table, self._missing = table, missing
        self._was_chosen = missing is not None
        self._splitting = splitting or Splitting()
        self._lines: Sequence[int] = ()
        self._sequences_seen = 0
        self._missed = 0
        self._in_text = False
        self._examples: dict[str, None] = {}
        self._unknown_words: set[str] = set()

    def resolve(self, sequences: Sequence[Sequence[Item]], lines: Sequence[int] = ()) -> Batch:
        """`lines` gives each sequence's line of standard input, for errors to cite."""
        self._lines = lines
        lengths = np.array([len(sequence) for sequence in sequences], dtype=np.int64)
        items = list(chain.from_iterable(sequences))
        rows = self._table.rows
        found = self._find_tokens([item for item in items if isinstance(item, str)])
        ids = [found[item] if isinstance(item, str) else item for item in items]
        valid = np.array([row if 0 <= row < rows else NO_ROW for row in ids], dtype=np.int64)
        batch = Batch(valid, lengths, positions_within(lengths), {}, self._sequences_seen)
        self._sequences_seen += len(sequences)
        return self._settle_missing(batch, items, ids) if (valid == NO_ROW).any() else batch

    def resolve_text(
        self, sentences: Sequence[str], special: bool = True, lines: Sequence[int] = ()
    ) -> Batch:
        vocab, self._in_text = self._table.vocab, True
        if any(map(has_raw_bytes, sentences)):
            warn("the text is not UTF-8; convert it first, as with iconv -f shift_jis -t utf-8")
        if vocab.tokenizer:
            if self._splitting.split != "whitespace":
                raise UnusedOptionError("split", "the source's own tokenizer splits the text")
            texts = list(map(valid_unicode, sentences))
            texts = list(map(lowercased, texts)) if self._splitting.lowercase else texts
            return self.resolve(vocab.tokenizer.encode(texts, special), lines)
        self._require_vocab(option("text", True))
        if vocab.spelling != "plain":
            note(
                "these tokens are subwords with no tokenizer, so the text is split at whitespace, "
                f"and not as their model would; {option('tokenizer')} supplies one"
            )
        if self._missing is None and _has_unknown_row(self._table):
            self._missing = "unk"
        return self.resolve(
            [split_text(sentence, vocab, self._splitting) for sentence in sentences], lines
        )

    def report(self) -> None:
        """Count what was replaced or left out."""
        if not self._missed:
            return
        if self._missing == "unk":
            vocab = self._table.vocab
            fate = f"became {quoted(vocab.token(vocab.unknown_id or 0) or '')}"
        else:
            fate = "became zeros" if self._missing == "zero" else "left out"
        examples = ", ".join(list(self._examples)[:5]) + (", …" if len(self._examples) > 5 else "")
        ways = self._options_that_find(self._unknown_words)
        advice = f"; try {' and '.join(ways)}" if ways else ""
        say = note if self._was_chosen else note_guess
        say(f"{counted(self._missed, 'unknown item')} {fate}: {examples}{advice}")

    @property
    def _carry_on(self) -> str:
        ways = ("unk", "zero", "skip") if _has_unknown_row(self._table) else ("zero", "skip")
        return f"Carry on with {listed([option('missing', way) for way in ways], last='or')}."

    def _options_that_find(self, words: Iterable[str]) -> list[str]:
        """The ways of splitting a sentence under which some of these words would be known."""
        vocab, found = self._table.vocab, set[str]()
        if not self._in_text or vocab.tokenizer:
            return []
        lower, split = option("lowercase", True), option("split", "words")
        ways = {
            (lower,): Splitting(lowercase=True),
            (split,): Splitting("words"),
            (lower, split): Splitting("words", lowercase=True),
        }
        for word in words:
            for names, way in ways.items():
                parts = [
                    part for part in split_text(word, vocab, way) if any(map(str.isalnum, part))
                ]
                if parts and all(vocab.match(parts)):
                    found.update(names)
                    break
        given = {lower: self._splitting.lowercase, split: self._splitting.split != "whitespace"}
        return [name for name in (lower, split) if name in found and not given[name]]

    def _find_tokens(self, tokens: list[str]) -> dict[str, int]:
        if not tokens:
            return {}
        self._require_vocab(f"the token {quoted(tokens[0])}")
        vocab, distinct = self._table.vocab, list(dict.fromkeys(tokens))
        found = {}
        for token, ids in zip(distinct, vocab.match(distinct), strict=True):
            # In a sentence, é is a letter, never the byte that a byte-level vocabulary spells so.
            if self._in_text and has_raw_bytes(vocab.readable(token)):
                ids = vocab.match([token], readable_first=True)[0]
            # A subword model makes a vector for each spelling, so do not substitute another
            # spelling.
            if not ids and not self._table.contents.subwords:
                ids = vocab.match_normalised(token)
                if ids:
                    stored = quoted(vocab.token(ids[0]) or "")
                    note(f"{quoted(token)} matched {stored} after Unicode normalisation")
            if ids and vocab.tokens.alias_count and vocab.token(ids[0]) != token:
                note("some of these words share a row, and are shown as that row's first word")
            if len(ids) > 1:
                warn(f"{quoted(token)} is repeated, at IDs {listed(ids)}; using {ids[0]}")
            found[token] = ids[0] if ids else NO_ROW
        return found

    def _require_vocab(self, wanted: str) -> None:
        if not len(self._table.vocab):
            raise EmbcliError(
                f"{self._table.origin.source} has no vocabulary, so {wanted} cannot be looked up",
                f"Give IDs from 0 to {self._table.rows - 1}, or supply tokens with "
                f"{option('vocab', 'FILE')}.",
            )

    def _settle_missing(self, batch: Batch, items: list[Item], wanted: list[int]) -> Batch:
        table, sequence_numbers = self._table, batch.sequence_numbers
        words, keep = {}, np.ones(len(items), dtype=bool)
        places = np.flatnonzero(batch.ids == NO_ROW).tolist()
        for place in places:
            item = items[place]
            if isinstance(item, str):
                words[place] = item
                if table.contents.subwords:
                    continue
            if self._missing in (None, "error"):
                where = self._where(batch, place)
                unknown = isinstance(item, str) and wanted[place] == NO_ROW
                # Note the other unknown words too, so that the error's advice works for all of
                # them.
                self._unknown_words.update(str(items[each]) for each in places[:_MOST_WORDS_TRIED])
                raise (
                    self._unknown(str(item), where)
                    if unknown
                    else self._out_of_range(wanted[place], where)
                )
            self._missed += 1
            if isinstance(item, str) and len(self._unknown_words) < _MOST_WORDS_TRIED:
                self._unknown_words.add(item)
            if len(self._examples) <= 5:
                self._examples[quoted(item) if isinstance(item, str) else str(item)] = None
            if self._missing == "unk":
                batch.ids[place] = table.vocab.unknown_id or 0
            keep[place] = self._missing != "skip"
        new_places = np.cumsum(keep) - 1
        return replace(
            batch,
            ids=batch.ids[keep],
            positions=batch.positions[keep],
            lengths=np.bincount(
                sequence_numbers[keep] - batch.first_sequence, minlength=len(batch.lengths)
            ),
            words={int(new_places[place]): word for place, word in words.items() if keep[place]},
        )

    def _where(self, batch: Batch, place: int) -> str:
        sequence, position = batch.sequence_numbers[place], batch.positions[place]
        if self._lines:
            line = self._lines[sequence - batch.first_sequence]
            return f"on line {line} of standard input, position {position},"
        if self._sequences_seen > 1:
            return f"in sequence {sequence}, position {position},"
        return f"at position {position}"

    def _out_of_range(self, token_id: int, where: str) -> EmbcliError:
        table = self._table
        token = table.vocab.token(token_id) if 0 <= token_id < len(table.vocab) else None
        if token is not None:
            hint = "The vocabulary is longer than the table: resize the table after adding tokens."
        elif token_id < 0:
            hint = f"As in torch, an ID never counts from the end. {self._carry_on}"
        elif table.vocab.tokens.find([str(token_id)])[0]:
            hint = f"For the token '{token_id}', pass {option('tokens', True)}."
        else:
            hint = self._carry_on
        named = "" if token is None else f" ({quoted(token)})"
        return EmbcliError(
            f"ID {token_id}{named} {where} is out of range: "
            f"{table.origin.source} has IDs 0 to {table.rows - 1}. torch raises "
            "'IndexError: index out of range in self' here",
            hint,
        )

    def _unknown(self, token: str, where: str) -> EmbcliError:
        from embcli.core.suggest import close_tokens

        table = self._table
        cause = f"unknown token {quoted(token)} {where} is not in {table.origin.source}"
        nearest = list(close_tokens(token, table.vocab))
        close = [quoted(text) for text in nearest]
        hint = f"Did you mean {listed(close, last='or')}? " if close else ""
        is_a_sentence = len(token.split()) > 1 or (len(token) > 1 and has_unspaced_script(token))
        if not self._in_text and re.fullmatch(_MEANT_AS_IDS, token[:200]):
            hint += (
                "The items were read as tokens. For IDs, write plain integers and pass "
                f"{option('ids', True)}."
            )
        elif has_raw_bytes(token):
            hint += "Items must be UTF-8: convert them, as with iconv -f shift_jis -t utf-8."
        elif not self._in_text and (is_a_sentence or table.vocab.tokenizer):
            hint += f"{option('text', True)} splits text into tokens. {self._carry_on}"
        elif self._options_that_find([token]):
            ways = self._options_that_find(self._unknown_words)
            split = "words" if option("split", "words") in ways else None
            changes = {"lowercase": option("lowercase", True) in ways, "split": split}
            again = retry(text=True, **{name: value for name, value in changes.items() if value})
            return EmbcliError(cause, f"{hint}Try {' and '.join(ways)}.{again}")
        else:
            hint += self._carry_on
        if nearest and not self._in_text:
            hint += retry(renamed={token: nearest[0]})
        return EmbcliError(cause, hint)


def rows_of_own_ids(table: Table, items: Iterable[Item]) -> dict[Item, int]:
    """The row of each number that is one of the file's own IDs, such as 1007, and no position.

    A number that could be either is an error. Tokens that are all numbers count as own IDs once
    a number is out of range.
    """
    keys, given = table.contents.row_keys, [item for item in items if isinstance(item, int)]
    own = keys.own_ids
    if own is None and given and not 0 <= min(given) <= max(given) < table.rows:
        own = table.vocab.tokens if _starts_with_numbers(table.vocab.tokens, 100) else None
    if own is None or (own.would_download(1) and not _starts_with_numbers(own, 1)):
        return {}
    given = list(dict.fromkeys(given))
    found = zip(given, own.find(list(map(str, given))), strict=True)
    moved = {number: ids[0] for number, ids in found if len(ids) == 1 and ids[0] != number}
    if doubtful := [number for number in moved if 0 <= number < table.rows]:
        are_tokens = keys.key_type or own is not keys.own_ids
        as_tokens = "" if are_tokens else f"{option('token_column', keys.column)} and "
        name = quoted(keys.column) if keys.column and own is keys.own_ids else "token"
        raise EmbcliError(
            f"{doubtful[0]} could be the row at that position, or the row whose {name} is "
            f"{doubtful[0]}",
            f"For the position, pass {option('ids', True)}. For the file's own ID, pass "
            f"{as_tokens}{option('tokens', True)}.",
        )
    return dict(moved.items())


def _starts_with_numbers(tokens: Tokens, count: int) -> bool:
    first = tokens.at(range(min(count, len(tokens))))
    return bool(first) and all(re.fullmatch("-?[0-9]+", token or "") for token in first)


def valid_id_array(items: Any, rows: int) -> Ids | None:
    """An array or tensor in which every value is an ID with a row. None for anything else.

    Such an array needs no Python object for each ID, which makes a large one many times faster.
    """
    if not hasattr(items, "shape") or not hasattr(items, "dtype") or hasattr(items, "mask"):
        return None
    if 0 in items.shape:
        return np.zeros(tuple(items.shape), np.int64)
    if "int" not in str(items.dtype).lower():
        return None
    ids = np.asarray(items.cpu() if hasattr(items, "cpu") else items)
    is_valid = ids.dtype.kind in "iu" and ids.min() >= 0 and ids.max() < rows
    return ids.astype(np.int64, copy=False) if is_valid else None


def as_item(item: object) -> int | str:
    if isinstance(item, str):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    if isinstance(item, list | tuple | np.ndarray):
        raise EmbcliError("the sequences differ in length", "Pad them, or look them up one by one.")
    raise EmbcliError(f"{item!r} is neither an ID nor a token", "Pass integers or strings.")


def _has_unknown_row(table: Table) -> bool:
    unknown_id = table.vocab.unknown_id
    return unknown_id is not None and unknown_id < table.rows
