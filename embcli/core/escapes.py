"""Escape tokens for TSV, CSV, a terminal or a message.

A token is a `str`. Bytes that are not UTF-8 are held in it as lone surrogates (Python's
"surrogateescape"), so that every token can be written back exactly as it was read.
"""

import re
import unicodedata

_NAMED = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_UNNAMED = {escape.encode(): character.encode() for character, escape in _NAMED.items()}
_RAW_BYTE = re.compile("[\udc80-\udcff]")
_TSV_SPECIAL = re.compile("[\\\\\t\n\r\udc80-\udcff]|^\ufeff")
_TSV_ESCAPE = re.compile(rb"\\(?:[\\tnr]|x[0-9a-fA-F]{2})")
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_CSV_SPECIAL = r"(\\*)([\x00\udc80-\udcff])|(\\+)(?=x(?:00|[89a-f][0-9a-f]))"
_CSV_ESCAPE = r"(\\+)x(00|[89a-f][0-9a-f])"


def to_bytes(token: str) -> bytes:
    return token.encode("utf-8", "surrogateescape")


def from_bytes(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogateescape")


def has_raw_bytes(token: str) -> bool:
    """Whether the token holds bytes that are not UTF-8."""
    return not token.isascii() and _RAW_BYTE.search(token) is not None


def valid_unicode(token: str) -> str:
    """The token with U+FFFD in place of bytes that are not UTF-8."""
    return to_bytes(token).decode("utf-8", "replace") if has_raw_bytes(token) else token


def hex_escape(text: str) -> str:
    """Each byte of the text as `\\xNN`, which `unescape_tsv` undoes."""
    return "".join(f"\\x{byte:02x}" for byte in to_bytes(text))


def escape_tsv(token: str) -> str:
    """Escape tab, line ends, backslash, invalid bytes, and a start that looks like a BOM."""
    return _TSV_SPECIAL.sub(lambda found: _NAMED.get(found[0]) or hex_escape(found[0]), token)


def unescape_tsv(cell: str) -> str:
    """Undo `escape_tsv`. A backslash that starts no escape stands for itself."""
    if "\\" not in cell:
        return cell

    def undo(found: re.Match[bytes]) -> bytes:
        return _UNNAMED.get(found[0]) or bytes([int(found[0][2:], 16)])

    return from_bytes(_TSV_ESCAPE.sub(undo, to_bytes(cell)))


def guard_csv(token: str) -> str:
    """Make a token safe for a spreadsheet, reversibly. CSV quoting is a separate step.

    An apostrophe goes before what would start a formula. NUL and invalid bytes become `\\xNN`,
    and only the backslashes that could be mistaken for such an escape are doubled.
    """

    def escape(found: re.Match[str]) -> str:
        return found[3] * 2 if found[3] else found[1] * 2 + hex_escape(found[2])

    if "\\" in token or not token.isprintable():
        token = re.sub(_CSV_SPECIAL, escape, token)
    return "'" + token if _FORMULA.match(token) else token


def unguard_csv(cell: str) -> str:
    """Undo `guard_csv`."""

    def undo(found: re.Match[str]) -> str:
        pairs, is_escape = divmod(len(found[1]), 2)
        return "\\" * pairs + (from_bytes(bytes.fromhex(found[2])) if is_escape else f"x{found[2]}")

    if cell.startswith("'") and _FORMULA.match(cell):
        cell = cell[1:]
    return re.sub(_CSV_ESCAPE, undo, cell) if "\\" in cell else cell


def visible(text: str) -> str:
    """The text with every control or invisible character spelled out, safe for a terminal."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else _spell(character) for character in text
    )


def shell_word(word: str) -> str:
    """An argument of a command that is shown to be pasted."""
    import shlex

    if word.isprintable():
        return shlex.quote(word)
    # The $'...' form of bash and zsh writes a control character without sending it to the screen.
    escaped = (
        each if each.isprintable() and each not in "\\'" else hex_escape(each) for each in word
    )
    return f"$'{''.join(escaped)}'"


def _spell(character: str) -> str:
    code = ord(character)
    if character in _NAMED:
        return _NAMED[character]
    if code < 0x80 or 0xDC80 <= code <= 0xDCFF:
        return hex_escape(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


def display(token: str) -> str:
    """A token for readable output, in double quotes if its start or end would be invisible."""
    shown = visible(token)
    if not shown or shown != shown.strip() or unicodedata.category(shown[0]) in ("Mn", "Me"):
        return f'"{shown}"'
    return shown


def quoted(text: str, most: int = 60) -> str:
    """A token or a piece of input, as an error message cites it."""
    return f"'{visible(text[:most])}{'…' if len(text) > most else ''}'"
