"""Read a Parquet or Arrow data frame as a table, or as a vocabulary."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import IO, Any, get_args

import numpy as np
import pyarrow as pa

from embcli.core.contents import Contents, Padding
from embcli.core.dtypes import Ids
from embcli.core.options import OpenOptions
from embcli.core.spelling import Spelling
from embcli.core.tokens import Tokens
from embcli.core.vocab import Vocab
from embcli.formats.columns.choice import (
    NUMBERS,
    ColumnKind,
    as_labels,
    chosen_columns,
    frame_vectors,
    kind_of_text,
)
from embcli.formats.columns.keys import LONGEST_GUESSED_TOKEN, KeyColumns, KeyFacts, key_candidates
from embcli.formats.columns.names import PANDAS_INDEX, key_rank, names_vectors, role_of
from embcli.formats.frames.arrow_types import column_kind, is_list, to_numpy
from embcli.formats.frames.derived_columns import with_derived_columns
from embcli.formats.frames.frame import Frame, FrameFile
from embcli.formats.frames.frame_columns import FrameMetadata, FrameTokens, as_bytes, read_ids
from embcli.formats.frames.frame_matrix import FrameMatrix, cached_from_frame

# Keys in the schema's metadata of a Parquet file that embcli wrote.
ROWS_KEY, PADDING_KEY, SPELLING_KEY = b"embcli.rows", b"embcli.padding_idx", b"embcli.spelling"
_SAMPLE_ROWS = 100
# With more parts, IDs that count the rows of the first and the last are checked as they are read.
_FEW_PARTS = 32


def read_file(
    format_name: str, file: FrameFile, options: OpenOptions, as_vocabulary: bool
) -> Contents:
    frame = Frame(file.file.name, [with_derived_columns(file, as_vocabulary)])
    return read_frame(format_name, frame, options, as_vocabulary)


def read_frame(
    format_name: str, frame: Frame, options: OpenOptions, as_vocabulary: bool
) -> Contents:
    columns = _FrameColumns(frame, options.no_cache)
    names, kinds = columns.names, columns.kinds
    choice = chosen_columns(names, options, frame.name)
    choice = choice._replace(vectors=frame_vectors(names, kinds, choice, frame.name, as_vocabulary))
    columns.kinds = as_labels(kinds)
    if choice.ids is not None:
        columns.read_whole(choice.ids)
    candidates = key_candidates(names, kinds, choice, columns.is_short)
    if not choice.vectors:
        return _with_saved_spelling(columns.vocabulary(format_name, choice, candidates), frame)
    keys = columns.choose_keys(choice, candidates)
    # pyarrow keeps these keys when it filters or sorts a table, so they may be out of date.
    own = frame.schema.metadata or {}
    is_own = own.get(ROWS_KEY) == b"%d" % frame.rows
    used = {*choice.vectors, keys.token, keys.ids if is_own else choice.ids}
    others = [name for at, name in enumerate(names) if at not in used and name != PANDAS_INDEX]
    unchecked = next((names[at] for at in columns.unchecked if at == keys.ids), None)
    matrix = FrameMatrix(frame, [names[at] for at in choice.vectors], unchecked, options.no_cache)
    metadata = FrameMetadata(frame, others)
    contents = columns.table(format_name, matrix, frame.stored_bytes, keys, metadata)
    if is_own and keys.ids is not None and names[keys.ids] == "id":
        contents = replace(contents, padding=_saved_padding(own.get(PADDING_KEY, b""), frame.rows))
    is_saved_token = keys.token is not None and names[keys.token] == "token"
    return _with_saved_spelling(contents, frame) if is_saved_token else contents


def _saved_padding(saved: bytes, rows: int) -> Padding | None:
    if saved == b"none":
        return Padding(None, "the saved file")
    is_a_row = saved.isdigit() and len(saved) < 19 and int(saved) < rows
    return Padding(int(saved), "the saved file") if is_a_row else None


def _with_saved_spelling(contents: Contents, frame: Frame) -> Contents:
    saved = (frame.schema.metadata or {}).get(SPELLING_KEY)
    spelling = next((name for name in get_args(Spelling) if name.encode() == saved), None)

    def read_vocab(rows: int | None) -> Vocab:
        return replace(contents.read_vocab(rows), declared_spelling=spelling)

    return replace(contents, read_vocab=cache(read_vocab)) if spelling else contents


class _FrameColumns(KeyColumns):
    def __init__(self, frame: Frame, no_cache: bool) -> None:
        self._frame, self._no_cache = frame, no_cache
        self.file, self.names = frame.name, frame.schema.names
        self.unchecked: set[int] = set()  # columns of IDs that were not read whole
        self._facts: dict[int, KeyFacts] = {}
        kinds = [column_kind(frame.type_of(name)) for name in self.names]
        # Text is read to see what it holds only where that could change the choice of vectors.
        has_lists = "float list" in kinds
        self.kinds = [
            self._kind_of_text(at, kind) if names_vectors(name) or not has_lists else kind
            for at, (name, kind) in enumerate(zip(self.names, kinds, strict=True))
        ]

    def _kind_of_text(self, column: int, kind: ColumnKind) -> ColumnKind:
        name = self.names[column]
        if role_of(name) == "token" or key_rank(name) is not None:
            return "other" if kind == "packed" else kind
        if kind == "other" and is_list(self._frame.type_of(name)):
            texts = [" ".join(map(str, each or ())) for each in self._first_values(column)]
            return "packed" if kind_of_text(name, texts) != "text" else kind
        return kind_of_text(name, self._first_values(column)) if kind == "text" else kind

    def _first_values(self, column: int) -> list[Any]:
        first_rows = self._frame.batches(
            [self.names[column]], 0, min(_SAMPLE_ROWS, self._frame.rows)
        )
        return [value for _, (values,) in first_rows for value in values.to_pylist()]

    def is_short(self, column: int) -> bool:
        return all(len(text or "") <= LONGEST_GUESSED_TOKEN for text in self._first_values(column))

    def tokens(self, column: int) -> Tokens:
        return FrameTokens(self._frame, self.names[column], self._no_cache)

    def ids(self, column: int) -> Ids:
        return read_ids(self._frame, self.names[column])

    def facts(self, column: int) -> KeyFacts:
        if column not in self._facts:
            self._facts[column] = self._quick_facts(column) or self._cached_facts(column)
        return self._facts[column]

    def read_whole(self, column: int) -> None:
        self._facts[column] = self._cached_facts(column)

    def _quick_facts(self, column: int) -> KeyFacts | None:
        """What the first and last parts show, where reading all would spoil a lookup."""
        frame, name = self._frame, self.names[column]
        is_remote = any(part.file.is_remote for part in frame.parts)
        if len(frame.parts) <= (2 if is_remote else _FEW_PARTS):
            return None
        spans = [(0, frame.parts[0].rows), (frame.rows - frame.parts[-1].rows, frame.rows)]
        batches = [
            (row, values) for span in spans for row, (values,) in frame.batches([name], *span)
        ]
        if self.kinds[column] not in NUMBERS:
            facts = _facts_of([values for _, values in batches])
            return facts if is_remote or not facts.is_unique else None
        if all(
            not values.null_count and (to_numpy(values) == np.arange(row, row + len(values))).all()
            for row, values in batches
        ):
            self.unchecked.add(column)
            return KeyFacts(True, 0, None)
        return None

    def _cached_facts(self, column: int) -> KeyFacts:
        frame, name = self._frame, self.names[column]

        def build(out: IO[bytes]) -> None:
            values = [values for _, (values,) in frame.batches([name], 0, frame.rows)]
            out.write(json.dumps(_facts_of(values)).encode())

        stored = cached_from_frame("frame-keys", frame, name, build, self._no_cache)
        return KeyFacts(*json.loads(stored.read(0, stored.size)))


def _facts_of(pieces: Sequence[Any]) -> KeyFacts:
    if not pieces:
        return KeyFacts(False)
    values = pa.chunked_array(pieces)
    if column_kind(values.type) in NUMBERS and not values.null_count:
        stated = np.concatenate(list(map(to_numpy, pieces)))
        with np.errstate(invalid="ignore"):
            whole = stated.astype(np.int64)
        is_whole = stated.dtype.kind != "f" or (whole == stated).all()
        return KeyFacts.of_numbers(whole) if is_whole else KeyFacts(False)
    present = (map(hash, filter(None, as_bytes(piece))) for piece in pieces)
    hashes = np.sort(np.concatenate([np.fromiter(each, np.int64) for each in present]))
    return KeyFacts(bool(len(hashes) and np.diff(hashes).all()))
