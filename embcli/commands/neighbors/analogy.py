"""The terms of an analogy, which `neighbors` adds to each query or subtracts from it."""

from dataclasses import replace
from itertools import chain

import numpy as np

from embcli.analysis.neighbors import Search
from embcli.analysis.scores import Prepared, Scores, centred, unit_rows
from embcli.commands.shared.items.given import Items, ItemsLike
from embcli.commands.shared.items.subjects import Subjects, read_terms
from embcli.core.errors import EmbcliError
from embcli.core.table import Table

OTHER_ITEMS = "Choose other items. `embcli lookup` shows their values."


class Analogy:
    """Adds the terms to each query. With no terms, it only applies the search's centring."""

    def __init__(
        self, table: Table, search: Search, given: Items, plus: ItemsLike, minus: ItemsLike
    ) -> None:
        self._table, self._search = table, search
        self._offset, self._own_rows, self.wording = np.zeros(table.dim), list[int](), ""
        for sign, terms in (("+", plus), ("-", minus)):
            for term in read_terms(table, replace(given, given=terms)):
                self._add(sign, term)

    @staticmethod
    def has_terms(plus: ItemsLike, minus: ItemsLike) -> bool:
        return any(
            terms is not None and (not isinstance(terms, list | tuple) or len(terms) > 0)
            for terms in (plus, minus)
        )

    def applied(self, queries: Subjects) -> Subjects:
        if not self.wording:
            return replace(queries, vectors=centred(queries.vectors, self._search.center))
        own_rows = [[*rows, *self._own_rows] for rows in queries.own_rows]
        return replace(queries, vectors=self._scaled(queries) + self._offset, own_rows=own_rows)

    def alone(self) -> Subjects:
        """The sum of the terms, as one query."""
        name = self.wording.removeprefix("+ ")
        return Subjects(self._offset[None], [None], [name], [self._own_rows])

    def _add(self, sign: str, term: Subjects) -> None:
        vectors = self._scaled(term)
        if not (usable := Prepared.of(vectors, "dot").usable).all():
            cause = term.unusable(self._table, usable)
            raise EmbcliError(f"{cause}, so the analogy has no answer", OTHER_ITEMS)
        self._offset += vectors.sum(axis=0) * (1 if sign == "+" else -1)
        self._own_rows += chain.from_iterable(term.own_rows)
        self.wording = " ".join(
            [self.wording, *(f"{sign} {label}" for label in term.labels(self._table))]
        ).strip()

    def _scaled(self, subjects: Subjects) -> Scores:
        """Unit vectors, as in gensim. For Euclidean distance, the vectors keep their lengths."""
        vectors = centred(subjects.vectors, self._search.center)
        keep_scale = self._search.metric == "euclidean"
        return vectors.astype(np.float64) if keep_scale else unit_rows(vectors)
