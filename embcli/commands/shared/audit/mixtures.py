"""Whether a row is a weighted sum of a few older rows, as it is until its token is trained.

Tools start a new token at the mean of the pieces that it used to split into, or of some other text.
The first are found among the tokens inside its text. The second need a search of the table.
"""

import unicodedata
from collections.abc import Mapping
from itertools import chain

import numpy as np

from embcli.analysis.neighbors import Search
from embcli.analysis.norms import row_norms
from embcli.commands.shared.audit.value_stats import Floats, Mask, ValueStats
from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids
from embcli.core.escapes import to_bytes
from embcli.core.spelling import stored_forms
from embcli.core.table import Table
from embcli.core.vocab import Vocab

LEAST_WIDTH = 16  # In a narrower table, a few rows can add up to another by chance.
# After even a little training, a row's relative distance from its pieces' span exceeds this.
_LEAST_RESIDUAL = 1e-3
_LONGEST_TOKEN, _LONGEST_PIECE = 48, 16
# A sum that holds for whole rows holds in any of their columns, so a few are enough to test it.
_COLUMNS, _BATCH = 160, 128
_MOST_SEARCHED, _POOL, _MOST_TERMS = 32, 96, 16
# A pass over a wide table is slow, so there it is repeated only for rows that are half explained.
_PASSES, _WIDE = 3, 2048
_CONTROLS = 5


def made_of_pieces(
    table: Table, stats: ValueStats, token_ids: Mapping[str, int], ids: Ids, added: Ids
) -> Mask:
    """Which of `ids` are sums of their pieces. A later token of `added` is no piece."""
    columns = np.unique(np.linspace(0, table.dim - 1, _COLUMNS).astype(np.int64))
    new, most = set(added.tolist()), len(columns) // 2
    terms = []
    for row, token in zip(ids.tolist(), table.vocab.tokens.at(ids.tolist()), strict=True):
        pieces = _pieces(table.vocab.readable(token or "", row), table.vocab, token_ids)
        older = (each for each in pieces if each < (row if each in new else table.rows))
        terms.append([row, *older][: 1 + most])
    needed = np.unique(np.fromiter(chain.from_iterable(terms), np.int64))
    values = np.zeros((len(needed) + 1, len(columns)))  # The last row, of zeros, pads a batch.
    for start in range(0, len(needed), 1024):
        rows = table.matrix.rows(needed[start : start + 1024])[:, columns]
        values[start : start + len(rows)] = _unit(rows.astype(np.float64))
    found, order = np.zeros(len(ids), np.bool_), np.argsort(list(map(len, terms)))
    for start in range(0, len(ids), _BATCH):
        batch = order[start : start + _BATCH]
        size = len(terms[batch[-1]])
        padded = [terms[place] + [table.rows] * (size - len(terms[place])) for place in batch]
        rows = values[np.searchsorted(needed, padded)]
        gram = rows @ rows.transpose(0, 2, 1)
        # The ridge allows for the padding, and for pieces that are sums of other pieces.
        weights = np.linalg.solve(gram[:, 1:, 1:] + 1e-10 * np.eye(size - 1), gram[:, 1:, :1])
        explained = (weights * gram[:, 1:, :1]).sum(axis=(1, 2))
        found[batch] = 1 - explained < max(_LEAST_RESIDUAL, stats.step) ** 2
    return found


def _pieces(text: str, vocab: Vocab, token_ids: Mapping[str, int]) -> list[int]:
    """The old split is not recorded, so every token inside the text counts, the longest first."""
    text = text[:_LONGEST_TOKEN]
    forms, spans = {text, text.lower()}, set[str]()
    if vocab.spelling == "plain":  # as an uncased tokenizer would read it
        letters = unicodedata.normalize("NFD", text.lower())
        forms.add("".join(each for each in letters if not unicodedata.combining(each)))
    else:  # In its stored form a piece may be part of a character.
        forms = {stored_forms(f" {form.removeprefix(' ')}", vocab.spelling)[0] for form in forms}
    for form in forms:
        spans.update(
            form[start:stop]
            for stop in range(1, len(form) + 1)
            for start in range(max(0, stop - _LONGEST_PIECE), stop)
        )
    if vocab.spelling == "plain":
        spans.update([f"##{span}" for span in spans])
    elif vocab.spelling == "sentencepiece":
        lacking = "".join(each for each in text.replace(" ", "") if each not in token_ids)
        spans.update(f"<0x{byte:02X}>" for byte in to_bytes(lacking))
    pieces = sorted(sorted(spans & token_ids.keys()), key=len, reverse=True)
    return [token_ids[piece] for piece in pieces]


