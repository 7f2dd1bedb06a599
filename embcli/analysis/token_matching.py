"""Match the tokens of one vocabulary to another's: Ġking, ▁king and WordPiece's king are one."""

import re

import numpy as np

from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.segment import UNSPACED_SCRIPTS
from embcli.core.vocab import Vocab

_UNSPACED = f"[{UNSPACED_SCRIPTS}]"


def same_text_ids(ours: Vocab, rows: int, theirs: Vocab, their_rows: int) -> Ids:
    """For each of our rows, theirs that stands for just the same text, or NO_ROW."""
    matcher = _Matcher(ours, rows, theirs, their_rows)
    texts = {row: ours.readable(token, row) for row, token in matcher.tokens.items()}
    if ours.spelling == theirs.spelling:
        matcher.take(matcher.tokens, as_read=False)
    if (ours.spelling == "plain") == (theirs.spelling == "plain"):
        matcher.take(texts, as_read=True)
        return matcher.ids
    forms = _in_their_notation(texts, ours, theirs)
    # Punctuation and Chinese need no space before them, and so no mark for its absence.
    alone = (row for row in texts if row not in forms or re.match(_UNSPACED, texts[row]))
    matcher.take({row: texts[row] for row in alone}, as_read=True)
    matcher.take(forms, as_read=True)
    return matcher.ids


def nearest_ids(ours: Vocab, rows: int, theirs: Vocab, their_rows: int, has_subwords: bool) -> Ids:
    """The same, or else a row that differs in a word's mark, letter case or Unicode form."""
    matcher = _Matcher(ours, rows, theirs, their_rows)
    # If the vocabularies spell tokens differently, compare the decoded text. In a byte-level
    # vocabulary, the stored character é stands for one byte and not for that letter.
    same = ours.spelling == theirs.spelling
    texts = {row: t if same else ours.readable(t, row) for row, t in matcher.tokens.items()}
    as_read = not same and theirs.spelling == "byte-level"
    if (ours.spelling == "plain") != (theirs.spelling == "plain"):
        forms = _in_their_notation(texts, ours, theirs)
        matcher.take(forms, as_read)
        if _is_uncased(theirs):
            matcher.take({row: form.lower() for row, form in forms.items()}, as_read)
    matcher.take(texts, as_read)
    if not has_subwords and not (same and ours.spelling == "byte-level"):
        for row, text in texts.items():
            found = theirs.match_normalised(text) if text and matcher.ids[row] == NO_ROW else ()
            if found and found[0] < their_rows:
                matcher.ids[row] = found[0]
    return matcher.ids


class _Matcher:
    def __init__(self, ours: Vocab, rows: int, theirs: Vocab, their_rows: int) -> None:
        self._theirs, self._their_rows = theirs, their_rows
        tokens = enumerate(ours.tokens.at(range(rows)))
        self.tokens = {row: token for row, token in tokens if token is not None}
        self.ids = np.full(rows, NO_ROW, dtype=np.int64)

    def take(self, forms: dict[int, str], as_read: bool) -> None:
        """Look up these forms, for the rows that have no match yet."""
        forms = {row: form for row, form in forms.items() if self.ids[row] == NO_ROW}
        for row, found in zip(forms, self._theirs.match([*forms.values()], as_read), strict=True):
            if found and found[0] < self._their_rows:
                self.ids[row] = found[0]


def _in_their_notation(texts: dict[int, str], ours: Vocab, theirs: Vocab) -> dict[int, str]:
    """One vocabulary marks a word's start with a space. The other may mark its rest with ##.

    " king" is "king", and "king" is "##king". Punctuation stands alone in both.
    """
    if ours.spelling == "plain":
        words = {row: f" {text}" for row, text in texts.items() if text[:1].isalnum()}
        rests = {row: text[2:] for row, text in texts.items() if text.startswith("##")}
        return words | (rests if _is_word_piece(ours) else {})
    words = {row: text[1:] for row, text in texts.items() if text[:1] == " " and text.strip()}
    rests = {row: f"##{text}" for row, text in texts.items() if text[:1].isalnum()}
    return words | (rests if _is_word_piece(theirs) else {})


def _is_word_piece(vocab: Vocab) -> bool:
    """A list of words may hold ## by chance, but has no tokenizer and none of BERT's markers."""
    return vocab.tokenizer is not None or all(vocab.tokens.find(["[UNK]"]))


def _is_uncased(vocab: Vocab) -> bool:
    """Whether its own tokenizer would give "King" the row of "king"."""
    try:
        lower, upper = vocab.tokenizer.encode(["a", "A"], False) if vocab.tokenizer else ([], [])
    except EmbcliError:  # The rows can be matched by name even if the tokenizer cannot be run.
        return False
    return bool(lower) and lower == upper and lower != [vocab.unknown_id]
