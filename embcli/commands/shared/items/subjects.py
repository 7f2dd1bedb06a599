"""What neighbors, similarity and plot compare: items or sentences, each as one vector."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.lookup import pool
from embcli.commands.shared.items.given import Items, Written
from embcli.commands.shared.items.written import WrittenItemReader
from embcli.core import limits
from embcli.core.batch import NO_ROW, Batch
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.escapes import display, quoted
from embcli.core.matrix import CastMatrix, block_rows
from embcli.core.messages import option
from embcli.core.notices import note, progress
from embcli.core.table import Table
from embcli.core.wording import listed
from embcli.output.report import TokenColumn

Part = TypeVar("Part")


@dataclass(frozen=True)
class Subjects:
    """Vectors to compare, with their names. A sentence or a bare vector has no ID."""

    vectors: Values
    ids: Sequence[int | None]
    tokens: Sequence[str | None]  # or sentences
    own_rows: Sequence[Sequence[int]]  # the rows that each vector was made from

    @classmethod
    def named(cls, vectors: Values, names: Sequence[str]) -> "Subjects":
        """Vectors that are not the table's."""
        return cls(vectors, [None] * len(names), names, [()] * len(names))

    @classmethod
    def of_items(cls, table: Table, batch: Batch, span: slice = slice(None)) -> "Subjects":
        ids = [None if row == NO_ROW else row for row in batch.ids[span].tolist()]
        if table.contents.subwords and None in ids:
            note("words that are not in the vocabulary were made from subwords, and have no id")
        own_rows = [() if row is None else (row,) for row in ids]
        return cls(batch.vectors(table, span), ids, batch.tokens(table, span), own_rows)

    @classmethod
    def of_sentences(cls, table: Table, batch: Batch, texts: Sequence[str]) -> "Subjects":
        note("a sentence is the mean of its tokens' rows, without special tokens or padding")
        own_rows = [sorted(set(batch.ids[span].tolist()) - {NO_ROW}) for span in batch.spans]
        return cls(pool(table, batch, "mean")[0], [None] * len(texts), texts, own_rows)

    @classmethod
    def joined(cls, table: Table, parts: Sequence["Subjects"]) -> "Subjects":
        return cls(
            np.concatenate([np.empty((0, table.dim), np.float32), *(p.vectors for p in parts)]),
            [row for part in parts for row in part.ids],
            [token for part in parts for token in part.tokens],
            [rows for part in parts for rows in part.own_rows],
        )

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, places: Ids) -> "Subjects":
        return Subjects(
            self.vectors[places],
            [self.ids[at] for at in places],
            [self.tokens[at] for at in places],
            [self.own_rows[at] for at in places],
        )

    def names(self, table: Table, places: Sequence[int] | None = None) -> TokenColumn:
        if places is None:
            return names_of(table, self.ids, self.tokens)
        return names_of(table, [self.ids[at] for at in places], [self.tokens[at] for at in places])

    def labels(self, table: Table) -> list[str]:
        """The names as people read them."""
        return [display(name or "") for name in self.names(table).readable()]

    def unusable(self, table: Table, usable: NDArray[np.bool_], suffix: str = "") -> str:
        """The start of a message about the vectors that have no score."""
        places = np.flatnonzero(~usable).tolist()
        cited = dict.fromkeys(
            f"ID {self.ids[at]}{suffix}" if self.tokens[at] is None else quoted(name or "") + suffix
            for at, name in zip(places, self.names(table, places).readable(), strict=True)
        )
        if len(cited) == 1:
            return f"the vector of {listed([*cited])} is zero or not finite"
        return f"the vectors of {listed([*cited])} are zero or not finite"


def names_of(table: Table, ids: Sequence[int | None], tokens: Sequence[str | None]) -> TokenColumn:
    """Each token, or the ID as text where there is none."""
    both = list(zip(ids, tokens, strict=True))
    return TokenColumn(
        [str(row) if token is None else token for row, token in both],
        table.vocab,
        [None if token is None else row for row, token in both],
    )


