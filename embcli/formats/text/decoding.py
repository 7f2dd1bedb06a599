"""What all text formats share: encodings, and tokens that are not UTF-8."""

import codecs
from collections.abc import Sequence
from typing import IO

from embcli.core.errors import EmbcliError
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.core.wording import counted, listed
from embcli.storage.blob import Blob
from embcli.storage.cache import cached_from

# UTF-32 first: its little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Below this size, doing the work again costs less than a cache entry is worth.
WORTH_CACHING = 1 << 20


def codec_name(encoding: str) -> str:
    try:
        b"a".decode(encoding, "ignore")
        return codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise EmbcliError(
            f"{option('encoding', encoding)} is not a text encoding",
            "Try utf-8, utf-16, shift_jis, euc_jp, cp1252 or latin-1.",
        ) from None


def as_utf8(file: Blob, options: OpenOptions) -> Blob:
    """The text as UTF-8 with no byte order mark. Text that claims to be UTF-8 is not checked."""
    head = file.head(4)
    marked = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    if head.startswith(codecs.BOM_UTF8):
        return file.part(3, file.size - 3)
    encoding = marked or codec_name(options.encoding or "utf-8")
    if encoding in ("utf-8", "utf-8-sig"):
        return file
    no_cache = options.no_cache or file.size < WORTH_CACHING
    return cached_from("utf8", file, encoding, lambda out: _recode(file, encoding, out), no_cache)


def _recode(file: Blob, encoding: str, out: IO[bytes]) -> None:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for chunk in file.chunks():
            text = decoder.decode(chunk)
            line += text.count("\n")
            out.write(text.encode())
        out.write(decoder.decode(b"", final=True).encode())
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line += error.object[: error.start].decode(encoding, "ignore").count("\n")
        raise EmbcliError(
            f"{file.name}, line {line}: not valid {encoding}",
            f"Name the file's real encoding with {option('encoding')} (Shift-JIS from Windows "
            "is cp932).",
        ) from None


def warn_of_raw_bytes(ids: Sequence[int], name: str) -> None:
    """One warning for all the tokens of a file that are not UTF-8."""
    if len(ids):
        warn(
            f"{counted(len(ids), 'token is', 'tokens are')} not valid UTF-8 "
            f"(ID {listed(ids)}); the bytes are kept. For another encoding, pass "
            f"{option('encoding')}",
            name,
        )
