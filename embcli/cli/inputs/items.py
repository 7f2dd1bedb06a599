"""The ITEMS of a command: IDs, tokens or sentences, from arguments or standard input."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Annotated

import typer

from embcli.cli.flags.declare import flag, value
from embcli.cli.inputs import id_syntax
from embcli.cli.inputs.stdin_lines import Lines, stdin_is_terminal, stdin_lines
from embcli.core import limits
from embcli.core.batch import Batch
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted, to_bytes, unescape_tsv
from embcli.core.notices import warn
from embcli.core.resolve import Missing, Resolver
from embcli.core.table import Table
from embcli.sources.files import STDIN, STDIN_NAMES

Items = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[ITEMS]...", help="IDs, tokens, or with --text sentences. - reads standard input."
    ),
]


@dataclass(frozen=True)
class ItemFlags:
    SECTION = "Items"

    ids: Annotated[bool, flag("--ids", "The items are IDs.")] = False
    tokens: Annotated[bool, flag("--tokens", "The items are tokens, even 1990.")] = False
    text: Annotated[bool, flag("--text", "Each item is a sentence, to be split into tokens.")] = (
        False
    )
    no_special: Annotated[
        bool, flag("--no-special", "With --text, add no tokens such as [CLS].")
    ] = False
    missing: Annotated[
        Missing | None,
        value("--missing", "HOW", "For an item with no row: error, unk, zero or skip."),
    ] = None

    def __post_init__(self) -> None:
        if self.ids + self.tokens + self.text > 1:
            raise EmbcliError("--ids, --tokens and --text exclude one another", "Pass one of them.")
        if self.no_special and not self.text:
            raise EmbcliError("--no-special can have no effect without --text", "Add --text.")

    def refuse_all(self) -> None:
        """For a command that was given no items, and makes up its own."""
        given = [name for name, setting in vars(self).items() if setting]
        if given:
            raise EmbcliError(
                f"--{given[0]} can have no effect: no items were given",
                "Add some, or - to read them from standard input.",
            )


def reads_stdin(items: Sequence[str] | None) -> bool:
    """For a command that has no default items."""
    return not items or list(items) == [STDIN]


def check_stdin(source: str, items: Sequence[str] | None, has_default: bool = False) -> None:
    """Call this before opening the source, which would drain standard input."""
    if not reads_stdin(items) or (has_default and not items):
        return
    if source in STDIN_NAMES:
        raise EmbcliError(
            "the source and the items cannot both be standard input", "Give the items as arguments."
        )
    if not items and stdin_is_terminal():
        raise EmbcliError(
            "no items were given",
            'Add IDs (0 1 2), tokens (the cat) or --text "a sentence", or pipe them in.',
        )


def read_batch(table: Table, items: Sequence[str] | None, flags: ItemFlags) -> Batch:
    """All the items at once."""
    return Batch.joined(list(read_batches(table, items, flags)))


def read_batches(table: Table, items: Sequence[str] | None, flags: ItemFlags) -> Iterator[Batch]:
    """The items as they arrive."""
    reader = ItemReader(table, flags)
    if reads_stdin(items):
        yield from filter(None, map(reader.from_lines, stdin_lines()))
    else:
        yield reader.from_arguments(items or ())
    reader.finish()


class ItemReader:
    """Decides once between IDs and tokens, and counts what was missing."""

    def __init__(self, table: Table, flags: ItemFlags) -> None:
        self._table, self._flags = table, flags
        self._resolver = Resolver(table, flags.missing)
        self._are_ids = True if flags.ids else False if flags.tokens else None
        self._may_warn = not flags.ids and len(table.vocab) > 0
        self._open_list: list[str] = []
        self._open_since = self._open_brackets = self._open_size = 0

    def from_arguments(self, arguments: Sequence[str]) -> Batch:
        # A locale that is not UTF-8 hands over the bytes of each character one by one.
        items = [from_bytes(to_bytes(argument)) for argument in arguments]
        if self._flags.text:
            return self._resolver.resolve_text(items, not self._flags.no_special)
        sequences = None if self._flags.tokens else self._ids_in_arguments(items)
        if sequences is None:
            return self._resolver.resolve([items])
        self._mind_ambiguity(sequences, items)
        return self._resolver.resolve(sequences)

    def from_lines(self, lines: Lines) -> Batch | None:
        """None while a list that was pasted over several lines is still open."""
        if self._flags.text:
            return self._resolver.resolve_text(
                lines.texts, not self._flags.no_special, lines.numbers
            )
        first = next((text for text in lines.texts if text), None)
        if self._are_ids is None and first is not None:
            self._are_ids = id_syntax.starts_a_longer_list(first, False) or any(
                id_syntax.parse_ids(first) or ()
            )
        if not self._are_ids:
            has_empty = bool(self._table.vocab.tokens.find([""])[0])
            tokens = [[unescape_tsv(text)] if text or has_empty else [] for text in lines.texts]
            return self._resolver.resolve(tokens, lines.numbers)
        sequences, numbers = self._ids_in_lines(lines)
        self._mind_ambiguity(sequences, lines.texts[:1])
        return self._resolver.resolve(sequences, numbers) if sequences else None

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
        if not self._flags.ids:
            return sequences if any(sequences or ()) else None
        if sequences is None:
            culprit = next((item for item in items if not id_syntax.is_id(item)), "")
            raise EmbcliError(
                f"{quoted(culprit)} is not an ID",
                "An ID is a whole number with no leading zero. For tokens, leave --ids out.",
            )
        return sequences

    def _ids_in_lines(self, lines: Lines) -> tuple[list[list[int]], Sequence[int]]:
        if not self._open_list and (plain := id_syntax.parse_plain_lines(lines.texts)):
            return plain, lines.numbers
        sequences: list[list[int]] = []
        numbers: list[int] = []
        for number, line in zip(lines.numbers, lines.texts, strict=True):
            text = self._completed(line, number)
            if text is None:
                continue
            parsed = id_syntax.parse_ids(text)
            if parsed is None:
                raise EmbcliError(
                    f"standard input, line {self._open_since}: {quoted(text)} is not IDs",
                    "If the lines are tokens, pass --tokens.",
                )
            sequences += parsed
            numbers += [self._open_since] * len(parsed)
        return sequences, numbers

    def _completed(self, line: str, number: int) -> str | None:
        """The line, joined to those before it that left a list open; None if it still is."""
        if not self._open_list:
            self._open_since, self._open_brackets, self._open_size = number, 0, 0
            if not id_syntax.starts_a_longer_list(line, self._flags.ids):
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

    def _mind_ambiguity(self, sequences: list[list[int]], written: list[str]) -> None:
        """Warn once if what was read as IDs is also a token with another ID."""
        if not self._may_warn:
            return
        vocab = self._table.vocab
        texts = [*written, *map(str, dict.fromkeys(chain.from_iterable(sequences)))]
        for text, ids in zip(texts, vocab.tokens.find(texts), strict=True):
            if not ids or text == str(ids[0]) or not any(id_syntax.parse_ids(text) or ()):
                continue
            token = vocab.token(int(text)) if id_syntax.is_id(text) else None
            reading = f"ID {text}" if id_syntax.is_id(text) else "a list of IDs"
            reading += "" if token is None else f" ({quoted(token)})"
            warn(
                f"{text} was read as {reading}, but is also a token, with ID {ids[0]}. "
                "--ids or --tokens settles it"
            )
            self._may_warn = False
            return
