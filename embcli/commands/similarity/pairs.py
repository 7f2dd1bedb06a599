"""The pairs of `similarity`: a list from Python, or two items on each line of standard input."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from embcli.analysis.lookup import spans
from embcli.commands.shared.items import id_syntax
from embcli.commands.shared.items.given import Items
from embcli.commands.shared.items.stdin_lines import Lines, stdin_lines
from embcli.commands.shared.items.subjects import Subjects, without_special_tokens
from embcli.commands.shared.items.written import WrittenItemReader
from embcli.core.batch import Batch
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.wording import counted
from embcli.formats.sheets.sheet_cells import fields

# The first items of some pairs, and their second items.
Pairs = tuple[Subjects, Subjects]


def read_pairs(table: Table, given: Items) -> Iterator[Pairs]:
    given = without_special_tokens(given)
    return _PairLines(table, given).read() if given.come_from_stdin else _from_list(table, given)


def _from_list(table: Table, given: Items) -> Iterator[Pairs]:
    pairs = _as_list(given.given)
    if pairs is None:
        raise _not_a_pair(given.given)
    cells = []
    for pair in pairs:
        if (items := _as_list(pair)) is None or len(items) != 2:
            raise _not_a_pair(pair)
        cells += items
    if not cells:
        return
    # Each item is a sequence of its own, so a skipped item leaves an empty sequence in its place.
    batch = replace(given, given=[[cell] for cell in cells]).batch(table)
    are_sentences = bool(given.options.text)
    is_complete = np.asarray((batch.lengths.reshape(-1, 2) > 0).all(axis=1) | are_sentences)
    firsts = 2 * np.flatnonzero(is_complete)
    for span in spans(len(firsts), table.dim):
        left, right = (
            _subjects(table, batch, cells, (firsts[span] + side).tolist(), are_sentences)
            for side in (0, 1)
        )
        yield left, right


def _as_list(value: Any) -> list[Any] | None:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if hasattr(value, "__iter__") and not isinstance(value, str) else None


def _not_a_pair(value: object) -> EmbcliError:
    return EmbcliError(
        f"{option('pairs')} needs a list of pairs, and {value!r:.60} is not a pair",
        'Write [("king", "queen"), ("cat", "dog")].',
    )


def _subjects(
    table: Table, batch: Batch, texts: list[str], places: list[int], are_sentences: bool
) -> Subjects:
    chosen = Batch.joined([batch.sequences(slice(at, at + 1)) for at in places])
    if are_sentences:
        return Subjects.of_sentences(table, chosen, [texts[at] for at in places])
    return Subjects.of_items(table, chosen)


class _PairLines:
    """Two items on each line. The first pair decides between IDs and tokens."""

    def __init__(self, table: Table, given: Items) -> None:
        self._table, self._options = table, given.options
        self._items: WrittenItemReader | None = None

    def read(self) -> Iterator[Pairs]:
        table, are_sentences = self._table, bool(self._options.text)
        for lines in stdin_lines():
            cells = [self._split(*line) for line in zip(lines.texts, lines.numbers, strict=True)]
            if self._items is None:
                continue
            sides = [[pair[side] for pair in cells] for side in (0, 1)]
            left, right = (
                self._items.from_lines(Lines(lines.first_number, texts))
                or Batch.of([[]] * len(texts))
                for texts in sides
            )
            kept = np.array([any(pair) for pair in cells])
            if not are_sentences:
                # If one item of a pair is skipped as unknown, the whole pair is.
                kept &= (left.lengths > 0) & (right.lengths > 0)
            places = np.flatnonzero(kept).tolist()
            for span in spans(len(places), table.dim):
                yield (
                    _subjects(table, left, sides[0], places[span], are_sentences),
                    _subjects(table, right, sides[1], places[span], are_sentences),
                )
        if self._items:
            self._items.finish()

    def _split(self, text: str, line: int) -> list[str]:
        if not text.strip():
            return ["", ""]
        cells = text.split("\t") if "\t" in text or self._options.text else fields(text)
        where = f"standard input, line {line}"
        if len(cells) != 2 or not all(cells):
            raise EmbcliError(
                f"{where}: {quoted(text)} is {counted(sum(map(bool, cells)), 'item')}, not a pair",
                "Put one tab between the two. To drop further columns, use cut -f1,2.",
            )
        are_ids = all(map(id_syntax.is_id, cells))
        if self._items is None:
            if not (are_ids or self._options.ids or self._options.text):
                self._options = replace(self._options, tokens=True)
            self._items = WrittenItemReader(self._table, self._options)
        if not (are_ids or self._options.tokens or self._options.text):
            raise EmbcliError(
                f"{where}: {quoted(text)} is not two IDs",
                f"If the pairs are tokens, pass {option('tokens', True)}.",
            )
        return cells
