"""Whether a tokenizer is the one that a token table was trained with."""

import numpy as np

from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix
from embcli.core.vocab import Vocab
from embcli.sources.models import model_config
from embcli.sources.models.model_config import Config

_FEWEST_PAIRS, _MOST_PAIRS = 200, 1000
# The share of words that lie nearer to their plural than to its neighbour in the table. It is
# one half by chance, and nearly 1 in a trained table.
_UNRELATED, _RELATED = 0.6, 0.8
# A cosine in standard deviations of chance, and the share of words that have one so high.
_CLOSE, _WITH_RELATIVES = 5, 0.02
_FOREIGN = "so the tokenizer seems to be another model's"
UNRELATED_PLURALS = f"words and their plurals have unrelated rows, {_FOREIGN}"


def why_foreign(vocab: Vocab, table: Matrix, config: Config) -> str | None:
    """The evidence that the tokenizer is another model's. None if there is none."""
    rows = table.shape[0]
    if (fits := rows_fit_words(vocab, table)) is not None:
        return None if fits else UNRELATED_PLURALS
    # Adding tokens to a tokenizer, or rows to a table, leaves the end token where it was.
    end_id = model_config.token_id(config, "eos_token_id")
    if end_id is None or end_id >= rows or vocab.end_id in (None, end_id):
        return None
    if len(vocab) <= end_id:
        return f"the model ends a text with ID {end_id}, which has no token, {_FOREIGN}"
    whole = vocab.special_ids | vocab.literal_ids
    has_other_size = len(vocab) < 0.9 * rows or not whole.issuperset(range(rows, len(vocab)))
    if has_other_size and end_id not in whole:
        return f"neither the end token nor the number of tokens fits the weights, {_FOREIGN}"
    return None


def rows_fit_words(vocab: Vocab, table: Matrix) -> bool | None:
    """Whether words lie near their plurals. None if the table does not show it either way."""
    words, plurals = _plurals(vocab, table.shape[0])
    if len(words) < _FEWEST_PAIRS:
        return None
    word, plural, other = (_directions(table, ids) for ids in (words, plurals, plurals - 1))
    share = np.mean((word * plural).sum(axis=1) > (word * other).sum(axis=1))
    if share > _RELATED:
        return True
    return False if share < _UNRELATED and _has_learned_words(word) else None


def _has_learned_words(rows: Values) -> bool:
    """Whether many words have a close relative or two. Early training gives only broad trends."""
    whitened = np.linalg.svd(rows, full_matrices=False)[0][:, : (min(rows.shape) + 1) // 2]
    whitened /= np.linalg.norm(whitened, axis=1, keepdims=True).clip(1e-30)
    is_close = whitened @ whitened.T > _CLOSE / np.sqrt(whitened.shape[1])
    # Each word is close to itself, and one that never trained may be close to hundreds.
    return bool(np.isin(is_close.sum(axis=1), (2, 3)).mean() > _WITH_RELATIVES)


def _plurals(vocab: Vocab, rows: int) -> tuple[Ids, Ids]:
    """Pairs of tokens such as "king" and "kings"."""
    ids = {token: row for row, token in zip(range(rows), vocab.tokens, strict=False) if token}
    pairs = [
        (row, plural)
        for token, row in ids.items()
        if len(token) > 4 and (plural := ids.get(f"{token}s", 0)) > 0 and abs(plural - row) > 9
    ]
    found = np.array(pairs[:: len(pairs) // _MOST_PAIRS + 1], np.int64).reshape(-1, 2)
    return found[:, 0], found[:, 1]


def _directions(table: Matrix, ids: Ids) -> Values:
    """Centred, because trained rows share a large common part."""
    rows = np.nan_to_num(table.rows(ids).astype(np.float64), posinf=0, neginf=0)
    rows -= rows.mean(axis=0)
    directions: Values = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)
    return directions
