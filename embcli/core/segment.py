"""Split a sentence into tokens when there is no tokenizer."""

import re
import unicodedata
from typing import Literal, NamedTuple

from embcli.core.vocab import Vocab

SplitName = Literal["whitespace", "words", "char"]

# Thai, Lao, Tibetan, Myanmar, Khmer, and the Chinese and Japanese scripts with their punctuation.
UNSPACED_SCRIPTS = (
    "\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u31f0-\u9fff\uf900-\ufaff\uff01-\uff9f"
    "\U00020000-\U0003ffff"
)
_LONGEST_TOKEN = 32
# Such as <pad>, </s> and [CLS]. These are never cut or lowercased.
_SPECIAL_TOKEN = r"</?\w+>|\[[A-Z]{3,}\]"


class Splitting(NamedTuple):
    split: SplitName = "whitespace"  # "words" also splits punctuation off
    lowercase: bool = False


def split_text(
    text: str, vocab: Vocab | None, splitting: Splitting, is_spaced: bool = False
) -> list[str]:
    """Text written without spaces is split by longest match, or with no vocabulary by character.

    `is_spaced` says that the text has spaces between its words, whatever its script.
    """
    text = lowercased(text) if splitting.lowercase else text
    if splitting.split == "char":
        return [character for character in text if not character.isspace()]
    # A no-break space may be part of a token, so a word is first tried whole.
    words = re.findall(r"[^ \t\n\r\f\v]+", text)
    if splitting.split == "words":
        words = [part for word in text.split() for part in split_punctuation(word)]
    tokens: list[str] = []
    for word, found in zip(words, vocab.match(words) if vocab else [()] * len(words), strict=True):
        for part in [word] if found else word.split():
            if found or is_spaced or not has_unspaced_script(part):
                tokens.append(part)
            else:
                tokens += _longest_matches(part, vocab) if vocab else _units(part)
    return tokens


def has_unspaced_script(text: str) -> bool:
    return not text.isascii() and re.search(f"[{UNSPACED_SCRIPTS}]", text) is not None


def lowercased(text: str) -> str:
    parts = re.split(f"({_SPECIAL_TOKEN})", text)
    return "".join(part if place % 2 else part.lower() for place, part in enumerate(parts))


def split_punctuation(word: str) -> list[str]:
    """`"mat."` gives `mat` and `.`. Words such as don't and well-known stay whole, as does 3.14."""
    # \w leaves out accents and vowel signs, so the pattern sees a letter in their place.
    shape = "".join("a" if unicodedata.category(each)[0] == "M" else each for each in word)
    pattern = rf"{_SPECIAL_TOKEN}|\w+(?:(?:['’-]|(?<=\d)[.,](?=\d))\w+)*|\W"
    return [word[found.start() : found.end()] for found in re.finditer(pattern, shape)]


def _units(text: str) -> list[str]:
    """Characters, except that a Latin word or a number stays whole, as does a letter's accent."""
    return re.findall(f"(?:[^\\W{UNSPACED_SCRIPTS}]+|.)[\u0300-\u036f\u3099\u309a]*", text)


def _longest_matches(text: str, vocab: Vocab) -> list[str]:
    """Greedy from the left. A run that matches nothing stays together, as one unknown word."""
    units = _units(text)
    tokens: list[str] = []
    start, in_unknown = 0, False
    while start < len(units):
        stops = range(min(start + _LONGEST_TOKEN, len(units)), start, -1)
        length = _longest_known(["".join(units[start:stop]) for stop in stops], vocab)
        if length or not in_unknown:
            tokens.append("")
        tokens[-1] += "".join(units[start : start + (length or 1)])
        start, in_unknown = start + (length or 1), not length
    return tokens


def _longest_known(longest_first: list[str], vocab: Vocab) -> int:
    for place, (text, found) in enumerate(
        zip(longest_first, vocab.match(longest_first), strict=True)
    ):
        if found or vocab.match_normalised(text):
            return len(longest_first) - place
    return 0
