"""The index of a word-vector file: its tokens, and where each row's values lie.

Rows vary in length, so the file is walked once. The index is laid out so that a later call finds
one token and its row with a few small reads: a header, the rows' places, then `PackedTokens`.
"""

import re
import struct
from collections.abc import Sequence
from typing import IO, NamedTuple

from embcli.core import limits
from embcli.core.contents import Contents, StoredTensor
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, has_raw_bytes
from embcli.core.matrix import Matrix
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.formats.text.decoding import WORTH_CACHING
from embcli.storage.blob import Blob
from embcli.storage.cache import Build, cached_from
from embcli.storage.dense import read_records
from embcli.storage.packed_tokens import PackedTokens, TokenPacker

_SIZES = struct.Struct("<3q")  # rows, width, bytes of places
_HEADER = re.compile(rb"\s*([0-9]{1,30})[ \t]+([0-9]{1,30})[ \t\r]*(?:\n|\Z)")
_WEIGHT = "weight"
_GO_ON = (
    f"Get the file again, or pass {option('allow_partial', True)} to go on with the rows that "
    "are there."
)


class CountHeader(NamedTuple):
    """The first line of word2vec's text and binary forms."""

    rows: int
    width: int
    size: int  # in bytes


def parse_header(head: bytes) -> CountHeader | None:
    found = _HEADER.match(head)
    return CountHeader(int(found[1]), int(found[2]), found.end()) if found else None


def read_header(file: Blob) -> CountHeader:
    header = parse_header(file.head(1024))
    if header is None:
        raise EmbcliError(
            f"{file.name}, line 1: not a word2vec header, which is a row count and a width",
            f"For text with no header, pass {option('source_format', 'glove-text')}.",
        )
    if not header.width:
        raise EmbcliError(f"{file.name}, line 1: the header gives a width of 0", "Mend the header.")
    limits.WIDTH.check(header.width, f"{file.name}, line 1")
    return header


def check_ending(
    name: str, rows: int, promised: int | None, cut_in: str | None, allow_partial: bool
) -> None:
    """Compare the whole rows found with the header. `cut_in` names a last, unfinished row."""
    faults = [f"the file ends inside {cut_in}"] if cut_in else []
    sizes = f"the header promises {counted(promised or 0, 'row')} and the file holds {rows:,}"
    if promised is not None and rows < promised:
        faults.append(sizes)
    if faults and not allow_partial:
        raise EmbcliError(f"{name}: {'; '.join(faults)}", _GO_ON)
    if faults:
        warn(f"{'; '.join(faults)}; going on with {counted(rows, 'whole row')}", name)
    if promised is not None and rows > promised:
        warn(f"{sizes}; all are kept", name)


def places_of_raw_bytes(tokens: Sequence[bytes]) -> list[int]:
    """Which of the tokens are not UTF-8."""
    if not has_raw_bytes(from_bytes(b" ".join(tokens))):
        return []
    return [place for place, token in enumerate(tokens) if has_raw_bytes(from_bytes(token))]


def cached_bytes(
    kind: str, file: Blob, options: OpenOptions, settings: object, build: Build
) -> Blob:
    """The bytes that `build` makes from the file, cached unless the file is small."""
    no_cache = options.no_cache or file.size < WORTH_CACHING
    settings = (settings, options.encoding, options.allow_partial, options.spaces_in_tokens)
    return cached_from(kind, file, settings, build, no_cache)


class IndexWriter:
    def __init__(self, out: IO[bytes]) -> None:
        self._out, self._packer = out, TokenPacker()
        out.write(bytes(_SIZES.size))

    @property
    def rows(self) -> int:
        return self._packer.count

    def add(self, tokens: Sequence[bytes], places: Ids) -> None:
        """`places` has the same number of file offsets for each token."""
        self._packer.add(tokens)
        self._out.write(places.astype("<i8").tobytes())

    def finish(self, width: int) -> None:
        place_bytes = self._out.tell() - _SIZES.size
        self._packer.write(self._out)
        self._out.seek(0)
        self._out.write(_SIZES.pack(self.rows, width, place_bytes))


class WordIndex:
    def __init__(self, blob: Blob) -> None:
        rows, width, place_bytes = _SIZES.unpack(blob.read(0, _SIZES.size))
        self.shape: tuple[int, int] = (rows, width)
        self._places = blob.part(_SIZES.size, place_bytes)
        self._row_bytes = place_bytes // max(1, rows)
        self.tokens = PackedTokens.read(blob, _SIZES.size + place_bytes)

    def places(self, ids: Ids) -> Ids:
        """The offsets of those rows, a row of them for each."""
        return read_records(self._places, ids * self._row_bytes, self._row_bytes).view("<i8")

    def places_between(self, start: int, stop: int) -> Ids:
        each = self._row_bytes // 8
        return self._places.array(start * each * 8, (stop - start) * each, "<i8").reshape(-1, each)

    def contents(self, format_name: str, file: Blob, matrix: Matrix) -> Contents:
        vocab = Vocab(self.tokens, file.name)
        tensors = {_WEIGHT: StoredTensor.of(matrix, file.size)}
        return Contents(format_name, tensors, lambda rows: vocab, _WEIGHT)
