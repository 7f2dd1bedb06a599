"""Write a table as JSON Lines: `id`, `token`, the metadata and `vector` on each line.

A row that came with an ID of its own keeps it as `id`, so that it can go back to its store.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from embcli.core import floats
from embcli.core.escapes import has_raw_bytes, to_bytes, valid_unicode
from embcli.core.metadata import printable
from embcli.core.table import Table
from embcli.formats.losses import metadata_names, require_a_row_for_each_token
from embcli.formats.words.word_writing import number_writer
from embcli.storage.outputs import Outputs

# These would be read back as something other than metadata.
_OWN_KEYS = ("token", "token_hex", "vector", "norm", "seq")


def write(table: Table, path: Path, outputs: Outputs) -> None:
    require_a_row_for_each_token(table, "jsonl")
    keys, metadata = table.contents.row_keys, table.row_metadata
    key_type = keys.key_type
    has_own_id = key_type is None and keys.column == "id"
    # Beside a store's IDs, the column that gave the tokens is one of its fields.
    field = keys.guessed if has_own_id and keys.guessed not in ("", *_OWN_KEYS) else None
    names = metadata_names(table, _OWN_KEYS if has_own_id else ("id", *_OWN_KEYS), path)
    file, join_rows = outputs.create(path), number_writer(table, floats.JSON)
    for start, block in table.matrix.blocks("writing"):
        ids = range(start, start + len(block))
        rows: list[dict[str, Any]] = [{"id": row} for row in ids]
        if len(table.vocab):
            for row, token in zip(rows, table.vocab.tokens.at(ids), strict=True):
                _add_token(row, field or "token", token, key_type)
        for name, written_name in names.items():
            cells = metadata.values(name, np.array(ids)) if metadata else []
            for row, cell in zip(rows, cells, strict=True):
                row[written_name] = cell
        for row, numbers in zip(rows, join_rows(block, b","), strict=True):
            row["vector"] = orjson.Fragment(b"[%b]" % numbers)
            file.write(orjson.dumps(row, printable, orjson.OPT_APPEND_NEWLINE))


def _add_token(row: dict[str, Any], name: str, token: str | None, key_type: type | None) -> None:
    row[name] = text = token and valid_unicode(token)
    if key_type:
        is_number = key_type is int and re.fullmatch("0|-?[1-9][0-9]*", text or "")
        row["id"] = orjson.Fragment(str(text)) if is_number else text
    if token and has_raw_bytes(token):
        row[f"{name}_hex"] = to_bytes(token).hex()
