"""Read a Parquet or Arrow data frame as a table, or as a vocabulary."""

from dataclasses import replace
from typing import get_args

from embcli.core.contents import Contents, Padding
from embcli.core.options import OpenOptions
from embcli.core.spelling import Spelling
from embcli.core.vocab import Vocab
from embcli.formats.frames.frame import Frame, column_kind
from embcli.formats.frames.frame_columns import FrameMetadata, FrameTokens, read_ids
from embcli.formats.frames.frame_contents import contents_of
from embcli.formats.frames.frame_layout import PANDAS_INDEX, FrameLayout, choose_layout
from embcli.formats.frames.frame_matrix import FrameMatrix

# Keys in the schema's metadata of a Parquet file that embcli wrote.
ROWS_KEY, PADDING_KEY, SPELLING_KEY = b"embcli.rows", b"embcli.padding_idx", b"embcli.spelling"
_SAMPLE_ROWS = 100


def read_frame(
    format_name: str, frame: Frame, options: OpenOptions, as_vocabulary: bool
) -> Contents:
    def longest_text(name: str) -> int:
        first_rows = frame.batches([name], 0, min(_SAMPLE_ROWS, frame.rows))
        texts = [text for _, (column,) in first_rows for text in column if text.is_valid]
        return max((text.as_buffer().size for text in texts), default=0)

    kinds = {name: column_kind(frame.type_of(name)) for name in frame.schema.names}
    layout = choose_layout(kinds, longest_text, options, frame.name, as_vocabulary)
    own = frame.schema.metadata or {}
    # pyarrow keeps these keys when it filters or sorts a table, so they may be out of date.
    is_own = own.get(ROWS_KEY) == b"%d" % frame.rows
    vocab = Vocab()
    if layout.token is not None:
        vocab = Vocab(FrameTokens(frame, layout.token, options.no_cache), frame.name)
    for spelling in get_args(Spelling):
        if layout.token == "token" and own.get(SPELLING_KEY) == spelling.encode():
            vocab = replace(vocab, declared_spelling=spelling)
    used = {*layout.vectors, layout.token, PANDAS_INDEX}
    if is_own or layout.obeys_ids:
        used.add(layout.ids)
    contents = contents_of(
        format_name,
        frame.name,
        frame.stored_bytes,
        layout,
        FrameMatrix(frame, layout, options.no_cache) if layout.vectors else None,
        vocab,
        lambda: read_ids(frame, str(layout.ids)),
        FrameMetadata(frame, [name for name in kinds if name not in used]),
    )
    if is_own and layout.vectors and layout.ids == "id":
        return replace(contents, padding=_saved_padding(frame, layout, own.get(PADDING_KEY, b"")))
    return contents


def _saved_padding(frame: Frame, layout: FrameLayout, saved: bytes) -> Padding | None:
    if saved == b"none":
        return Padding(None, "the saved file")
    if not saved.isdigit() or len(saved) > 18 or (row := int(saved)) >= frame.rows:
        return None
    stated_ids = [column[0].as_py() for _, (column,) in frame.batches(["id"], row, row + 1)]
    return Padding(row, "the saved file") if layout.obeys_ids or stated_ids == [row] else None
