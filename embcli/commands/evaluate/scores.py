"""How well a table agrees with scored word pairs, and how many analogies it solves."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.lookup import spans
from embcli.analysis.neighbors import Search
from embcli.analysis.scores import Prepared, Scores, unit_rows
from embcli.core.matrix import best_for
from embcli.core.table import Table

# Maps each known word to all the IDs that spell it, in ascending order. Its vector is the first.
WordRows = dict[str, Sequence[int]]


class WordMatching(NamedTuple):
    ignore_case: bool = False
    leading_space: bool = False
    within: int | None = None

    def rows_of(self, table: Table, words: Iterable[str]) -> WordRows:
        vocab, stop = table.vocab, min(table.rows, self.within or table.rows)
        texts = {word: " " * self.leading_space + word for word in words}
        found: Sequence[Sequence[int]]
        if self.ignore_case:
            by_upper: dict[str, list[int]] = {text.upper(): [] for text in texts.values()}
            for row, token in zip(range(stop), vocab.tokens, strict=False):
                if token is not None and (text := vocab.readable(token, row).upper()) in by_upper:
                    by_upper[text].append(row)
            found = [by_upper[text.upper()] for text in texts.values()]
        else:
            found = [
                rows or (() if text.isascii() else vocab.match_normalised(text))
                for text, rows in zip(texts.values(), vocab.match([*texts.values()]), strict=True)
            ]
        kept = ([row for row in rows if row < stop] for rows in found)
        return {word: rows for word, rows in zip(texts, kept, strict=True) if rows}


def covered(lines: Sequence[Sequence[str]], rows: WordRows) -> NDArray[np.bool_]:
    return np.array([all(word in rows for word in line) for line in lines], dtype=bool)


def pair_cosines(table: Table, pairs: Sequence[Sequence[str]], rows: WordRows) -> Scores:
    """NaN for a pair with a word that is missing, zero or not finite."""
    cosines, places = np.full(len(pairs), np.nan), np.flatnonzero(covered(pairs, rows))
    ids = np.array([[rows[word][0] for word in pairs[at]] for at in places.tolist()], np.int64)
    matrix = best_for(table.matrix, ids.size)
    for span in spans(len(places), table.dim) if len(places) else ():
        left, right = (Prepared.of(matrix.rows(side), "cosine") for side in ids[span].T)
        cosines[places[span]] = left.scores(right)
    return cosines


def solved(
    table: Table, questions: Sequence[Sequence[str]], rows: WordRows, within: int | None
) -> NDArray[np.bool_]:
    """For each `a b c d`, whether d is the nearest row to b - a + c, other than those three."""
    is_correct, places = np.zeros(len(questions), bool), np.flatnonzero(covered(questions, rows))
    if not len(places):
        return is_correct
    search = Search(table.matrix.for_scanning(), k=1, within=within)
    for start in range(0, len(places), search.queries_per_pass):
        part = places[start : start + search.queries_per_pass]
        asked = [[rows[word] for word in questions[at]] for at in part]
        queries = np.zeros((len(part), table.dim))
        for term, sign in enumerate((-1, 1, 1)):
            ids = np.array([words[term][0] for words in asked], np.int64)
            for span in spans(len(ids), table.dim):
                queries[span] += sign * unit_rows(search.matrix.rows(ids[span]))
        answers = search.nearest(queries, [[*a, *b, *c] for a, b, c, _ in asked]).ids[:, 0]
        is_correct[part] = [
            row in words[3] for row, words in zip(answers.tolist(), asked, strict=True)
        ]
    return is_correct


def pearson(first: Scores, second: Scores) -> float | None:
    """None if either side is constant, or for fewer than three values: two always give ±1."""
    if len(first) < 3 or first.min() == first.max() or second.min() == second.max():
        return None
    sides = np.stack([side / np.abs(side).max() for side in (first, second)])
    left, right = (Prepared.of((side - side.mean())[None], "cosine") for side in sides)
    return float(left.scores(right)[0])


def spearman(first: Scores, second: Scores) -> float | None:
    return pearson(_ranks(first), _ranks(second))


def _ranks(values: Scores) -> Scores:
    """Equal values share the mean of their ranks."""
    _, groups, sizes = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(sizes) - (sizes - 1) / 2)[groups], dtype=np.float64)
