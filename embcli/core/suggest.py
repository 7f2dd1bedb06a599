"""Close tokens to offer for an unknown one."""

from difflib import get_close_matches
from string import ascii_lowercase

from embcli.core.vocab import Vocab

# difflib is slow, so it sees only the start of a vocabulary, where the common words are.
_COMPARED = 30_000


def close_tokens(text: str, vocab: Vocab, most: int = 3) -> list[str]:
    """Suggestions, best first: another letter case or spacing, one typo away, then similar."""
    bare = text.strip()
    cases = (bare, bare.lower(), bare.capitalize(), bare.upper())
    variants = [prefix + case for case in cases for prefix in ("", " ", "##")]
    close, typos = _known(variants, vocab), _one_typo_away(text)
    if not vocab.tokens.would_download(len(typos)):
        close += _known(typos, vocab)
    if len(close) < most and len(text) <= 40:
        tokens = vocab.tokens.at(range(min(len(vocab), _COMPARED)))
        common = [vocab.readable(token) for token in tokens if token]
        close += get_close_matches(text, common, most, cutoff=0.7)
    return list(dict.fromkeys(close))[:most]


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
