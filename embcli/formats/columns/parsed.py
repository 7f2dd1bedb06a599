"""A table in CSV or JSON, parsed once in flat memory.

Text has no index, so one pass writes what later calls need into the cache: the values, each column
that may name the rows, and then a summary in JSON.
"""

import json
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core import dtypes, limits
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted, to_bytes
from embcli.core.matrix import Matrix
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.core.tokens import Tokens
from embcli.formats.columns.choice import NUMBERS, ColumnChoice, ColumnKind, as_labels, named_token
from embcli.formats.columns.keys import KeyColumns, KeyFacts
from embcli.formats.text.decoding import WORTH_CACHING
from embcli.formats.text.precision import choose_dtype
from embcli.storage.blob import Blob
from embcli.storage.cache import cached_from
from embcli.storage.dense import dense_matrix
from embcli.storage.packed_tokens import PackedTokens, TokenPacker

_SUMMARY_SIZE = struct.Struct("<q")
# As Python writes them, so `007` is text. A data frame with a gap in the column writes 7 as 7.0.
_WHOLE_NUMBERS = re.compile(rb"(?: *(?:0|-?[1-9][0-9]{0,17})(?:[.,]0+)? *\n)*")


class ParsedRows(NamedTuple):
    values: NDArray[np.float64]
    cells: Mapping[int, Sequence[str | None]]  # of the columns that were asked for
    text_of: Callable[[int], bytes]  # a row as it is written
    where: Callable[[int], str]  # a row as an error names it


class RowParser(ABC):
    @abstractmethod
    def batches(self, columns: Sequence[int]) -> Iterator[ParsedRows]:
        """All the rows from the start. It may be called again."""

    def finished(self, column: int, cells: TokenPacker) -> TokenPacker:
        """A column's cells once all are known, which may show how they were escaped."""
        return cells

    def write_extras(self, out: IO[bytes]) -> Any:
        """Write whatever else this format keeps, and return what it adds to the summary."""
        return None


class ParsedTable(KeyColumns):
    """`choice.vectors` holds the columns of the vectors, whoever chose them."""

    def __init__(
        self,
        text: Blob,
        names: Sequence[str],
        kinds: Sequence[ColumnKind],
        choice: ColumnChoice,
        candidates: Sequence[int],
    ) -> None:
        self.file, self.names, self.kinds = text.name, names, as_labels(kinds)
        self._text, self._choice = text, choice
        self._token = named_token(names, kinds, choice)
        self._columns = sorted(
            {*candidates, *(at for at in (self._token, choice.ids) if at is not None)}
        )

    def parse(self, kind: str, parser: RowParser, options: OpenOptions, settings: object) -> None:
        """Read the cache entry of that kind, which is made if need be."""

        def build(out: IO[bytes]) -> None:
            dtype = "float64" if options.dtype == "float64" else "float32"
            while (summary := self._write(parser, dtype, options.dtype, out)) is None:
                dtype = "float64"
                out.seek(0)
                out.truncate()
            data = json.dumps(summary).encode()
            out.write(data + _SUMMARY_SIZE.pack(len(data)))

        settings = (settings, self._choice, self._columns, options.dtype, options.encoding)
        no_cache = options.no_cache or self._text.size < WORTH_CACHING
        self._blob = blob = cached_from(kind, self._text, settings, build, no_cache)
        end = blob.size - _SUMMARY_SIZE.size
        (size,) = _SUMMARY_SIZE.unpack(blob.read(end, _SUMMARY_SIZE.size))
        self._summary = json.loads(blob.read(end - size, size))

    @property
    def matrix(self) -> Matrix:
        return dense_matrix(self._blob, tuple(self._summary["shape"]), self._summary["dtype"])

    @property
    def extras(self) -> tuple[Any, Blob]:
        """What the parser's `write_extras` returned, and the bytes from where it wrote."""
        start = self._summary["extras_at"]
        return self._summary["extras"], self._blob.part(start, self._blob.size - start)

    def facts(self, column: int) -> KeyFacts:
        return KeyFacts(*self._summary["columns"][str(column)]["facts"])

    def tokens(self, column: int) -> Tokens:
        return PackedTokens.read(self._blob, self._summary["columns"][str(column)]["tokens_at"])

    def has_tokens(self, column: int) -> bool:
        return bool(self._summary["columns"][str(column)]["has_tokens"])

    def ids(self, column: int) -> Ids:
        stored = self._summary["columns"][str(column)]
        if stored["not_an_id"]:
            raise EmbcliError(
                f"{stored['not_an_id']} is not an ID",
                f"Put a whole number there, or choose another column with {option('id_column')}.",
            )
        return self._blob.array(stored["ids_at"], self._summary["shape"][0], "<i8")

    def _write(
        self, parser: RowParser, dtype: str, asked: str | None, out: IO[bytes]
    ) -> dict[str, Any] | None:
        """None as soon as some number shows that the table needs float64."""
        columns = {
            at: _Column(self.kinds[at] in NUMBERS or at == self._choice.ids, at == self._token)
            for at in self._columns
        }
        rows = width = 0
        for batch in parser.batches(self._columns):
            needed = choose_dtype(batch.values, batch.text_of, batch.where, asked, not rows, dtype)
            if needed != dtype:
                return None
            out.write(dtypes.encode(batch.values, dtype).tobytes())
            for at, column in columns.items():
                column.add(batch.cells[at], batch.where)
            rows, width = rows + len(batch.values), batch.values.shape[1]
        written = {}
        for at, column in columns.items():
            column.cells = parser.finished(at, column.cells)
            written[at] = column.write(out)
        summary = {"shape": (rows, width), "dtype": dtype, "columns": written}
        return summary | {"extras_at": out.tell(), "extras": parser.write_extras(out)}


