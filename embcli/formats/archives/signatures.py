"""How archives begin: to detect one, and to avoid writing a file that looks like one."""

import re

from embcli.formats.detect import is_safetensors

_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    # With the mark of the first block, or of the end: a vocabulary could begin with "BZh".
    "bz2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK(?:\x03\x04|\x05\x06)",
    "tar": rb"(?s).{257}ustar(?:\x0000|  \x00)",
}


def archive_kind(head: bytes) -> str | None:
    """gzip, bz2, xz, Zstandard, zip, tar or None, from a file's first 512 bytes."""
    if is_safetensors(head):
        return None
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, head)), None)
