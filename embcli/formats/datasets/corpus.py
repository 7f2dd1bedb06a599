"""The words of a corpus, counted, for a new vocabulary."""

import codecs
import re
from collections import Counter
from itertools import chain

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import has_raw_bytes, quoted, to_bytes
from embcli.core.messages import option
from embcli.core.notices import progress, warn
from embcli.core.options import OpenOptions
from embcli.core.segment import SplitName, has_unspaced_script, lowercased, split_punctuation
from embcli.core.wording import counted
from embcli.formats.datasets.documents import documents_in, known_names
from embcli.formats.datasets.records import DataRecords, open_records
from embcli.formats.text.checks import raw_byte_places
from embcli.storage.blob import Blob

_NO_SPACES = f"For text written without spaces, pass {option('split', 'char')}."

_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_HIRAGANA, _KATAKANA = "\u3041-\u309f", "\u30a1-\u30ff\uff66-\uff9f"
# Signs that a token is a phrase and not a word. Each is rare in text that was split into words.
_PHRASE = "|".join(
    (
        f"[{_HAN}{_HIRAGANA}{_KATAKANA}][。、，．！？；｡､,.!?]",  # punctuation joined to a word
        f"[{_HAN}{_KATAKANA}][がをはにのでと][{_HAN}{_KATAKANA}]",  # a particle between two words
        f"[{_HAN}]{{5}}",
        f"[{_HAN}{_HIRAGANA}]{{7}}",
        f"[{_HAN}{_HIRAGANA}{_KATAKANA}]{{14}}",
        "[\u0e00-\u109f\u1780-\u17ff]{14}",  # Thai, Lao, Tibetan, Myanmar and Khmer
    )
)
# A warning needs this share of the text in such scripts to be phrases, and this share of all text.
_SHARE_OF_SCRIPT, _SHARE_OF_CORPUS = 0.4, 0.01


def count_tokens(
    file: Blob, options: OpenOptions, split: SplitName | None, lowercase: bool = False
) -> Counter[str]:
    """Each token's count, in order of first appearance.

    With no `split`, the text is split at whitespace, with a warning if that does not seem to give
    words.
    """
    data = open_records(file, options, known_names(None))
    counts = (
        _in_records(data, split)
        if isinstance(data, DataRecords)
        else _in_text(data, options, split)
    )
    if not counts:
        raise EmbcliError(f"{file.name} is empty: it holds no text", "Give a file of running text.")
    if raw := sum(map(has_raw_bytes, counts)):
        warn(
            f"{counted(raw, 'token is', 'tokens are')} not valid UTF-8; the bytes are kept",
            data.name,
        )
    if lowercase or split == "words":
        counts = _recounted(counts, split, lowercase)
    if split in (None, "words"):
        _warn_if_unspaced(counts, data.name)
    return counts


def _in_records(records: DataRecords, split: SplitName | None) -> Counter[str]:
    counts: Counter[str] = Counter()
    try:
        for document in chain.from_iterable(batch.each for batch in documents_in(records, None)):
            text = " ".join(document.parts)
            tokens = text.split()
            if split != "char":
                _check_lengths(tokens, text.replace("\n", " "), document.line, records.name)
            counts.update("".join(tokens) if split == "char" else tokens)
    except EmbcliError as error:
        if "field" not in error.options:
            raise
        raise EmbcliError(error.cause, "Put the text in a field named text.") from None
    return counts


def _in_text(text: Blob, options: OpenOptions, split: SplitName | None) -> Counter[str]:
    """In chunks and not in lines, because the text may be one line of any length."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    counts: Counter[str] = Counter()
    unfinished, line, done = "", 1, 0
    with progress("counting", text.size, "B") as advance:
        for chunk in text.chunks():
            done += len(chunk)
            piece = unfinished + decoder.decode(chunk, final=done == text.size)
            _check_encoding(piece, line, text.name, options)
            tokens = piece.split()
            if split == "char":
                counts.update("".join(tokens))
            else:
                _check_lengths(tokens, piece, line, text.name)
                goes_on = tokens and done < text.size and not piece[-1].isspace()
                unfinished = tokens.pop() if goes_on else ""
                counts.update(tokens)
            line += piece.count("\n")
            advance(len(chunk))
    return counts


def _recounted(counts: Counter[str], split: SplitName | None, lowercase: bool) -> Counter[str]:
    """Lowercase and split each distinct token once, which is faster than doing so to the text."""
    parts: Counter[str] = Counter()
    for token, count in counts.items():
        text = lowercased(token) if lowercase else token
        for part in split_punctuation(text) if split == "words" else [text]:
            parts[part] += count
    return parts


def first_phrase(counts: Counter[str]) -> str | None:
    """A token that is really several words, if such tokens make up much of the text.

    Japanese, Chinese or Thai text has no spaces between words, unless a tool has added them.
    """
    unspaced, is_phrase = list(filter(has_unspaced_script, counts)), re.compile(_PHRASE).search
    phrases = unspaced if len(counts) == 1 else list(filter(is_phrase, unspaced))
    if not phrases:
        return None
    in_phrases, in_scripts, in_all = (
        sum(len(token) * counts[token] for token in tokens)
        for tokens in (phrases, unspaced, counts)
    )
    is_much = in_phrases > max(_SHARE_OF_SCRIPT * in_scripts, _SHARE_OF_CORPUS * in_all)
    return phrases[0] if is_much else None


def _warn_if_unspaced(counts: Counter[str], name: str) -> None:
    if phrase := first_phrase(counts):
        warn(
            f"it seems to have no spaces between words, so {quoted(phrase, 30)} became one "
            f"token. Pass {option('split', 'char')}, or put spaces between the words first. "
            f"{option('split', 'whitespace')} accepts the tokens as they are",
            name,
        )


def _check_encoding(piece: str, first: int, name: str, options: OpenOptions) -> None:
    if has_raw_bytes(piece):
        lines = enumerate(piece.split("\n"), first)
        words = [(word, number) for number, line in lines for word in line.split()]
        raw_byte_places([word for word, _ in words], name, options, [number for _, number in words])


def _check_lengths(tokens: list[str], piece: str, first: int, name: str) -> None:
    if 4 * max(map(len, tokens), default=0) > limits.TOKEN_BYTES.most:
        longest = max(tokens, key=lambda token: len(to_bytes(token)))
        line = first + piece.count("\n", 0, piece.index(longest))
        limits.TOKEN_BYTES.check(len(to_bytes(longest)), f"{name}, line {line}", _NO_SPACES)
