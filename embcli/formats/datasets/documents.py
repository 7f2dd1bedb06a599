"""The documents of a corpus: lines of text, or one field of JSON Lines or Parquet."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from embcli.core.errors import EmbcliError, UnusedOptionError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import progress
from embcli.core.options import OpenOptions
from embcli.core.wording import listed
from embcli.formats.detect import refuse_impostor
from embcli.formats.text.checks import refuse_binary
from embcli.formats.text.decoding import as_utf8
from embcli.formats.text.lines import line_batches, sample_of
from embcli.storage.blob import Blob

DEFAULT_FIELD = "text"
_PARQUET_ROWS = 512
# A tokenizer holds about a hundred bytes for each token of a batch.
_BATCH_CHARACTERS = 1 << 19


def read_documents(file: Blob, field: str | None, options: OpenOptions) -> Iterator[list[str]]:
    """Batches of documents. Blank lines and null values are not documents."""
    batch: list[str] = []
    characters = 0
    for documents in _documents(file, field, options):
        for document in documents:
            batch.append(document)
            characters += len(document)
            if characters >= _BATCH_CHARACTERS:
                yield batch
                batch, characters = [], 0
    if batch:
        yield batch


def _documents(file: Blob, field: str | None, options: OpenOptions) -> Iterator[list[str]]:
    if file.head(5) == b"PAR1\x15":
        return _from_parquet(file, field or DEFAULT_FIELD)
    if file.head(6).startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        raise EmbcliError(f"{file.name} is an Arrow file", "Save it as Parquet or JSON Lines.")
    text = as_utf8(file, options)
    refuse_binary(text.head(1 << 14), text.name)
    lines = [line.strip() for line in sample_of(text).filled[:2]]
    if text.head(64).startswith(b"version https://git-lfs"):
        refuse_impostor(text.name, text.head(1024))
    if lines and isinstance(_parsed(lines[0]), dict):
        return _from_json_lines(text, field or DEFAULT_FIELD)
    if lines and lines[0][:1] in '{["' and ".jsonl" in text.name:
        return _from_json_lines(text, field or DEFAULT_FIELD)  # It names the damaged line.
    if lines and lines[0][:1] in "[{" and _is_one_json_value(text.name, lines[0]):
        raise EmbcliError(
            f"{text.name} is one JSON value, not a document on each line",
            "Convert it to JSON Lines, as with: jq -c '.[]'",
        )
    if lines and _is_sheet_header(text.name, lines[0], field or DEFAULT_FIELD):
        raise EmbcliError(
            f"{text.name} is a sheet, and its other columns would be counted as text",
            "Save it as Parquet or JSON Lines.",
        )
    if field is not None:
        raise UnusedOptionError("field", f"{text.name} is plain text")
    return _from_lines(text)


def _is_one_json_value(name: str, first_line: str) -> bool:
    is_bracket = first_line in ("[", "{") and ".txt" not in name
    return ".json" in name or is_bracket or first_line.startswith('[{"')


def _is_sheet_header(name: str, first_line: str, field: str) -> bool:
    columns = [column.strip('" ') for column in re.split("[,\t]", first_line)]
    is_named_as_one = re.search(r"\.[ct]sv(?:\.\w+)?$", name) is not None
    return len(columns) > 1 and (is_named_as_one or (field in columns and " " not in first_line))


def _parsed(line: str | bytes) -> Any:
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError:
        pass
    # Python's json module also reads what it writes itself: NaN, and half of a surrogate pair.
    try:
        value = json.loads(line if isinstance(line, str) else line.decode())
        text = json.dumps(value, ensure_ascii=False)
        return json.loads(re.sub("[\ud800-\udfff]", "\ufffd", text))
    except (ValueError, RecursionError):
        return None


def _numbered_lines(text: Blob) -> Iterator[list[tuple[int, bytes]]]:
    first = 1
    for lines in line_batches(text, "reading the corpus"):
        yield [(number, line) for number, line in enumerate(lines, first) if line.strip()]
        first += len(lines)


def _from_lines(text: Blob) -> Iterator[list[str]]:
    first = 1
    for lines in line_batches(text, "reading the corpus"):
        try:
            yield [line.removesuffix(b"\r").decode() for line in lines if line.strip()]
        except UnicodeDecodeError:
            for number, line in enumerate(lines, first):
                _decoded(line, number, text.name)
            raise
        first += len(lines)


def _decoded(line: bytes, number: int, name: str) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        raise EmbcliError(
            f"{name}, line {number}: not valid UTF-8",
            f"Name the file's encoding with {option('encoding')}.",
        ) from None


def _from_json_lines(text: Blob, field: str) -> Iterator[list[str]]:
    for lines in _numbered_lines(text):
        documents = []
        for number, line in lines:
            record, where = _parsed(line), f"{text.name}, line {number}"
            if not isinstance(record, dict):
                _decoded(line, number, text.name)
                raise EmbcliError(
                    f"{where}: not a whole JSON object",
                    f'Write each line as {{"{field}": "..."}}, or remove that one.',
                )
            if field not in record:
                raise _no_field(where, field, record)
            documents += _strings_in(record[field], where, field)
        yield documents


def _from_parquet(file: Blob, field: str) -> Iterator[list[str]]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        table = ParquetFile(file.stream(), buffer_size=1 << 20, pre_buffer=False)
        if field not in table.schema_arrow.names:
            raise _no_field(file.name, field, table.schema_arrow.names)
        with progress("reading the corpus", table.metadata.num_rows, "documents") as advance:
            for batch in table.iter_batches(_PARQUET_ROWS, columns=[field], use_threads=False):
                yield _strings_in(batch.column(0).to_pylist(), file.name, field)
                advance(len(batch))
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise EmbcliError(
            f"{file.name} is a damaged Parquet file: {quoted(str(error), 200)}",
            "Get the file again.",
        ) from None


def _strings_in(value: Any, where: str, field: str) -> list[str]:
    """The field is a string, a list of strings, or a chat's list of messages."""
    if isinstance(value, dict) and value.keys() & {"content", "role", "from", "type"}:
        # A message, or one part of it. A tool call or an image has none of these.
        parts = [value.get(key) for key in ("content", "value", "text")]
        value = [part for part in parts if part is not None]
    if isinstance(value, list):
        return [text for each in value for text in _strings_in(each, where, field)]
    if value is None or isinstance(value, str):
        return [value] if value else []
    raise EmbcliError(
        f"{where}: the field {quoted(field)} does not hold text",
        f"Name the field that does with {option('field')}.",
    )


def _no_field(where: str, field: str, present: Iterable[str]) -> EmbcliError:
    return EmbcliError(
        f"{where}: there is no field {quoted(field)}, only {listed([*map(quoted, present)], 8)}",
        f"Name the field that holds the text with {option('field')}.",
    )
