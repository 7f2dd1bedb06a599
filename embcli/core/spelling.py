"""A token's stored form (`Ġking`, `▁king`) against its readable form (`" king"`)."""

import re
from collections.abc import Sequence
from typing import Literal

from embcli.core.escapes import from_bytes, to_bytes

Spelling = Literal["plain", "byte-level", "sentencepiece"]

_SELF_SPELLED = [*range(33, 127), *range(161, 173), *range(174, 256)]
_SHIFTED = sorted(set(range(256)) - set(_SELF_SPELLED))
# Byte-level BPE spells printable bytes as themselves, and the other 68 in order from U+0100.
BYTE_TO_CHARACTER = {byte: chr(byte) for byte in _SELF_SPELLED} | {
    byte: chr(0x100 + place) for place, byte in enumerate(_SHIFTED)
}
_CHARACTER_TO_BYTE = {character: byte for byte, character in BYTE_TO_CHARACTER.items()}
_ALPHABET = frozenset(_CHARACTER_TO_BYTE)
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")


def readable(token: str, spelling: Spelling) -> str:
    if spelling == "byte-level" and not token.isascii() and _ALPHABET.issuperset(token):
        return from_bytes(bytes(_CHARACTER_TO_BYTE[character] for character in token))
    if spelling == "sentencepiece":
        piece = _BYTE_PIECE.fullmatch(token)
        return from_bytes(bytes.fromhex(piece[1])) if piece else token.replace("▁", " ")
    return token


def stored_forms(text: str, spelling: Spelling) -> list[str]:
    """The tokens that would read as `text`."""
    if spelling == "byte-level":
        return ["".join(BYTE_TO_CHARACTER[byte] for byte in to_bytes(text))]
    if spelling == "sentencepiece":
        raw = to_bytes(text)
        return [text.replace(" ", "▁"), *([f"<0x{raw[0]:02X}>"] if len(raw) == 1 else [])]
    return []


def guess_spelling(sample: Sequence[str]) -> Spelling:
    """Guess the spelling from the tokens. A few Maltese words that start with Ġ do not count."""
    if 20 * sum(token.startswith("▁") for token in sample) > len(sample):
        return "sentencepiece"
    spelled = [token for token in sample if _ALPHABET.issuperset(token)]
    spaced = sum(token.startswith("Ġ") for token in spelled)
    if 20 * spaced > len(sample) and 10 * len(spelled) >= 9 * len(sample):
        return "byte-level"
    return "plain"
