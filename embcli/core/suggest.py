"""Close tokens to offer for an unknown one."""

import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from string import ascii_lowercase

from embcli.core.vocab import Vocab

# difflib is slow, so it sees only the start of a vocabulary, where the common words are.
_COMPARED = 30_000
_RUNS, _RUN, _MOST_MARKS = 200, 20, 200
_MARKED = (
    r"(.*[/:#](?=..)|[a-z]{2,3}[-.|]|[A-Za-z]{1,12}_(?=[^A-Z])|_+[a-z]+_+)?"
    r".+?([_|/#.](?:[A-Z]{1,6}|[a-z])|>)?"
)


def close_tokens(text: str, vocab: Vocab, most: int = 3) -> list[str]:
    """Suggestions, best first: another letter case or spacing, one typo away, then similar."""
    bare = text.strip()
    cases = (bare, bare.lower(), bare.capitalize(), bare.upper())
    variants = [prefix + case for case in cases for prefix in ("", " ", "##")]
    close, typos = _known(variants, vocab), _one_typo_away(text)
    close += _with_marks(cases, vocab)
    if not vocab.tokens.would_download(len(typos)):
        close += _known(typos, vocab)
    if len(close) < most and len(text) <= 40:
        tokens = vocab.tokens.at(range(min(len(vocab), _COMPARED)))
        common = [vocab.readable(token) for token in tokens if token]
        close += get_close_matches(text, common, most, cutoff=0.7)
    return list(dict.fromkeys(close))[:most]


def _with_marks(cases: Sequence[str], vocab: Vocab) -> list[str]:
    """Tokens that are the word with a prefix or a tag, as in `/c/en/mug` and `mug_NOUN`.

    The marks are learned from runs of tokens spread through the vocabulary, which may be sorted.
    """
    is_remote = vocab.tokens.would_download(_MOST_MARKS)
    starts = [0] if is_remote else range(0, len(vocab), max(_RUN, len(vocab) // _RUNS))
    runs = (vocab.tokens.at(range(start, start + _RUN)) for start in starts)
    parts = (re.fullmatch(_MARKED, token[:200]) for run in runs for token in run if token)
    marks = Counter((part[1] or "", part[2] or "") for part in parts if part and part.lastindex)
    words = dict.fromkeys(case.replace(" ", "_") for case in cases)
    usual = marks.most_common(2 if is_remote else _MOST_MARKS)
    texts = [prefix + word + tag for word in words for (prefix, tag), _ in usual]
    return [text for text, ids in zip(texts, vocab.tokens.find(texts), strict=True) if ids]


def _known(texts: list[str], vocab: Vocab) -> list[str]:
    texts = list(dict.fromkeys(texts))
    found = {ids[0]: text for text, ids in zip(texts, vocab.match(texts), strict=True) if ids}
    return [found[token_id] for token_id in sorted(found)]


def _one_typo_away(text: str) -> list[str]:
    if not 2 < len(text) <= 40:
        return []
    typos = []
    for place in range(len(text) + 1):
        head, tail = text[:place], text[place:]
        typos += [head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]]
        typos += [head + letter + rest for letter in ascii_lowercase for rest in (tail, tail[1:])]
    return typos
