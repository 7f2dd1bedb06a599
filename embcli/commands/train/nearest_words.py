"""A few words' nearest neighbours, before and after training."""

import re
from collections.abc import Sequence

import numpy as np

from embcli.analysis.neighbors import Search
from embcli.core.batch import NO_ROW, Batch
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.matrix import Matrix
from embcli.core.messages import option
from embcli.core.suggest import close_tokens
from embcli.core.table import Table
from embcli.core.wording import listed
from embcli.output.report import Grid, TokenColumn

_WORDS, _NEIGHBORS = 6, 3
# The commonest words, up to this share of the vocabulary, are mostly grammar: that, with, from.
_GRAMMAR_SHARE = 0.02
_CONTENT_WORD = r" ?(?:[^\W\d_]{4,}|[\u30a1-\u30ff\u3400-\u9fff]+)"


def chosen_words(table: Table, wanted: Sequence[str] | None, batch: Batch) -> Ids:
    """The rows of the words that the user wants to see, or else of some typical ones."""
    if not wanted:
        return _typical_words(table, batch)
    vocab, ids = table.vocab, list[int]()
    for word in [
        part for each in wanted for part in ([each] if each in table else each.split(","))
    ]:
        # Among subwords, the text holds " king" and not the suffix "king".
        forms = vocab.match([word, f" {word}"], readable_first=True)
        used = [row for rows in forms for row in rows if row in batch.ids]
        if not used:
            close = listed([quoted(text) for text in close_tokens(word, vocab)], last="or")
            raise EmbcliError(
                f"{option('show')} {quoted(word)}: the text has no such word with a row",
                f"Did you mean {close}?" if close else "Name a word of the text.",
            )
        ids.append(max(used, key=lambda row: np.count_nonzero(batch.ids == row)))
    return np.array(list(dict.fromkeys(ids)), np.int64)


def _typical_words(table: Table, batch: Batch) -> Ids:
    """Frequent words that have a meaning of their own, as far as their spelling can tell."""
    ids, counts = np.unique(batch.ids, return_counts=True)
    ids = ids[np.argsort(-counts, kind="stable")][int(_GRAMMAR_SHARE * len(ids)) :][:1000]
    texts = TokenColumn.of(table.vocab, ids).readable()
    is_other = [not re.fullmatch(_CONTENT_WORD, text or "") for text in texts]
    return np.asarray(ids[np.argsort(is_other, kind="stable")][:_WORDS], np.int64)


def before_and_after(before: Table, after: Table, ids: Ids) -> Grid:
    """A row for each word and rank."""
    old, new = _nearest(before.matrix, ids), _nearest(after.matrix, ids)
    words, ranks = np.nonzero((old != NO_ROW) | (new != NO_ROW))

    def tokens(rows: Ids) -> TokenColumn:
        known = [None if row == NO_ROW else row for row in rows.tolist()]
        stored = [None if row is None else before.vocab.token(row) for row in known]
        return TokenColumn(stored, before.vocab, known)

    return Grid(
        {
            "id": ids[words],
            "token": tokens(ids[words]),
            "rank": ranks + 1,
            "before": tokens(old[words, ranks]),
            "after": tokens(new[words, ranks]),
        }
    )


def _nearest(matrix: Matrix, ids: Ids) -> Ids:
    return Search(matrix, _NEIGHBORS).nearest(matrix.rows(ids), ids[:, None].tolist()).ids
