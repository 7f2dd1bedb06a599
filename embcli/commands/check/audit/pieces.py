"""Whether a new token's row is still made of the rows of the pieces that it used to split into."""

import numpy as np

from embcli.commands.check.audit.value_stats import Mask
from embcli.core.dtypes import Ids
from embcli.core.table import Table

_LONGEST_TOKEN, _LONGEST_PIECE = 48, 16
_TRIED_FIRST = 24
# After even a little training, a row's relative distance from its pieces' span exceeds this.
_LEAST_RESIDUAL = 1e-3


def made_of_pieces(table: Table, ids: Ids, step: float) -> Mask:
    """`step` is the table's relative precision."""
    found = np.zeros(len(ids), np.bool_)
    tolerance = max(_LEAST_RESIDUAL, step)

    def test(places: Ids) -> None:
        found[places] = [_is_spanned(table, int(row), tolerance) for row in ids[places]]

    # One tool starts all its new rows in one way, so a few rows show whether to test the rest.
    everywhere = np.arange(len(ids))
    first = np.union1d(everywhere[:: 1 + len(ids) // _TRIED_FIRST], everywhere[-8:])
    test(first)
    if found.any():
        test(np.setdiff1d(everywhere, first))
    return found


def _is_spanned(table: Table, token_id: int, tolerance: float) -> bool:
    """Whether the row is a weighted sum of its pieces' rows.

    The old split is not recorded, so every token that is part of its text counts as a piece.
    """
    pieces = _pieces(table, token_id)[: table.dim // 2]
    if not pieces:
        return False
    rows = table.matrix.rows(np.array([token_id, *pieces], np.int64)).astype(np.float64)
    if not np.isfinite(rows).all() or not rows[0].any():
        return False
    rows /= np.abs(rows).max()
    weights = np.linalg.lstsq(rows[1:].T, rows[0], rcond=None)[0]
    residual = np.linalg.norm(rows[0] - weights @ rows[1:])
    return bool(residual < tolerance * np.linalg.norm(rows[0]))


def _pieces(table: Table, token_id: int) -> list[int]:
    """The longest first, since those are the likeliest to have been used."""
    vocab = table.vocab
    text = vocab.readable(vocab.token(token_id) or "", token_id)[:_LONGEST_TOKEN]
    spans = {
        spelling[start : start + length]
        for spelling in (text, text.lower(), f" {text}")
        for start in range(len(spelling))
        for length in range(1, _LONGEST_PIECE)
    }
    texts = sorted(spans, key=lambda span: (-len(span), span))
    if vocab.spelling == "plain":
        texts = [form for span in texts for form in (span, f"##{span}")]
    matches = vocab.match(texts, readable_first=True)
    return list(
        dict.fromkeys(row for ids in matches for row in ids if row < min(token_id, table.rows))
    )
