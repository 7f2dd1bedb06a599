"""What neighbors, similarity and plot compare: items or sentences, each as one vector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.lookup import pool
from embcli.analysis.scores import Metric, mean_row
from embcli.api.items.written import WrittenItemReader
from embcli.cli.flags.declare import flag, value
from embcli.cli.inputs.items import ItemFlags, given, read_batches
from embcli.core import limits
from embcli.core.batch import NO_ROW, Batch
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import display, from_bytes, quoted, to_bytes
from embcli.core.matrix import block_rows
from embcli.core.notices import note
from embcli.core.table import Table
from embcli.core.wording import listed
from embcli.output.report import TokenColumn

Center = Annotated[bool, flag("--center", "First take the table's mean row from every vector.")]


@dataclass(frozen=True)
class MetricFlags:
    SECTION = "Options"

    metric: Annotated[
        Metric, value("--metric", "NAME", "cosine, dot, or euclidean (a distance).")
    ] = "cosine"
    center: Center = False

    def __post_init__(self) -> None:
        if self.center and self.metric == "euclidean":
            raise EmbcliError("--center can have no effect on a distance", "Leave it out.")

    def center_of(self, table: Table) -> Values | None:
        return mean_row(table.matrix) if self.center else None

    def __str__(self) -> str:
        name = {"dot": "dot product", "euclidean": "distance"}.get(self.metric, self.metric)
        return f"{name}, with the mean row taken away" if self.center else name


@dataclass(frozen=True)
class Subjects:
    vectors: Values
    ids: Sequence[int | None]
    tokens: Sequence[str | None]  # or sentences
    own_rows: Sequence[Sequence[int]]  # what each was made from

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
        """Each token, or the ID as text where there is none."""
        ids, tokens = self.ids, self.tokens
        places = range(len(self)) if places is None else places
        return TokenColumn(
            [str(ids[at]) if tokens[at] is None else tokens[at] for at in places],
            table.vocab,
            [None if tokens[at] is None else ids[at] for at in places],
        )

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


def sentence_flags(flags: ItemFlags) -> ItemFlags:
    """[CLS] and the like are in every sentence, and would make all of them look alike."""
    return replace(flags, no_special=flags.text)


def read_argument(table: Table, argument: str, flags: ItemFlags) -> Subjects:
    """The value of an option, where a dash is a token and not standard input."""
    reader = WrittenItemReader(table, given(None, sentence_flags(flags)).options)
    batch = reader.from_arguments([from_bytes(to_bytes(argument))])
    reader.finish()
    if flags.text:
        return Subjects.of_sentences(table, batch, [argument])
    return Subjects.of_items(table, batch)


def read_subjects(
    table: Table, items: Sequence[str] | None, flags: ItemFlags, most: int
) -> Iterator[Subjects]:
    """The items or sentences as they arrive, at most `most` at a time."""
    if not flags.text:
        for batch in read_batches(table, items, flags):
            for start in range(0, len(batch.ids), most):
                yield Subjects.of_items(table, batch, slice(start, start + most))
        return
    for batch, texts in _sentences(table, items, flags):
        for start in range(0, len(texts), most):
            span = slice(start, start + most)
            yield Subjects.of_sentences(table, batch.sequences(span), texts[span])


def _sentences(
    table: Table, items: Sequence[str] | None, flags: ItemFlags
) -> Iterator[tuple[Batch, Sequence[str]]]:
    return given(items, sentence_flags(flags)).batches_with_text(table)


def read_all_subjects(table: Table, items: Sequence[str] | None, flags: ItemFlags) -> Subjects:
    parts, count = [], 0
    for part in read_subjects(table, items, flags, block_rows(table.dim)):
        parts.append(part)
        count += len(part)
        limits.COMPARED_VALUES.check(
            count * table.dim, f"{count:,} items x {table.dim:,} columns", "Use fewer items."
        )
    return Subjects.joined(table, parts)