class _Column:
    """Collects one column's cells, and what `KeyFacts` needs to know of them."""

    def __init__(self, holds_numbers: bool, is_token: bool) -> None:
        self.cells, self._is_token, self._holds_numbers = TokenPacker(), is_token, holds_numbers
        self._hashes, self._numbers = bytearray(), bytearray()
        self._not_an_id: str | None = None
        self._is_too_long = self._has_tokens = False

    def add(self, cells: Sequence[str | None], where: Callable[[int], str]) -> None:
        stored = [to_bytes(cell or "") for cell in cells]
        if max(map(len, stored)) > limits.TOKEN_BYTES.most:
            if self._is_token:
                longest = max(range(len(stored)), key=lambda at: len(stored[at]))
                hint = f"Choose a column of shorter values with {option('token_column')}."
                raise limits.TOKEN_BYTES.error(where(longest), hint)
            self._is_too_long = True
        if self._holds_numbers and not self._not_an_id:
            stored = self._add_numbers(stored, where)
        absent = [at for at, cell in enumerate(cells) if cell is None] if None in cells else []
        self.cells.add(stored, absent)
        self._has_tokens |= len(absent) < len(cells)
        if not self._is_token:
            self._hashes += np.fromiter(map(hash, filter(None, stored)), np.int64).tobytes()

    def _add_numbers(self, stored: list[bytes], where: Callable[[int], str]) -> list[bytes]:
        """The cells as keys, with 7.0 as 7 if all are whole numbers."""
        lines = b"\n".join(stored) + b"\n"
        if lines.count(b"\n") == len(stored) and _WHOLE_NUMBERS.fullmatch(lines):
            whole = re.sub(rb"[.,]0+", b"", lines).split()
            self._numbers += np.fromiter(map(int, whole), "<i8").tobytes()
            return stored if self._is_token else whole
        fits = (b"\n" not in cell and _WHOLE_NUMBERS.fullmatch(cell + b"\n") for cell in stored)
        at = next(at for at, is_whole in enumerate(fits) if not is_whole)
        self._not_an_id = f"{where(at)}: {quoted(from_bytes(stored[at]))}"
        return stored

    def write(self, out: IO[bytes]) -> dict[str, Any]:
        if self._holds_numbers and not self._not_an_id:
            facts = KeyFacts.of_numbers(np.frombuffer(self._numbers, "<i8"))
        else:
            hashes = np.sort(np.frombuffer(self._hashes, np.int64))
            facts = KeyFacts(bool(len(hashes) and np.diff(hashes).all()) and not self._is_too_long)
        ids_at = out.tell()
        out.write(self._numbers)
        tokens_at = out.tell()
        self.cells.write(out)
        return {
            "facts": facts,
            "ids_at": ids_at,
            "tokens_at": tokens_at,
            "has_tokens": self._has_tokens,
            "not_an_id": self._not_an_id,
        }
