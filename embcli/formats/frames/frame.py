"""A Parquet or Arrow data frame, as a sequence of parts that can be read one at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from embcli.core import limits
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError, damaged
from embcli.core.escapes import quoted, visible
from embcli.formats.frames.arrow_types import as_type, plain_type
from embcli.storage.blob import Blob

Columns = list[Any]  # one pyarrow array for each column that was asked for, all of one length

# Where a part can be read from any row, rows this close together share one read.
_GAP_WORTH_READING = 16
_FREELY_UNPACKED_BYTES = 256 << 20


class FramePart(ABC):
    """A row group of a Parquet file, or a record batch of an Arrow file."""

    file: Blob
    first_row: int  # counted within its file
    rows: int

    @abstractmethod
    def read(self, names: Sequence[str], start: int, stop: int) -> Iterator[Columns]:
        """Those columns for a range of this part's rows, in one or more batches."""

    def can_seek(self, names: Sequence[str]) -> bool:
        """Whether a row can be read without decoding the rows before it."""
        return False


class FrameFile(NamedTuple):
    file: Blob
    schema: Any
    parts: Sequence[FramePart]


class Frame:
    """The rows of one file, or of several files one after another."""

    def __init__(self, name: str, files: Sequence[FrameFile]) -> None:
        self.name, self.schema = name, _common_schema(files)
        self.parts = [part for file in files for part in file.parts if part.rows]
        self.rows = sum(part.rows for part in self.parts)
        self.stored_bytes = sum(file.file.size for file in files)
        check_unpacked_size(8 * self.rows, self.stored_bytes, name)
        self.starts: Ids = np.cumsum([0, *(part.rows for part in self.parts)], dtype=np.int64)
        identities = [file.file.identity for file in files]
        self.identity = "\n".join(filter(None, identities)) if all(identities) else None

    def type_of(self, name: str) -> Any:
        return plain_type(self.schema.field(name).type)

    def where(self, row: int) -> str:
        """A row as an error names it: its file, and its position there from 0."""
        index = self.part_of(row)
        part = self.parts[index]
        return f"{part.file.name}, row {part.first_row + row - self.starts[index]}"

    def part_of(self, row: int) -> int:
        return int(np.searchsorted(self.starts, row, "right")) - 1

    def batches(self, names: Sequence[str], start: int, stop: int) -> Iterator[tuple[int, Columns]]:
        """Those columns for a range of rows. Each batch comes with the number of its first row."""
        types = [self.type_of(name) for name in names]
        while start < stop:
            index = self.part_of(start)
            part, first = self.parts[index], int(self.starts[index])
            end = min(stop, first + part.rows)
            with reporting_damage(part.file.name):
                for columns in part.read(names, start - first, end - first):
                    if len(columns[0]):
                        yield start, list(map(as_type, columns, types))
                    start += len(columns[0])
            if start != end:
                raise damaged(part.file.name, "it holds fewer rows than it states")

    def ranges_holding(self, names: Sequence[str], ids: Ids) -> Iterator[tuple[int, int]]:
        """The cheapest ranges of rows to read in order to see each of the ascending `ids`."""
        parts = np.searchsorted(self.starts, ids, "right") - 1
        for group in np.split(ids, np.flatnonzero(np.diff(parts)) + 1) if len(ids) else []:
            can_seek = self.parts[self.part_of(group[0])].can_seek(names)
            gaps = np.flatnonzero(np.diff(group) > _GAP_WORTH_READING) + 1
            for run in np.split(group, gaps) if can_seek else [group]:
                yield int(run[0]), int(run[-1]) + 1


def _common_schema(files: Sequence[FrameFile]) -> Any:
    first = files[0]
    with reporting_damage(first.file.name):
        names = first.schema.names
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise EmbcliError(
            f"{first.file.name} has several columns named {quoted(repeated)}",
            "Save it again with a different name for each column.",
        )
    schema = first.schema
    for other in files[1:]:
        if other.schema.equals(schema):
            continue
        try:
            if unshared := set(other.schema.names) ^ set(names):
                raise ValueError(f"only one has {quoted(min(unshared))}")
            schema = pa.unify_schemas([schema, other.schema], promote_options="permissive")
        except (ValueError, pa.ArrowException) as error:
            raise EmbcliError(
                f"{other.file.name} and {first.file.name} have different columns: "
                f"{visible(str(error)[:200])}",
                "Name one file, or move the files of each table into a folder of their own.",
            ) from None
    return schema


def check_unpacked_size(unpacked: int, stored: int, name: str) -> None:
    """A few compressed bytes can state any number of rows, so apply the limit on archives."""
    if unpacked > _FREELY_UNPACKED_BYTES:
        limits.UNPACKED_RATIO.check(unpacked // max(1, stored), name)


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    """Turn what pyarrow raises for a bad file into an error that names the file."""
    try:
        yield
    except pa.ArrowNotImplementedError as error:
        raise EmbcliError(
            f"{name} uses something that pyarrow cannot read: {visible(str(error)[:200])}",
            "Upgrade pyarrow, or save the file again without it.",
        ) from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise damaged(name, str(error)) from None