def in_place_of_items(given: Items, name: str, setting: Any) -> tuple[Items, bool]:
    """Apply an option such as `pairs=`, whose value replaces the items. Also says if it was given.

    True, which is what the command line passes, means that standard input holds the value.
    """
    if setting is None or setting is False:
        return given, False
    if setting is not True and given.are_absent:
        return replace(given, given=setting), True
    if setting is True and given.come_from_stdin:
        return given, True
    if isinstance(given.given, Written):
        raise EmbcliError(
            f"{option(name)} reads standard input, and takes no items", f"Pipe the {name} in."
        )
    raise EmbcliError(
        f"{option(name)} holds the {name} themselves, and takes no items",
        f"Pass only {option(name)}, with a list or an array.",
    )


def require_no_items(given: Items, rival: str | None, allow_options: bool = False) -> None:
    """Refuse items beside `all`. `rival` names an option that was given in place of items."""
    if rival or not given.are_absent:
        other = option(rival) if rival else "items"
        raise EmbcliError(
            f"{option('all', True)} uses every row, and takes no {other}",
            "Pass one or the other.",
        )
    if not allow_options:
        reject_unused(vars(given.options), f"{option('all', True)} takes no items")


def every_row(table: Table, most: int) -> Iterator[Subjects]:
    with progress("searching", table.rows) as advance:
        for start in range(0, table.rows, most):
            ids = range(start, min(start + most, table.rows))
            vectors = table.matrix.read(ids.start, ids.stop)
            yield Subjects(vectors, ids, table.vocab.tokens.at(ids), [(row,) for row in ids])
            advance(len(ids))


def stored_for_python(given: Items, parts: Iterator[Part]) -> Iterable[Part]:
    """Keep the stream lazy for the command line. For Python, make a list that can be reread."""
    return parts if isinstance(given.given, Written) else list(parts)


def for_centring(table: Table, center: bool) -> Table:
    """With `center`, the table in float64, so that a sentence's mean is centred unrounded."""
    return replace(table, matrix=CastMatrix(table.matrix, "float64")) if center else table


def without_special_tokens(given: Items) -> Items:
    """Leave out [CLS] and the like, which would make all sentences look alike."""
    return given.with_options(no_special=bool(given.options.text))


def read_subjects(table: Table, given: Items, most: int) -> Iterator[Subjects]:
    """The items or sentences as they arrive, at most `most` at a time."""
    for batch, texts in without_special_tokens(given).batches_with_text(table):
        for start in range(0, len(texts if given.options.text else batch.ids), most):
            span = slice(start, start + most)
            if given.options.text:
                yield Subjects.of_sentences(table, batch.sequences(span), texts[span])
            else:
                yield Subjects.of_items(table, batch, span)


def read_all_subjects(table: Table, given: Items) -> Subjects:
    parts, count = [], 0
    for part in read_subjects(table, given, block_rows(table.dim)):
        parts.append(part)
        count += len(part)
        limits.COMPARED_VALUES.check(
            count * table.dim, f"{count:,} items x {table.dim:,} columns", "Use fewer items."
        )
    return Subjects.joined(table, parts)


def read_terms(table: Table, terms: Items) -> Iterator[Subjects]:
    """The values of an option such as `plus`. A dash is a token here, not standard input."""
    if not isinstance(terms.given, Written):
        yield from () if terms.are_absent else read_subjects(table, terms, block_rows(table.dim))
        return
    # Each is read alone, so that one may be an ID and the next a token.
    for term in terms.given:
        reader = WrittenItemReader(table, without_special_tokens(terms).options)
        batch = reader.from_arguments([term])
        reader.finish()
        if terms.options.text:
            yield Subjects.of_sentences(table, batch, [term])
        else:
            yield Subjects.of_items(table, batch)
