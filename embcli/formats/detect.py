"""Detect a file's format from its content, never its suffix, and name files that hold no table."""

import re

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.options import OpenOptions
from embcli.core.wording import byte_size
from embcli.storage.blob import Blob

_SIGNATURES = {
    b"\x93NUMPY": "npy",
    b"PAR1\x15": "parquet",
    b"ARROW1\0\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",  # its stream form
    b"GGUF\x01": "gguf",
    b"GGUF\x02": "gguf",
    b"GGUF\x03": "gguf",
    b"GGUF\x00": "gguf",
    b"\xba\x16\x4f\x2f": "fasttext-bin",
    b"\x89HDF\r\n": "keras",
}
_TORCH_MAGIC = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_IMPOSTORS = {
    b"\x89PNG\r\n": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
    b"%PDF-": "a PDF document",
    b"\x7fELF": "a program",
    b"SQLite format 3\0": "an SQLite database",
    b"\xd0\xcf\x11\xe0": "a Microsoft Office document",
    b"7z\xbc\xaf\x27\x1c": "a 7-Zip archive",
}
_NOT_A_TABLE = "embcli reads vocabularies, word vectors and checkpoints: see `embcli --help`."
_ARCHIVES = {
    "gzip": rb"\x1f\x8b",
    # With the mark of the first block, or of the end: a vocabulary could begin with "BZh".
    "bz2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK(?:\x03\x04|\x05\x06)",
    "tar": rb"(?s).{257}ustar(?:\x0000|  \x00)",
}


def detect(file: Blob, options: OpenOptions, as_vocabulary: bool = False) -> str:
    """The name of the format of a file that is not an archive.

    `as_vocabulary` says that the file was given as a vocabulary, which settles doubtful text.
    """
    head = file.head(1024)
    if not head:
        raise EmbcliError(f"{file.name} is empty", "Give a vocabulary or a table with rows in it.")
    if is_safetensors(head):
        return "safetensors"
    for signature, name in _SIGNATURES.items():
        if head.startswith(signature):
            return name
    if head.startswith(b"PK\x03\x04"):
        from embcli.formats.archives.zips import zip_format

        return zip_format(file)
    if head[0] == 0x80 and _TORCH_MAGIC in head[:32]:
        return "torch"
    if _is_pickle(head):
        return "pickle"
    if unsigned := _format_without_signature(file, head):
        return unsigned
    if min(head) < ord("\t"):  # not plain text
        from embcli.formats.unread import refuse_file

        refuse_file(file, head)
    refuse_impostor(file.name, head)
    from embcli.formats.text.detect import detect_text

    return detect_text(file, options, as_vocabulary)


def is_safetensors(head: bytes) -> bool:
    """Tested before any short signature, because its length field can begin with any byte."""
    length = int.from_bytes(head[:8], "little")
    return head[8:9] == b"{" and (length <= limits.HEADER_BYTES.most or head[7:10] == b'\0{"')


def _format_without_signature(file: Blob, head: bytes) -> str | None:
    # ONNX begins with its IR version, 3 or more, and then with one of the fields that follow it.
    if head[0] == 0x08 and re.match(rb".[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", head):
        return "onnx"
    # The first piece's text is followed by its score or, where that is left out, by its type.
    piece = re.match(rb"\n[\x05-\x7f]\n[\x01-\x7f]", head)
    if piece and head[4 + head[3] :][:1] in (b"\x15", b"\x18"):
        return "sentencepiece-model"
    if re.match(rb" *\d+ \d+ *\r?\n", head):
        from embcli.formats.words import word_binary

        return "word2vec-binary" if word_binary.recognise(file) else None
    if head[2:4] == b"\0\0" and head[6:8] == b"\0\0":
        from embcli.formats.fasttext import reader as fasttext

        return "fasttext-bin" if fasttext.recognise_old_layout(file) else None
    return None


def _is_pickle(head: bytes) -> bool:
    """Protocols 0 and 1 have no signature, but open with a dictionary, a list or a class."""
    if head[:1] == b"\x80":
        return head[1:2] in (b"\x02", b"\x03", b"\x04", b"\x05")
    old = rb"\(*(?:\([dl]p[01]\r?\n|[}\]]q[\0\1]|c[\w.]+\r?\n\w+\r?\n(?:p[01]\r?\n|q[\0\1])[()])"
    return head[:1] in b"(}]c" and re.match(old, head) is not None


def refuse_impostor(name: str, head: bytes) -> None:
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if text.startswith(b"version https://git-lfs"):
        size = re.search(rb"^size (\d{1,18})", text, re.MULTILINE)
        real = (
            f"the real file ({byte_size(int(size[1]))}, {int(size[1])} bytes)"
            if size
            else "the real file"
        )
        raise EmbcliError(
            f"{name} is a Git LFS pointer, not {real}", "Run `git lfs pull` to fetch it."
        )
    if re.match(rb"<!doctype\s|<\?xml\s|<html\s+\w+=|<html>\s*<(head|body)>", text, re.IGNORECASE):
        raise EmbcliError(
            f"{name} is a saved web page (HTML), not a table",
            "The download returned a page about the file. Use its direct (raw) link.",
        )
    if _is_pickle(head):
        raise EmbcliError(
            f"{name} is a Python pickle, which embcli reads only as a table or a vocabulary",
            "If you trust it, load it in Python and save its contents in another format.",
        )
    # Every eighth byte is the sign and exponent of a number near 1.
    if re.fullmatch(rb"(?s)(?:.{7}[\x3e-\x40\xbe-\xc0]){4,}", head) and not head.isascii():
        raise EmbcliError(
            f"{name} looks like GloVe's own .bin: bare float64 values, with no header or tokens",
            "Use the text file that GloVe writes beside it (-binary 0 or -binary 2).",
        )
    for signature, kind in _IMPOSTORS.items():
        if head.startswith(signature):
            raise EmbcliError(
                f"{name} is {kind}, a binary file that embcli cannot read", _NOT_A_TABLE
            )


def archive_kind(head: bytes) -> str | None:
    """gzip, bz2, xz, Zstandard, zip, tar or None, from a file's first 512 bytes.

    Writers ask too, to avoid making a file that looks like an archive.
    """
    if is_safetensors(head):
        return None
    return next((kind for kind, mark in _ARCHIVES.items() if re.match(mark, head)), None)
