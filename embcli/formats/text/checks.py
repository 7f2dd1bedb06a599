"""Refuse files that could be mistaken for a token list: binary data, other encodings, prose."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, has_raw_bytes, quoted, to_bytes
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.formats.columns.names import names_a_table, names_vectors
from embcli.formats.text.lines import Sample

_CONTROL = rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]"
_RAW = "\udc80-\udcff"
# Endings which show that a UTF-8 token was truncated, and is not in another encoding: a lead byte
# after other multi-byte text, a lead byte with only some of its continuation bytes, or a lead byte
# with which no Latin-1 word would end.
_CUT_SHORT = (
    f"[^{_RAW}]*(?:[^\0-\x7f{_RAW}][\0-\x7f]*[\udcc2-\udcf4]"
    "|[\udce1-\udcf4][\udc80-\udcbf]{1,2}|[\udcc2\udcc3])"
)
_KANA = "[\u3041-\u30ff]"
_SENTENCE = r"\w\S* +\S+ +\S*\w[.!?][\"')]?$|[^\x00-\x7f]{4}[。、，！？]"
# Markup that lists put around each token. Each entry has a description for the error, characters
# for a quick first test, and a pattern that captures the token.
_MARKUPS = (
    ("Python's quotes", "'", r"(?!\"[^']*$)[\[{(]?['\"](.+)['\"](?:: ?[0-9]+)?[,\]})]*"),
    ("a bullet", " ", r"[-*•] +(.+)"),
    ("a number and a colon", ":", r"[0-9]+: +(.+)"),
    ("a number joined to it", ":=\u3000", r"(?![0-9]+:[0-9])(.+?)(?:: ?| ?= ?|\u3000)[0-9]+,?"),
)


def refuse_binary(head: bytes, name: str) -> None:
    """Refuse binary data. A vocabulary of characters may have a control code alone on a line."""
    head = head[: 16 << 10]
    if not re.search(_CONTROL, head):
        return
    if encoding := _unmarked_utf16(head):
        raise EmbcliError(
            f"{name} is not UTF-8: it looks like UTF-16 with no byte order mark",
            f"Pass {option('encoding', encoding)}.",
        )
    lines = [line for line in head.split(b"\n") if len(line.strip()) > 1]
    odd = sum(len(line) for line in lines if re.search(_CONTROL, line))
    if 2 * odd > len(head) and (b"\0" in head or has_raw_bytes(from_bytes(head))):
        raise EmbcliError(
            f"{name} is a binary file in no format that embcli knows",
            "embcli reads vocabularies, word vectors and checkpoints: see `embcli --help`.",
        )


def _unmarked_utf16(head: bytes) -> str | None:
    if head.count(b"\0") == 1 and not has_raw_bytes(from_bytes(head)):
        return None  # A stray NUL in ASCII text. Pairs of its letters would decode as Chinese.
    for encoding in ("utf-16-le", "utf-16-be"):
        text = head[: len(head) & ~1].decode(encoding, "replace")[:4096]
        plain = sum(character.isascii() for character in text)
        odd = sum(not (character.isprintable() or character.isspace()) for character in text)
        has_lines = 100 * text.count("\n") >= len(text) or 2 * plain > len(text)
        if b"\0" in head and has_lines and 50 * (odd + text[:-1].count("\ufffd")) < len(text):
            return encoding
    return None


def raw_byte_places(
    tokens: Sequence[str], name: str, options: OpenOptions, lines: Sequence[int] | None = None
) -> list[int]:
    """The positions of tokens that are not UTF-8. Raises if the whole file has another encoding.

    `lines` gives each token's line number, if they are not 1, 2, 3. With an explicit encoding,
    this never raises.
    """
    with suppress(UnicodeEncodeError):
        "".join(tokens).encode()
        return []
    places = [place for place, token in enumerate(tokens) if has_raw_bytes(token)]
    sound = sum(not token.isascii() for token in tokens) - len(places)
    foreign = [place for place in places if not _is_cut_short(tokens[place])]
    if len(foreign) > sound and options.encoding is None:
        line = lines[foreign[0]] if lines else foreign[0] + 1
        data = b"\n".join(to_bytes(tokens[place]) for place in places[:1000])
        raise encoding_error(data, f"{name}, line {line}")
    return places


def _is_cut_short(token: str) -> bool:
    return re.fullmatch(_CUT_SHORT, token.rstrip(" \t\r")[-16:]) is not None


def encoding_error(data: bytes, where: str) -> EmbcliError:
    """The error for whole lines that are not UTF-8, with a guess at what they are."""
    for encoding, title in (
        ("euc_jp", "EUC-JP"),
        ("shift_jis", "Shift-JIS"),
        ("cp932", "Shift-JIS"),
    ):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        # Lead bytes from 0x81 to 0x9f begin the common kanji, and no Western word.
        if re.search(_KANA, text) or (title == "Shift-JIS" and re.match(rb"[\x88-\x9f]", data)):
            return EmbcliError(
                f"{where}: not UTF-8; it looks like {title}",
                f"Pass {option('encoding', encoding)}.",
            )
    return EmbcliError(
        f"{where}: not UTF-8",
        f"Pass {option('encoding')}: cp1252 or latin-1 for Western text, shift_jis for Shift-JIS, "
        "or utf-8 to keep the bytes.",
    )


def refuse_lookalike(sample: Sample) -> None:
    """Refuse merges.txt, a header with no rows, and a vocabulary wrapped in other text."""
    lines, name = sample.filled or [""], sample.name
    if lines[0].startswith("#version: 0."):
        raise EmbcliError(
            f"{name} holds the merge rules of a BPE tokenizer, not its vocabulary",
            "Give the vocab.json or tokenizer.json beside it.",
        )
    cells = re.split("[,;\t]", lines[0][:200])
    heads_vectors = name.endswith((".csv", ".tsv")) and any(map(names_vectors, cells[1:]))
    heads_vectors |= any(
        re.fullmatch(r"([a-z_]+)0,\1[1]", ",".join(pair)) for pair in pairwise(cells)
    )
    if len(lines) == 1 and (names_a_table(cells) or heads_vectors):
        raise EmbcliError(f"{name} has a header and no rows", "Give a file with rows in it.")
    if len(lines) > 2 and lines[0].startswith("```") and lines[-1] == "```":
        raise EmbcliError(f"{name} is inside a Markdown fence", "Remove the two ``` lines.")
    start = "\n".join(line[:200] for line in lines[:6])
    if '"' in start and re.search(r'\n\s*(?:\{\s*"[^"\n]+"\s*: ?\S|\[\s*"[^"\n]+",\s*")', start):
        raise EmbcliError(
            f"{name} holds JSON after other text, {quoted(lines[0])}",
            "Remove what comes before the JSON.",
        )


def refuse_markup(sample: Sample) -> None:
    """A list pasted from Python, YAML or Markdown would keep its marks in every token."""
    lines = [line[:200].strip() for line in sample.filled if line.strip(" []{}")]
    for what, marks, pattern in _MARKUPS:
        if len(lines) < 3 or not any(mark in lines[0] for mark in marks):
            continue
        found = [re.fullmatch(pattern, line) for line in lines]
        # In `class: 1`, `class: 2`, the number is part of the token.
        if all(found) and 2 * len({match[1] for match in found if match}) > len(lines):
            raise EmbcliError(
                f"{sample.name}: every token has {what}, as in {quoted(lines[0])}",
                "Write bare tokens, CSV or JSON. If each whole line is a token, "
                f"pass {option('source_format', 'token-list')}.",
            )


def refuse_prose(sample: Sample) -> None:
    """A list may hold phrases such as `new york`, but is not mostly sentences."""
    lines = [line.strip() for line in sample.filled]
    wordy = [line for line in lines if _is_wordy(line)]
    fills_the_text = len(wordy) > 1 and 5 * sum(map(len, wordy)) > 4 * sum(map(len, lines))
    is_one_row = len(lines) == 1 and len(re.findall(r"[^ \t,;]+", lines[0][:200])) > 2
    if 2 * len(wordy) > len(lines) or fills_the_text or is_one_row:
        line = 1 + [line.strip() for line in sample.lines].index((wordy or lines)[0])
        raise EmbcliError(
            f"{sample.name}, line {line}: this looks like running text, not one token a line",
            f"Count its words with build and {option('from_corpus', True)}, "
            f"or pass {option('source_format', 'token-line')} if each word is a token."
            if is_one_row
            else f"Count its words with build and {option('from_corpus', True)}, "
            f"or pass {option('source_format', 'token-list')} if each line is a token.",
        )


def _is_wordy(line: str) -> bool:
    if " " not in line and line.isascii():
        return False
    start = line[:200]
    return len(re.findall("[^ ]+", start)) > 3 or re.search(_SENTENCE, start) is not None
