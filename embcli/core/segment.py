"""Split a sentence into tokens when there is a vocabulary but no tokenizer."""

import re

from embcli.core.vocab import Vocab

# Thai, Lao, Tibetan, Myanmar, Khmer, and the Chinese and Japanese scripts with their punctuation.
UNSPACED_SCRIPTS = (
    "\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u31f0-\u9fff\uf900-\ufaff\uff01-\uff9f"
    "\U00020000-\U0003ffff"
)
_LONGEST_TOKEN = 32


def split_text(text: str, vocab: Vocab) -> list[str]:
    """Split at whitespace, and split text written without spaces by longest match."""
    # A no-break space may be part of a token, so a word is first tried whole.
    words = re.findall(r"[^ \t\n\r\f\v]+", text)
    tokens: list[str] = []
    for word, found in zip(words, vocab.match(words), strict=True):
        for part in [word] if found else word.split():
            unspaced = not found and re.search(f"[{UNSPACED_SCRIPTS}]", part)
            tokens += _longest_matches(part, vocab) if unspaced else [part]
    return tokens


def _longest_matches(text: str, vocab: Vocab) -> list[str]:
    """Greedy from the left. A run that matches nothing stays together, as one unknown word."""
    # A Latin word or a number inside such text is never cut, nor a letter from its accent.
    units = re.findall(f"(?:[^\\W{UNSPACED_SCRIPTS}]+|.)[\u0300-\u036f\u3099\u309a]*", text)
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
