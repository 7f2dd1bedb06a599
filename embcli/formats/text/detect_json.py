"""Tell the kinds of JSON apart, from the start of a file."""

import re

from embcli.core import limits
from embcli.core.options import OpenOptions
from embcli.formats.columns.choice import has_choice
from embcli.storage.blob import Blob

_STRING = rb'"(?:[^"\\\n]|\\.)*"'
# Match more than the first bracket, because a token list such as BERT's starts with `[PAD]`.
_JSON_START = (
    rb"\s*(?:(?:\[\s*)?\{\s*%s\s*:|(?:\[\s*){1,2}(?:%s|null|-?[0-9][-+.0-9eE]*)\s*[,\]]"
    rb"|(?:\{ *\}|\[ *\])\s*$)" % (_STRING, _STRING)
)
_BRACKETED_TOKEN = rb"\[[^\n,]*\][^\n]*\n\s*[^\s\]]"
_TOKENIZER_KEY = rb'"(?:added_tokens"\s*:\s*\[|model"\s*:\s*\{|pre_tokenizer"\s*:\s*[{n])'
_SECOND_OBJECT = rb"\s*\{[^\n]*\}\s*\n[ \t]*\{"
_LIST_OF_NUMBERS = rb'"\s*:\s*\[\s*(?:-?[0-9]|"?NaN|"?-?Infinity)'
# A single object could be a file of settings, so it is a row only if a list is named like a vector.
_NAMED_VECTOR = rb'\s*\{[^\n{}]*"\w*(?:vector|embedding)\w*%s' % _LIST_OF_NUMBERS
# A list of numbers, a row such as ["fig", 1, 2], or a key that is named like vectors.
_SIGNS_OF_VECTORS = (
    (b"[", rb'\[\s*(?:"?-?[0-9][-+.0-9eE]*"?|"?NaN"?)\s*(?:,|\]\s*[,}\]])'),
    (b"[", rb'\[\s*"[^"\n]*"\s*,\s*[-.0-9eE]+\s*,'),
    (b"vector", rb'vectors?"\s*:\s*["\[{]'),
    (b"embedding", rb'embeddings?"\s*:\s*["\[{]'),
)
_TOKEN_KEY = rb'"(?:token|word|piece)"\s*:'
# How pandas' `to_json` starts when it does not write a list of rows.
_WHOLE_FRAME = rb'\{"(?:columns":\[[^\]]*\],"index":\[|schema":\{"fields":\[|\w+":\{"0":|0":\{")'
_NUMBERED_KEY = rb'[0-9]"\s*:\s*-?[0-9]'


def json_format(text: Blob, head: bytes, options: OpenOptions) -> str | None:
    """The name of the format, or None if the text is not JSON."""
    start = head.lstrip()[:1]
    if re.match(rb'\s*"\{\\"', head):  # a JSON object that was saved as a JSON string
        return "vocab-json"
    if start not in (b"{", b"[") or not _is_json(head):
        return None
    if re.match(_SECOND_OBJECT, head):
        return "jsonl"
    if re.search(_TOKENIZER_KEY, head):
        return "tokenizer-json"
    if start == b"{" and b"\n" not in head.strip() and _has_second_object(text, head):
        return "jsonl"
    if re.match(_WHOLE_FRAME, head):
        return "vocab-json"  # That reader explains how to save it again.
    if re.match(_NAMED_VECTOR, head) and b"\n" not in head.strip():
        return "jsonl"
    if has_choice(options) or _may_hold_vectors(text):
        return "json-rows"  # If it finds none, that reader hands the file on as a vocabulary.
    is_rows = re.match(rb"\s*\[\s*\{", head) and (
        re.search(_NUMBERED_KEY, head) or not _is_plain_vocabulary(head)
    )
    return "json-rows" if is_rows else "vocab-json"


def _is_plain_vocabulary(head: bytes) -> bool:
    """Whether the first object of a list has a token and at most a number beside it."""
    first = head.partition(b"}")[0]
    fields, texts = (len(re.findall(pattern, first)) for pattern in (rb'"\s*:', rb'"\s*:\s*["\[{]'))
    return re.search(_TOKEN_KEY, head) is not None and fields <= 2 and texts <= 1


def _may_hold_vectors(text: Blob) -> bool:
    """The whole file is searched, since a long list of IDs or words may come first."""
    rest = b""
    for chunk in text.chunks() if text.size <= limits.JSON_BYTES.most else [text.head(1 << 20)]:
        data, rest = rest + chunk, chunk[-200:]
        if any(start in data and re.search(pattern, data) for start, pattern in _SIGNS_OF_VECTORS):
            return True
    return False


def _has_second_object(text: Blob, head: bytes) -> bool:
    """For a first line that is longer than the head, as a row with a whole document is."""
    offset = 0
    for chunk in text.chunks() if len(head) < text.size else ():
        if (end := chunk.find(b"\n")) >= 0:
            around = text.head(200, max(0, offset + end - 100))
            return re.search(rb"\}\s*\n[ \t]*\{", around) is not None
        offset += len(chunk)
    return False


def _is_json(head: bytes) -> bool:
    if not re.match(rb'[\s\[{]*["0-9n\]}-]', head):
        return False
    return bool(re.match(_JSON_START, head)) and not re.match(_BRACKETED_TOKEN, head)
