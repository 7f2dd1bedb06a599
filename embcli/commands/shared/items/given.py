"""The items of one call, wherever they come from.

Python passes values: an int is an ID, a str is a token, and a list of lists is a batch. The command
line passes `Written` text, which is parsed, and which may stand for standard input.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from math import prod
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
from embcli.core.messages import option, retry
from embcli.core.notices import note
from embcli.core.resolve import Item, Resolver, as_item, rows_of_own_ids, valid_id_array
from embcli.core.segment import Splitting, has_unspaced_script, split_text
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
                    "Add IDs (0 1). If the numbers are IDs, put a table first, such as random:4x5."
                    + _retry_as_ids(source),
                )
            raise EmbcliError(
                "no items were given",
                f'Add IDs (0 1 2), tokens (the cat) or {option("text")} "a sentence", '
                f"or pipe them in.{retry(items=['0', '1', '2'], text=False)}",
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
            table = table_of(source, options, seed_is_used=seed_is_used)
            return table, self._with_sentences_split(table)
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

    def _with_sentences_split(self, table: Table) -> "Items":
        """A quoted sentence is taken as text, unless it is a token or the user said what it is."""
        if not isinstance(self.given, Written) or self.options != ItemOptions():
            return self
        sentences = [item for item in self.given if _needs_splitting(item, table)]
        if not sentences:
            return self
        note(f"{quoted(sentences[0])} is not a token, so it was split, as {option('text')} does")
        return self.with_options(text=True)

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
        resolver = Resolver(table, self.options.missing, self.options.splitting)
        shape, ids = self._shape, valid_id_array(self.given, table.rows)
        are_positions = self.options.ids or table.contents.row_keys.own_ids is None
        if shape is not None and ids is not None and are_positions and not self.options.tokens:
            count, length = prod(shape[:-1]), prod(shape[-1:])
            positions = np.tile(np.arange(length), count)
            return Batch(ids.flatten(), np.full(count, length), positions, shape=shape), []
        sequences = self._sequences()
        sentences = [str(item) for sequence in sequences for item in sequence if self.options.text]
        if self.options.text:
            batch = resolver.resolve_text(sentences, not self.options.no_special)
        else:
            if not self.options.ids and (moved := rows_of_own_ids(table, chain(*sequences))):
                sequences = [[moved.get(item, item) for item in each] for each in sequences]
            batch = resolver.resolve(sequences)
        resolver.report()
        # An array of objects may hold lists, which its shape does not show.
        is_whole = shape is not None and prod(shape[:-1]) == len(sequences)
        return replace(batch, shape=shape if is_whole else None), sentences

    @property
    def _shape(self) -> tuple[int, ...] | None:
        is_array = hasattr(self.given, "shape") and hasattr(self.given, "dtype")
        return tuple(self.given.shape) if is_array and not self.options.text else None

    def _sequences(self) -> list[list[Item]]:
        shape = self._shape or ()
        values = _unpacked(self.given.reshape(-1, shape[-1]) if len(shape) > 2 else self.given)
        outer = list(map(_unpacked, values)) if isinstance(values, list) else [values]
        is_batch = bool(outer) and all(isinstance(inner, list) for inner in outer)
        sequences = outer if is_batch else [outer]
        return [[self._item(_unpacked(value)) for value in sequence] for sequence in sequences]

    def _item(self, value: Any) -> Item:
        if isinstance(value, list):
            raise EmbcliError(
                "the items are neither one sequence nor a batch of sequences",
                "Write [1, 2] or [[1, 2], [3]], or pass an array or a tensor of any shape.",
            )
        item = as_item(value)
        if self.options.ids and isinstance(item, str):
            raise EmbcliError(f"{quoted(item)} is not an ID", f"Leave {option('ids')} out.")
        if self.options.text and isinstance(item, int):
            raise EmbcliError(f"{item} is not a sentence", f"Leave {option('text')} out.")
        return str(item) if self.options.tokens else item


def _retry_as_ids(pasted: str) -> str:
    if "." in pasted.rpartition("tensor")[2] or "-" in pasted:
        return retry(items=["0", "1"])
    rows = 1 + max(map(int, re.findall("[0-9]{1,9}", pasted)), default=0)
    return retry(source=f"random:{rows}x5", items=[pasted], dim=None)


def _needs_splitting(item: str, table: Table) -> bool:
    is_spaced, vocab = len(item.split()) > 1, table.vocab
    if not (is_spaced or has_unspaced_script(item)) or table.contents.subwords or not len(vocab):
        return False
    # IDs in any notation, and king - man, are no sentence.
    if re.match(r"(?:\w+ = )?[\w.]*[(\[]|\S+ [-+] |[\W\d]*$", item) or item in table:
        return False
    # Without spaces, it may just be a word that the table lacks.
    return (
        is_spaced or bool(vocab.tokenizer) or all(vocab.match(split_text(item, vocab, Splitting())))
    )


def _unpacked(value: Any) -> Any:
    """A list for any container, and a plain Python value for a scalar."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__array__"):  # Iterating over a data frame would give its column names.
        return np.asarray(value).tolist()
    is_container = hasattr(value, "__iter__") and not isinstance(value, str | bytes | Mapping)
    return list(value) if is_container else value
