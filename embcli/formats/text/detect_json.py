"""Tell the kinds of JSON apart, from the start of a file."""

import re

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
_VECTOR_KEY = rb'"\w*(?:vector|embedding)\w*"\s*:\s*["\[]'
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
    if re.match(_WHOLE_FRAME, head) and not _has_second_object(text, head):
        return "vocab-json"  # That reader explains how to save it again.
    if start == b"{":
        is_one_line = b"\n" not in head.strip()
        is_row = has_choice(options) or re.match(_NAMED_VECTOR, head) or _is_a_cut_row(head)
        return (
            "jsonl" if is_one_line and (is_row or _has_second_object(text, head)) else "vocab-json"
        )
    if not re.match(rb"\s*\[\s*\{", head):
        return "vocab-json"
    has_vectors = re.search(_LIST_OF_NUMBERS, head) or re.search(_NUMBERED_KEY, head)
    has_vectors = has_vectors or re.search(_VECTOR_KEY, head)
    is_plain_vocabulary = re.search(_TOKEN_KEY, head) and not (has_vectors or has_choice(options))
    return "vocab-json" if is_plain_vocabulary else "json-rows"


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


def _is_a_cut_row(head: bytes) -> bool:
    """Whether the head ends far inside a list of numbers, as it does in a very wide first row."""
    return len(head) > 1000 and not head[-1000:].translate(None, b"0123456789+-.eE, ")
