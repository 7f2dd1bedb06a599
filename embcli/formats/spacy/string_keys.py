"""The 64-bit key by which spaCy knows a string: its place among the symbols, or else its hash."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Keys = NDArray[np.uint64]

# These are not hashed, and strings.json leaves them out. Some are ordinary words: agent, number.
SYMBOLS = (
    "",
    *"""IS_ALPHA IS_ASCII IS_DIGIT IS_LOWER IS_PUNCT IS_SPACE IS_TITLE IS_UPPER LIKE_URL LIKE_NUM
    LIKE_EMAIL IS_STOP IS_OOV_DEPRECATED IS_BRACKET IS_QUOTE IS_LEFT_PUNCT IS_RIGHT_PUNCT
    IS_CURRENCY""".split(),  # noqa: SIM905
    *(f"FLAG{number}" for number in range(19, 64)),
    *"""ID ORTH LOWER NORM SHAPE PREFIX SUFFIX LENGTH CLUSTER LEMMA POS TAG DEP ENT_IOB ENT_TYPE
    HEAD SENT_START SPACY PROB LANG ADJ ADP ADV AUX CONJ CCONJ DET INTJ NOUN NUM PART PRON PROPN
    PUNCT SCONJ SYM VERB X EOL SPACE""".split(),  # noqa: SIM905
    *(f"DEPRECATED{number:03}" for number in range(1, 277)),
    *"""PERSON NORP FACILITY ORG GPE LOC PRODUCT EVENT WORK_OF_ART LANGUAGE LAW DATE TIME PERCENT
    MONEY QUANTITY ORDINAL CARDINAL acomp advcl advmod agent amod appos attr aux auxpass cc ccomp
    complm conj cop csubj csubjpass dep det dobj expl hmod hyph infmod intj iobj mark meta neg nmod
    nn npadvmod nsubj nsubjpass num number oprd obj obl parataxis partmod pcomp pobj poss
    possessive preconj prep prt punct quantmod relcl rcmod root xcomp acl ENT_KB_ID MORPH ENT_ID
    IDX _""".split(),  # noqa: SIM905
)
_MULTIPLIER, _SHIFT, _SEED = 0xC6A4A7935BD1E995, 47, 1


def hashes(strings: Sequence[bytes]) -> Keys:
    """MurmurHash64A of each string. Strings of one length are hashed together."""
    by_length = defaultdict(list)
    for place, string in enumerate(strings):
        by_length[len(string)].append(place)
    keys = np.empty(len(strings), np.uint64)
    for length, places in by_length.items():
        padding = bytes(-length % 8)
        padded = padding.join([strings[place] for place in places]) + padding
        words = np.frombuffer(padded, "<u8").reshape(len(places), -(-length // 8))
        keys[places] = _murmur(words, length)
    return keys


def _murmur(words: Keys, length: int) -> Keys:
    state: Keys = np.full(len(words), (_SEED ^ length * _MULTIPLIER) % 2**64, np.uint64)
    for mixed in (_mixed(words[:, : length // 8] * _MULTIPLIER) * _MULTIPLIER).T:
        state = (state ^ mixed) * _MULTIPLIER
    if length % 8:
        state = (state ^ words[:, -1]) * _MULTIPLIER
    return _mixed(_mixed(state) * _MULTIPLIER)


def _mixed(values: Keys) -> Keys:
    return values ^ values >> np.uint64(_SHIFT)
