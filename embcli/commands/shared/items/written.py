"""Items as they are typed or piped: IDs in several notations, tokens, or sentences."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Annotated

from embcli.commands.shared.items import id_syntax
from embcli.commands.shared.items.stdin_lines import Lines
from embcli.core import limits
from embcli.core.batch import Batch
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, unescape_tsv
from embcli.core.frozen import frozen
from embcli.core.messages import option, retry
from embcli.core.notices import warn
from embcli.core.options import Option
from embcli.core.resolve import Missing, Resolver, rows_of_own_ids
from embcli.core.segment import SplitName, Splitting
from embcli.core.table import Table


@frozen
class ItemOptions:
    """How to read the items."""

    SECTION = "Items"

    ids: Annotated[bool, Option("The items are IDs.")] = False
    tokens: Annotated[bool, Option("The items are tokens, even if they look like IDs.")] = False
    text: Annotated[  # In Python, also the sentences themselves.
        bool | str | Sequence[str], Option("Each item is a sentence, to split into tokens.")
    ] = False
    no_special: Annotated[bool, Option("With `text`, add no tokens such as [CLS].")] = False
    lowercase: Annotated[bool, Option("With `text`, lowercase it first.")] = False
    split: Annotated[
        SplitName | None,
        Option(
            "With `text` and no tokenizer: whitespace (the default), words (which also splits "
            "punctuation off) or char.",
            "HOW",
        ),
    ] = None
    missing: Annotated[
        Missing | None, Option("For an item with no row: error, unk, zero or skip.", "HOW")
    ] = None

    def __post_init__(self) -> None:
        if self.ids + self.tokens + bool(self.text) > 1:
            raise EmbcliError(
                f"{option('ids', True)}, {option('tokens', True)} and {option('text', True)} "
                "exclude one another",
                "Pass one of them.",
            )
        for name in ("no_special", "lowercase", "split"):
            if getattr(self, name) and not self.text:
                raise EmbcliError(
                    f"{option(name)} can have no effect without {option('text')}",
                    f"Add {option('text', True)}.",
                )

    @property
    def splitting(self) -> Splitting:
        return Splitting(self.split or "whitespace", self.lowercase)


class WrittenItemReader:
    """Decides once between IDs and tokens, and counts what was missing."""

    def __init__(self, table: Table, options: ItemOptions) -> None:
        self._table, self._options = table, options
        self._resolver = Resolver(table, options.missing, options.splitting)
        self._are_ids = True if options.ids else False if options.tokens else None
        self._may_warn = not options.ids and len(table.vocab) > 0
        self._open_list: list[str] = []
        self._open_since = self._open_brackets = self._open_size = 0
        self._last_shape: tuple[int, ...] | None = None

    def from_arguments(self, arguments: Sequence[str]) -> Batch:
        try:
            return self._from_arguments(list(arguments))
        except EmbcliError as error:
            if self._options.tokens:
                raise
            from embcli.commands.shared.items.mistakes import explained

            raise explained(error, arguments, self._table) from None

    def _from_arguments(self, items: list[str]) -> Batch:
        if self._options.text:
            return self._resolver.resolve_text(items, not self._options.no_special)
        plain = self._in_ascii(items)
        sequences = None if self._options.tokens else self._ids_in_arguments(plain)
        if sequences is None:
            return self._resolver.resolve([items])
        sequences = self._with_own_ids(sequences)
        self._warn_if_ambiguous(sequences, items)
        if not self._options.ids and (ids := id_syntax.one_hot_ids(sequences, self._table.rows)):
            warn(
                "these look like one-hot vectors, but each 0 and 1 was looked up as an ID, as "
                f"torch would do. The ID is the place of the 1{retry(items=list(map(str, ids)))}"
            )
        shape = id_syntax.tensor_shape(" ".join(plain))
        return replace(self._resolver.resolve(sequences), shape=shape)

    def _in_ascii(self, texts: list[str]) -> list[str]:
        """Full-width digits are IDs, unless the vocabulary has them as tokens."""
        plain = list(map(id_syntax.in_ascii, texts))
        if plain == texts or not (
            self._options.ids or self._are_ids or not all(self._table.vocab.match(texts))
        ):
            return texts
        return plain

    def from_lines(self, lines: Lines) -> Batch | None:
        """None while a list that was pasted over several lines is still open."""
        if self._options.text:
            return self._resolver.resolve_text(
                lines.texts, not self._options.no_special, lines.numbers
            )
        first = next((text for text in lines.texts if text), None)
        if self._are_ids is None and first is not None:
            (first,) = self._in_ascii([first])
            self._are_ids = id_syntax.starts_a_longer_list(first, False) or any(
                id_syntax.parse_ids(first) or ()
            )
        if not self._are_ids:
            has_empty = bool(self._table.vocab.tokens.find([""])[0])
            tokens = [[unescape_tsv(text)] if text or has_empty else [] for text in lines.texts]
            return self._resolver.resolve(tokens, lines.numbers)
        sequences, numbers = self._ids_in_lines(lines)
        sequences = self._with_own_ids(sequences)
        self._warn_if_ambiguous(sequences, lines.texts[:1])
        if not sequences:
            return None
        # Several tensors, or one among other lines, are only so many sequences.
        shape = self._last_shape if numbers[0] == numbers[-1] else None
        return replace(self._resolver.resolve(sequences, numbers), shape=shape)

    def finish(self) -> None:
        if self._open_list:
            raise EmbcliError(
                f"standard input, line {self._open_since}: this list is never closed",
                "Add the missing ].",
            )
        self._resolver.report()

    def _ids_in_arguments(self, items: list[str]) -> list[list[int]] | None:
        # A token such as "," or " " among numbers is no separator.
        separate_words = not all(re.search(r"[^\s,]", item) for item in items)
        sequences = None if separate_words else id_syntax.parse_ids(" ".join(items))
        if not self._options.ids:
            return sequences if any(sequences or ()) else None
        if sequences is None:
            culprit = next((item for item in items if not id_syntax.is_id(item)), "")
            raise EmbcliError(
                f"{quoted(culprit)} is not an ID",
                "An ID is a whole number with no leading zero. For tokens, leave "
                f"{option('ids', True)} out.",
            )
        return sequences

    def _ids_in_lines(self, lines: Lines) -> tuple[list[list[int]], Sequence[int]]:
        self._last_shape = None
        if not self._open_list and (plain := id_syntax.parse_plain_lines(lines.texts)):
            return plain, lines.numbers
        sequences: list[list[int]] = []
        numbers: list[int] = []
        for number, line in zip(lines.numbers, lines.texts, strict=True):
            text = self._completed(id_syntax.in_ascii(line), number)
            if text is None:
                continue
            parsed, self._last_shape = id_syntax.parse_ids(text), id_syntax.tensor_shape(text)
            if parsed is None:
                raise EmbcliError(
                    f"standard input, line {self._open_since}: {quoted(text)} is not IDs",
                    f"If the lines are tokens, pass {option('tokens', True)}.",
                )
            sequences += parsed
            numbers += [self._open_since] * len(parsed)
        return sequences, numbers

    def _completed(self, line: str, number: int) -> str | None:
        """The line, joined to those before it that left a list open; None if it still is."""
        if not self._open_list:
            self._open_since, self._open_brackets, self._open_size = number, 0, 0
            if not id_syntax.starts_a_longer_list(line, self._options.ids):
                return line
        self._open_list.append(line)
        self._open_brackets += id_syntax.open_brackets(line)
        self._open_size += len(line) + 1
        limits.LINE_BYTES.check(
            self._open_size, f"standard input, the list on line {self._open_since}"
        )
        if self._open_brackets > 0:
            return None
        text, self._open_list = " ".join(self._open_list), []
        return text

    def _with_own_ids(self, sequences: list[list[int]]) -> list[list[int]]:
        if self._options.ids:
            return sequences
        moved = rows_of_own_ids(self._table, chain.from_iterable(sequences))
        if not moved:
            return sequences
        self._may_warn = False
        return [[moved.get(number, number) for number in sequence] for sequence in sequences]

    def _warn_if_ambiguous(self, sequences: list[list[int]], written: list[str]) -> None:
        """Warn once if what was read as IDs is also a token with another ID."""
        if not self._may_warn:
            return
        vocab = self._table.vocab
        given = list(dict.fromkeys(chain.from_iterable(sequences)))
        texts = [*written, *map(str, given)]
        # Download a large vocabulary for this warning only if the tokens at these IDs are numbers.
        if vocab.tokens.would_download(1) and not any(
            token and id_syntax.is_id(token) for token in vocab.tokens.at(given)
        ):
            return
        for text, ids in zip(texts, vocab.tokens.find(texts), strict=True):
            if not ids or text == str(ids[0]) or not any(id_syntax.parse_ids(text) or ()):
                continue
            token = vocab.token(int(text)) if id_syntax.is_id(text) else None
            reading = f"ID {text}" if id_syntax.is_id(text) else "a list of IDs"
            reading += "" if token is None else f" ({quoted(token)})"
            warn(
                f"{text} was read as {reading}, but is also a token, with ID {ids[0]}. "
                f"{option('ids', True)} or {option('tokens', True)} settles it"
            )
            self._may_warn = False
            return
