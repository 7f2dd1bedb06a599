"""Write word2vec text, word2vec binary and GloVe text.

These formats have no escapes. The tokens are checked before the first byte is written, and
whatever would not read back the same is refused or reported.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from embcli.core import dtypes, limits
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, to_bytes
from embcli.core.floats import PLAIN, NonFinite, join_rows
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.core.wording import counted
from embcli.formats.detect import archive_kind, detect
from embcli.formats.losses import require_a_row_for_each_token
from embcli.formats.text.precision import choose_dtype, sample_ids
from embcli.storage.blob import MemoryBlob
from embcli.storage.outputs import Outputs

_TOKENS_A_BATCH = 1 << 14
_NAMES = {" ": "a space", "\t": "a tab", "\n": "a line end", "\r": "a line end", "\0": "a NUL"}
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_WAY_ROUND = (
    f"Use {option('to', 'safetensors')}, which holds any token, or leave it out with "
    f"{option('rows')} or {option('match')}."
)


class _Form(NamedTuple):
    name: str
    forbidden: str  # the characters that no token may hold
    has_header: bool
    render: Callable[[Values], list[bytes]]


def _as_text(table: Table) -> Callable[[Values], list[bytes]]:
    join = number_writer(table)
    return lambda block: join(block, b" ")


def _as_float32(block: Values) -> list[bytes]:
    stored = dtypes.encode(block, "float32")
    if block.dtype != stored.dtype and not np.array_equal(block, stored, equal_nan=True):
        raise EmbcliError(
            "word2vec-binary holds float32, and some of these values need more digits",
            f"Pass {option('dtype', 'float32')} to round them, or use "
            f"{option('to', 'word2vec-text')}.",
        )
    return [row.tobytes() for row in stored]


def write_text(table: Table, path: Path, outputs: Outputs) -> None:
    _write(table, path, outputs, _Form("word2vec-text", " \t\n\r", True, _as_text(table)))


def write_glove(table: Table, path: Path, outputs: Outputs) -> None:
    first = table.vocab.token(0) or ""
    if to_bytes(first).startswith(_MARKS) or archive_kind(to_bytes(first)):
        raise EmbcliError(
            f"glove-text cannot begin with the token {quoted(first)}: "
            "it would be taken for a byte order mark or the start of an archive",
            f"Use {option('to', 'word2vec-text')}, which begins with a header.",
        )
    _write(table, path, outputs, _Form("glove-text", " \t\n\r", False, _as_text(table)))


def write_binary(table: Table, path: Path, outputs: Outputs) -> None:
    _write(table, path, outputs, _Form("word2vec-binary", " \n\0", True, _as_float32))


def _write(table: Table, path: Path, outputs: Outputs, form: _Form) -> None:
    _check_tokens(table, form)
    file = outputs.create(path)
    for start, block in table.matrix.blocks("writing"):
        tokens = table.vocab.tokens.at(range(start, start + len(block)))
        rows = zip(tokens, form.render(block), strict=True)
        # Like the C tool, end each binary vector with a line feed, so readers can check alignment.
        data = b"".join([b"%b %b\n" % (to_bytes(token or ""), values) for token, values in rows])
        if not start:
            data = (b"%d %d\n" % table.shape if form.has_header else b"") + data
            _warn_if_mistaken(MemoryBlob(data, str(path)), form.name)
        file.write(data)


def _check_tokens(table: Table, form: _Form) -> None:
    tokens = table.vocab.tokens
    if not len(tokens):
        raise EmbcliError(
            f"{form.name} needs a token for each row, and {table.origin.source} has no tokens",
            f"Supply them with {option('vocab', 'FILE')}, or use {option('to', 'npy')} or "
            f"{option('to', 'safetensors')}.",
        )
    require_a_row_for_each_token(table, form.name)
    forbidden = re.compile(f"[{form.forbidden}]")
    hashes = np.empty(table.rows, np.int64)
    for start, batch in _batches(table):
        text = "".join(filter(None, batch))
        longest = max(map(len, filter(None, batch)), default=0)
        if not all(batch) or forbidden.search(text) or 4 * longest > limits.TOKEN_BYTES.most:
            for token_id, token in enumerate(batch, start):
                _check_token(table, token, token_id, forbidden, form.name)
        # Hash the bytes: as strings, "fk" and "武" have the same hash.
        hashes[start : start + len(batch)] = list(map(hash, map(to_bytes, filter(None, batch))))
    _warn_of_repeats(table, hashes)


def _batches(table: Table) -> Iterator[tuple[int, list[str | None]]]:
    for start in range(0, table.rows, _TOKENS_A_BATCH):
        yield start, table.vocab.tokens.at(range(start, min(start + _TOKENS_A_BATCH, table.rows)))


def _check_token(
    table: Table, token: str | None, token_id: int, forbidden: re.Pattern[str], format_name: str
) -> None:
    if token is None:
        is_tail = token_id and not any(islice(table.vocab.tokens, token_id, None))
        rows = f"{option('rows')} 0:{token_id}" if is_tail else f"{option('match')} ."
        raise EmbcliError(
            f"{format_name} needs a token for each row, and ID {token_id} has none",
            f"Use {option('to', 'safetensors')}, or keep only the rows with tokens: {rows}",
        )
    if not token:
        fault = "it is empty"
    elif found := forbidden.search(token):
        fault = f"it has {_NAMES[found[0]]} in it"
    elif len(to_bytes(token)) > limits.TOKEN_BYTES.most:
        fault = f"it is longer than {limits.TOKEN_BYTES.most:,} bytes"
    else:
        return
    raise EmbcliError(
        f"{format_name} cannot hold the token {quoted(token)} (ID {token_id}): {fault}", _WAY_ROUND
    )


def _warn_of_repeats(table: Table, hashes: dtypes.Ids) -> None:
    order = np.argsort(hashes, kind="stable")
    later = np.sort(order[1:][np.diff(hashes[order]) == 0])
    if len(later):
        first = int(later[0])
        warn(
            f"{counted(len(later), 'row repeats', 'rows repeat')} an earlier token, such as "
            f"{quoted(table.vocab.token(first) or '')} (ID {first}); "
            "all are written, but gensim keeps only the first of each"
        )


def _warn_if_mistaken(start: MemoryBlob, format_name: str) -> None:
    """Warn if the file may be detected as another format: one column, or numbers as tokens."""
    try:
        is_clear = detect(start, OpenOptions()) == format_name
    except EmbcliError:
        is_clear = False
    if not is_clear:
        warn(
            f"it could pass for another format: pass {option('source_format', format_name)} "
            "to read it",
            start.name,
        )


def number_writer(
    table: Table, spelling: NonFinite = PLAIN
) -> Callable[[Values, bytes], list[bytes]]:
    """`join_rows`, or one with more digits where a float64 such as 0.1 would read as float32."""
    shortest = partial(join_rows, spelling=spelling)
    if dtypes.value_type(table.dtype) != np.float64:
        return shortest
    sample = table.matrix.rows(np.array(sample_ids(*table.shape), np.int64)).astype(np.float64)
    if choose_dtype(sample, join_rows(sample, b" ").__getitem__, str) == "float64":
        return shortest

    def in_full(number: bytes) -> bytes:
        is_exact = not number[-1:].isdigit() or (b"%.20g" % float(number)) == number.removesuffix(
            b".0"
        )
        return number if is_exact else b"%.19e" % float(number)

    return lambda block, separator: [
        separator.join(map(in_full, row.split(separator))) for row in shortest(block, separator)
    ]
