"""The items of one call, wherever they come from.

Python passes values: an int is an ID, a str is a token, and a list of lists is a batch. The command
line passes `Written` text, which is parsed, and which may stand for standard input.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from embcli.commands.shared.calls import pick
from embcli.commands.shared.items.stdin_lines import stdin_is_terminal, stdin_lines
from embcli.commands.shared.items.written import ItemOptions, WrittenItemReader
from embcli.commands.shared.opening import SourceLike, is_stdin, open_options, table_of
from embcli.core.batch import Batch
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted, to_bytes
from embcli.core.frozen import frozen
from embcli.core.messages import option
from embcli.core.resolve import Item, Resolver, as_item, valid_id_array
from embcli.core.table import Table
from embcli.sources.files import STDIN
from embcli.sources.inline import THE_TEXT, is_pasted, read_text
from embcli.sources.source import Source

# An ID, a token, a sequence of them, a batch of sequences, an array or a tensor.
ItemsLike = Any


def as_typed(argument: str) -> str:
    """Decode an argument as UTF-8, even where the locale has another encoding."""
    return from_bytes(to_bytes(argument))


class Written(tuple[str, ...]):
    """Items as they were typed. A lone dash, or no item at all, stands for standard input."""

    @classmethod
    def of(cls, arguments: Sequence[str] | None) -> "Written":
        return cls(map(as_typed, arguments or ()))


@frozen
class Items:
    given: ItemsLike
    options: ItemOptions
    stdin_option: str | None = None  # an option whose file is standard input

    @classmethod
    def of(cls, items: ItemsLike, options: Mapping[str, Any]) -> "Items":
        """`text=` may hold the sentences themselves, in place of True."""
        own = pick(ItemOptions, options)
        if own.get("text") is None:
            own["text"] = False
        if not isinstance(own["text"], bool):
            if items is not None:
                raise EmbcliError(
                    f"there are items, and sentences in {option('text')} too", "Give one of them."
                )
            items, own["text"] = own["text"], True
        piped = (name for name in ("vocab", "tokenizer", "metadata") if is_stdin(options.get(name)))
        return cls(items, ItemOptions(**own), next(piped, None))

    @property
    def are_absent(self) -> bool:
        return self.given is None or (isinstance(self.given, Written) and not self.given)

    @property
    def come_from_stdin(self) -> bool:
        return isinstance(self.given, Written) and self.given in ((), (STDIN,))

    def with_options(self, **changes: Any) -> "Items":
        return replace(self, options=replace(self.options, **changes))

    def check_available(self, source: object, has_default: bool = False) -> None:
        """Call this before opening the source, which could drain standard input."""
        if self.are_absent and has_default:
            return
        if self.come_from_stdin and (self.stdin_option or is_stdin(source)):
            other = option(self.stdin_option) if self.stdin_option else "the source"
            raise EmbcliError(
                f"{other} and the items cannot both be standard input",
                "Give the items as arguments.",
            )
        if self.given is None:
            raise EmbcliError(
                "no items were given",
                f'Pass IDs ([0, 1, 2]), tokens (["the", "cat"]) or {option("text", "a sentence")}.',
            )
        if self.are_absent and stdin_is_terminal():
            if isinstance(source, str) and is_pasted(source):
                raise EmbcliError(
                    "the pasted numbers were taken as a table's weights, and no items were given",
                    "Add IDs (0 1). If the numbers are IDs, put a table first, such as random:4x5.",
                )
            raise EmbcliError(
                "no items were given",
                f'Add IDs (0 1 2), tokens (the cat) or {option("text")} "a sentence", '
                "or pipe them in.",
            )

    def with_table(
        self,
        source: "SourceLike | None",
        options: Mapping[str, Any],
        has_default: bool = False,
        seed_is_used: bool = False,
    ) -> tuple[Table, "Items"]:
        """Open the source. With none, make a random table for the words of the text."""
        if source is not None:
            self.check_available(source, has_default)
            return table_of(source, options, seed_is_used=seed_is_used), self
        if not self.options.text:
            raise EmbcliError(
                "there is no source",
                f"Name one, such as sample:tiny, or pass {option('text', 'a sentence')}.",
            )
        self.check_available(source)
        items = self
        if self.come_from_stdin:
            # The vocabulary is made from the whole text, so read all of it before any lookup.
            items = replace(self, given=[text for lines in stdin_lines() for text in lines.texts])
        opening = open_options(options)
        opening.reject(("source_format", "member", "tokenizer"), "there is no source")
        sentences = [str(item) for sequence in items._sequences() for item in sequence]
        contents = read_text(sentences, self.options.splitting)
        return Source(THE_TEXT, contents, opening).table(), items

    def reject_options(self) -> None:
        """For a function that was given no items, and makes up its own."""
        if given := [name for name, setting in vars(self.options).items() if setting]:
            from_stdin = ", or - to read them from standard input" if self.come_from_stdin else ""
            raise EmbcliError(
                f"{option(given[0])} can have no effect: no items were given",
                f"Add some{from_stdin}.",
            )

    def batch(self, table: Table) -> Batch:
        """All the items at once."""
        return Batch.joined(list(self.batches(table)))

    def batches(self, table: Table) -> Iterator[Batch]:
        """The items as they arrive."""
        return (batch for batch, _ in self.batches_with_text(table))

    def batches_with_text(self, table: Table) -> Iterator[tuple[Batch, Sequence[str]]]:
        """The same, and with `text` also the sentence that each sequence was made from."""
        if not isinstance(self.given, Written):
            yield self._from_values(table)
            return
        reader = WrittenItemReader(table, self.options)
        if not self.come_from_stdin:
            yield reader.from_arguments(self.given), self.given
        else:
            for lines in stdin_lines():
                if batch := reader.from_lines(lines):
                    yield batch, lines.texts
        reader.finish()

    def _from_values(self, table: Table) -> tuple[Batch, Sequence[str]]:
        resolver, ids = (
            Resolver(table, self.options.missing, self.options.splitting),
            valid_id_array(self.given, table.rows),
        )
        if ids is not None and ids.ndim <= 2 and not (self.options.tokens or self.options.text):
            count, length = np.atleast_2d(ids).shape
            lengths = np.full(count, length, np.int64)
            return Batch(ids.flatten(), lengths, np.tile(np.arange(length), count)), []
        sequences = self._sequences()
        sentences = [str(item) for sequence in sequences for item in sequence if self.options.text]
        if self.options.text:
            batch = resolver.resolve_text(sentences, not self.options.no_special)
        else:
            batch = resolver.resolve(sequences)
        resolver.report()
        return batch, sentences

    def _sequences(self) -> list[list[Item]]:
        values = _unpacked(self.given)
        outer = list(map(_unpacked, values)) if isinstance(values, list) else [values]
        is_batch = bool(outer) and all(isinstance(inner, list) for inner in outer)
        sequences = outer if is_batch else [outer]
        return [[self._item(_unpacked(value)) for value in sequence] for sequence in sequences]

    def _item(self, value: Any) -> Item:
        if isinstance(value, list):
            raise EmbcliError(
                "the items are neither one sequence nor a batch of sequences",
                "Write [1, 2] or [[1, 2], [3]]. Table.lookup takes an array of any shape.",
            )
        item = as_item(value)
        if self.options.ids and isinstance(item, str):
            raise EmbcliError(f"{quoted(item)} is not an ID", f"Leave {option('ids')} out.")
        if self.options.text and isinstance(item, int):
            raise EmbcliError(f"{item} is not a sentence", f"Leave {option('text')} out.")
        return str(item) if self.options.tokens else item


def _unpacked(value: Any) -> Any:
    """A list for any container, and a plain Python value for a scalar."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__array__"):  # Iterating over a data frame would give its column names.
        return np.asarray(value).tolist()
    is_container = hasattr(value, "__iter__") and not isinstance(value, str | bytes | Mapping)
    return list(value) if is_container else value