def made_of_older_rows(table: Table, stats: ValueStats, ids: Ids, added: Ids) -> tuple[Ids, int]:
    """Those of `ids` that are sums of any few older rows, and how many were not searched for.

    A search is slow. Of many rows it tries the latest and a sample, and the rest if any is a sum.
    """
    if not len(ids) or table.dim < LEAST_WIDTH:
        return ids[:0], 0
    half = _MOST_SEARCHED // 2
    first = np.union1d(ids[np.linspace(0, len(ids) - 1, half).astype(np.int64)], ids[-half:])
    first = ids if len(ids) <= _MOST_SEARCHED else first
    found, rest = _sums_among(table, stats, first, added), np.setdiff1d(ids, first)
    if not len(found):
        return found, len(rest)
    # In a table of low rank, every row is a sum of a few others.
    old = np.setdiff1d(np.flatnonzero(stats.live), added)
    controls = old[len(old) // (2 * _CONTROLS) :: 1 + len(old) // _CONTROLS]
    if 2 * len(_sums_among(table, stats, controls, added)) > len(controls):
        return ids[:0], len(ids)
    batches = (rest[start : start + 512] for start in range(0, len(rest), 512))
    return np.concatenate([found, *(_sums_among(table, stats, b, added) for b in batches)]), 0


def _sums_among(table: Table, stats: ValueStats, ids: Ids, added: Ids) -> Ids:
    """Matching pursuit. Each pass looks for the rows nearest to what is not yet explained."""
    targets = table.matrix.rows(ids).astype(np.float64)
    limits = max(_LEAST_RESIDUAL, stats.step) * row_norms(targets)
    residuals = targets - stats.centroid
    terms = [ids[:0]] * len(ids)
    search = Search(table.matrix, _POOL, center=stats.centroid, progress_label="scoring")
    promising = row_norms(residuals) / 2 if table.dim >= _WIDE else np.inf
    places = np.arange(len(ids))
    for _ in range(_PASSES):
        pools = search.nearest(residuals[places]).ids
        for place, pool in zip(places, pools, strict=True):
            row = ids[place]
            is_newer = (pool == row) | ((pool > row) & np.isin(pool, added))
            pool = np.union1d(terms[place], pool[(pool != NO_ROW) & ~is_newer])
            rows = np.vstack([stats.centroid, table.matrix.rows(pool)])
            chosen, residuals[place] = _best_terms(targets[place], _unit(rows), limits[place])
            terms[place] = pool[chosen[1:] - 1]
        left = row_norms(residuals)
        places = np.flatnonzero((left >= limits) & (left < promising))
    return ids[left < limits]


def _best_terms(target: Floats, rows: Floats, limit: float) -> tuple[Ids, Floats]:
    """Take the first row, then whichever explains most of the rest. Also returns the residual."""
    along, unused = rows @ target, np.ones(len(rows))
    most = 1 + min(_MOST_TERMS, len(target) // 4)
    # Each line holds every row's coordinate on one axis of the span of the chosen rows.
    axes, chosen, best, left = np.zeros((most, len(rows))), [], 0, target @ target
    for step in range(most):
        chosen.append(best)
        length = np.sqrt(unused[best])
        axes[step] = (rows @ rows[best] - axes[:, best] @ axes) / length
        share = along[best] / length
        along, unused, left = along - share * axes[step], unused - axes[step] ** 2, left - share**2
        gains = np.where(unused > 1e-8, along**2 / np.maximum(unused, 1e-8), 0)
        if left < limit**2 or not gains[best := int(gains.argmax())] > 0:
            break
    basis = rows[chosen]
    weights = np.linalg.lstsq(basis @ basis.T, basis @ target, rcond=None)[0]
    return np.array(chosen, np.int64), target - weights @ basis


def _unit(rows: Floats) -> Floats:
    """Rows of length 1. A row with no direction becomes zero."""
    with np.errstate(all="ignore"):
        units: Floats = rows / row_norms(rows)[:, None]
    units[~np.isfinite(units).all(axis=1)] = 0
    return units
