"""Correct the full-width spaces, long dashes and curly quotes that some keyboards type."""

import re

_DASHES = "[ー−－—–]{1,2}(?=[a-z][a-z_-]*$)"
_TAKING_ITEMS = ("lookup", "show", "padding", "compare", "trace", "neighbors", "similarity")
_OPENING, _CLOSING = "“”「『", "”」』"


def with_plain_punctuation(typed: list[str]) -> list[str] | None:
    """What was meant, if spaces, dashes or quotes are not those that a shell knows. Else None."""
    # Other commands take tokens as the values of options, where any character is meant as it is.
    if "--" in typed or "--tokens" in typed or not typed[0].startswith(_TAKING_ITEMS):
        return None
    words = [*filter(None, typed[0].split("\u3000")), *typed[1:]]
    words = [re.sub(f"^{_DASHES}", _plain_dashes, word) for word in words]
    joined, sentences = _joined_by_quotes(words)
    # One pair of quotes around all the words needs no error: `arguments.py` handles that.
    if sentences > 1 or any(word.startswith("”") for word in words):
        words = joined if len(joined) < len(words) else words
    return words if words != typed else None


def _plain_dashes(found: re.Match[str]) -> str:
    return "-" if len(found.string) - len(found[0]) == 1 else "--"


def _joined_by_quotes(words: list[str]) -> tuple[list[str], int]:
    """The words with each quoted run as one, and how many such runs there are."""
    joined: list[str] = []
    start, runs = None, 0
    for word in words:
        if start is None and word.startswith(tuple(_OPENING)):
            start = len(joined)
        joined.append(word)
        if (
            start is not None
            and word.endswith(tuple(_CLOSING))
            and len("".join(joined[start:])) > 2
        ):
            joined[start:], start, runs = [" ".join(joined[start:])[1:-1]], None, runs + 1
    return joined, runs
