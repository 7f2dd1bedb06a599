"""The documents of a corpus: the lines of a text, or the text or the chat of each record."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from embcli.core.errors import EmbcliError, UnusedOptionError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.formats.columns.names import choose_column, find_column, names_text, role_of
from embcli.formats.datasets.records import DataRecords, Unit, has_suffix, open_records
from embcli.formats.sheets.sheet_cells import is_numeric
from embcli.formats.text.checks import encoding_error
from embcli.formats.text.json_text import parse_json_data
from embcli.formats.text.lines import line_batches
from embcli.storage.blob import Blob

# The first of these that a record has is its document.
_USUAL_FIELDS = (
    ("text",),
    ("messages",),
    ("conversations",),
    ("conversation",),
    ("prompt", "completion"),
)
_CHAT_FIELDS = ("messages", "conversations")
_TEMPLATE_FIELDS = ("tools", "chat_template_kwargs")
_TEXT_NAMES = ("sentence", "content", "body", "document", "review", "comment", "tweet")
_NAMES_OF_OTHER_FIELDS = (
    r"(?:.*[_ ])?(?:id|key|labels?|class|category|sentiment|tags?|lang|language|source|split|url"
    r"|date|time|timestamp|author|user)"
)
_SHAREGPT_ROLES = {"human": "user", "observation": "tool"} | dict.fromkeys(
    ("gpt", "chatgpt", "bard", "bing", "function_call"), "assistant"
)
_MESSAGE_KEYS = {"role", "from", "content"}
# A tokenizer holds about a hundred bytes for each token of a batch.
_BATCH_CHARACTERS, _BATCH_DOCUMENTS = 1 << 19, 1 << 14
_LONGEST_GAP = 1 << 12


class Document(NamedTuple):
    """One sequence for the model. It has several parts if it is a chat, or a prompt and answer."""

    line: int
    parts: Sequence[str]
    chat: Mapping[str, Any] | None = None  # the variables for a chat template
    rendered: str | None = None  # the chat, once it has been through the template
    fault: str | None = None  # why the template could not render it

    @property
    def texts(self) -> Sequence[str]:
        """What is tokenised, each by itself."""
        return self.parts if self.rendered is None else (self.rendered,)


class Documents(NamedTuple):
    """A batch. That of a text file may also hold a stretch of it as written, with its line ends.

    Each stretch starts with the last line of the one before, so that every line end lies inside
    one.
    """

    name: str
    unit: Unit
    each: Sequence[Document]
    as_written: str = ""


def known_names(field: str | None) -> list[str]:
    """The names by which a header is known."""
    usual = [name for names in _USUAL_FIELDS for name in names]
    return [*usual, *_TEXT_NAMES, "label", *([field, *field.split(",")] if field else [])]


def read_documents(file: Blob, field: str | None, options: OpenOptions) -> Iterator[Documents]:
    """Blank lines and null values are not documents."""
    return documents_in(open_records(file, options, known_names(field)), field)


def documents_in(data: DataRecords | Blob, field: str | None) -> Iterator[Documents]:
    if isinstance(data, DataRecords):
        return in_batches(data.name, data.unit, _of_records(data, field))
    first_line = data.head(1 << 10).strip().partition(b"\n")[0].strip()
    is_bracket = first_line in (b"[", b"{") and ".txt" not in data.name
    if is_bracket or first_line.startswith(b'[{"') or (first_line and has_suffix(data, "jsonl?")):
        raise EmbcliError(
            f"{data.name} is not JSON Lines, with one object on each line",
            "If it is one JSON array, convert it to JSON Lines, as with: jq -c '.[]'",
        )
    if field is not None:
        raise UnusedOptionError("field", f"{data.name} is plain text")
    return _of_lines(data)


def in_batches(name: str, unit: Unit, documents: Iterable[Document]) -> Iterator[Documents]:
    batch: list[Document] = []
    characters = 0
    for document in documents:
        batch.append(document)
        characters += sum(map(len, document.parts))
        if characters >= _BATCH_CHARACTERS or len(batch) >= _BATCH_DOCUMENTS:
            yield Documents(name, unit, batch)
            batch, characters = [], 0
    if batch:
        yield Documents(name, unit, batch)


def _of_lines(text: Blob) -> Iterator[Documents]:
    first, last_line = 1, ""
    for stored in filter(None, line_batches(text, "reading the corpus")):
        try:
            lines = list(map(bytes.decode, stored))
        except UnicodeDecodeError as error:
            where = f"{text.name}, line {first + stored.index(error.object)}"
            raise encoding_error(error.object[: 1 << 12], where) from None
        documents = (
            Document(number, (line.removesuffix("\r"),))
            for number, line in enumerate(lines, first)
            if line.strip(" \t\r\f\v")
        )
        yield from in_batches(text.name, "line", documents)
        written = last_line + "\n".join([*lines, ""])
        yield Documents(text.name, "line", (), written)
        end = len(written.rstrip())
        last_line = written[written.rfind("\n", 0, end) + 1 : end + _LONGEST_GAP]
        first += len(lines)


def _of_records(records: DataRecords, field: str | None) -> Iterator[Document]:
    choose = _chooser(records, field)
    columns = list(records.columns or ())
    wanted = [name for fields in choose(tuple(columns)) for name in fields] if columns else []
    if columns and not wanted:
        raise _no_field(records.name, field, columns)
    wanted += [name for name in _TEMPLATE_FIELDS if name in columns and name not in wanted]
    for number, record in records.read(wanted):
        choices = choose(tuple(columns or record))
        if not choices:
            raise _no_field(records.where(number), field, list(record))
        # A data frame that mixes texts and chats has a null in the other column.
        filled = (fields for fields in choices if any(record[name] for name in fields))
        yield from documents_of(record, next(filled, choices[0]), number, records.where(number))


def _chooser(
    records: DataRecords, field: str | None
) -> Callable[[tuple[str, ...]], list[list[str]]]:
    """A function from a record's names to each set of fields that may hold its document."""
    if field is None:
        wanted: Sequence[Sequence[str]] = _USUAL_FIELDS
    elif records.columns and "," not in field:
        wanted = [[records.columns[choose_column(records.columns, field, "field", records.name)]]]
    else:
        wanted = [[field], field.split(",")]

    @lru_cache(maxsize=256)
    def choose(names: tuple[str, ...]) -> list[list[str]]:
        places = ([find_column(names, name) for name in fields] for fields in wanted)
        return [[names[at] for at in each if at is not None] for each in places if None not in each]

    if field is None and not (records.columns and choose(tuple(records.columns))):
        sample = [record for _, record in records.sample()]
        if sample and not choose(tuple(sample[0])):
            wanted = [[name] for name in _only_text_field(sample)]
            choose.cache_clear()
    return choose


def _only_text_field(sample: Sequence[Mapping[str, Any]]) -> list[str]:
    """The one field that holds text, beside IDs and labels. Empty if there are none or several."""
    texts: dict[str, list[str]] = {}
    for record in sample:
        for name, value in record.items():
            texts.setdefault(name, []).extend(_strings_in(value) or ())
    names = [name for name in texts if any(each and not is_numeric(each) for each in texts[name])]
    names = [
        name
        for name in names
        if role_of(name) not in ("id", "index")
        and not re.fullmatch(_NAMES_OF_OTHER_FIELDS, name.lower())
    ]
    if len(names) > 1:  # Labels are single words, and documents are not.
        names = [
            name
            for name in names
            if find_column([name], *_TEXT_NAMES) is not None
            or any(" " in each.strip() or not each.isascii() for each in texts[name])
        ]
    return names if len(names) == 1 else []


def documents_of(
    record: Mapping[str, Any], fields: Sequence[str], number: int, where: str
) -> list[Document]:
    """Several fields, such as a prompt and its completion, make one document."""
    if len(fields) == 1 and fields[0] == "text" and type(text := record["text"]) is str:
        return [Document(number, (text,))] if text else []
    values = [_unpacked(record[name], name.lower() in _CHAT_FIELDS, where) for name in fields]
    parts: list[str] = []
    for name, value in zip(fields, values, strict=True):
        if (strings := _strings_in(value)) is None:
            raise EmbcliError(
                f"{where}: the field {quoted(name)} does not hold text",
                f"Name the field that does with {option('field')}.",
            )
        parts += strings
    if any(values) and all(map(_is_chat, filter(None, values))):
        messages = [_as_message(each) for value in values for each in value or ()]
        return [Document(number, parts, _chat(record, messages, where))]
    if len(fields) > 1:
        return [Document(number, parts)] if parts else []
    return [Document(number, (part,)) for part in parts]


def usual_fields(record: Mapping[str, Any]) -> Sequence[str]:
    """Those that hold the document of a record from Python. Empty if it has none."""
    return next((each for each in _USUAL_FIELDS if all(name in record for name in each)), ())


def _unpacked(value: Any, may_be_json: bool, where: str) -> Any:
    """A sheet can hold a list only as JSON in a cell, and data frames often do the same."""
    is_json = may_be_json and isinstance(value, str) and re.match(r"\s*(?:\[\s*[]{]|\{)", value)
    return parse_json_data(value.encode(), where, has_lines=False) if is_json else value


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(each, dict) and each.keys() & _MESSAGE_KEYS for each in value
    )


def _as_message(message: dict[str, Any]) -> dict[str, Any]:
    """ShareGPT has other names for the keys and the roles."""
    if message.get("role") is None and isinstance(speaker := message.get("from"), str):
        message = message | {"role": _SHAREGPT_ROLES.get(speaker, speaker)}
    if message.get("content") is None and "value" in message:
        message = message | {"content": message["value"]}
    return message


def _chat(record: Mapping[str, Any], messages: list[Any], where: str) -> dict[str, Any]:
    tools, others = (_unpacked(record.get(name), True, where) for name in _TEMPLATE_FIELDS)
    others = others if isinstance(others, dict) else {}
    chat = {key: value for key, value in others.items() if value is not None}
    return chat | {"messages": messages} | ({"tools": tools} if tools else {})


def _strings_in(value: Any) -> list[str] | None:
    """Those of a string, a list of strings, or a list of messages. None for any other value."""
    if value is None or isinstance(value, str):
        return [value] if value else []
    if isinstance(value, dict) and value.keys() & {*_MESSAGE_KEYS, "type", "text"}:
        # A message, or one part of it. A tool call or an image has no text. Nor has a number,
        # which the template will judge.
        parts = (_strings_in(value.get(key)) for key in ("content", "value", "text"))
        return [text for part in parts for text in part or ()]
    if not isinstance(value, list):
        return None
    nested = list(map(_strings_in, value))
    return None if None in nested else [text for each in nested for text in each or ()]


def _no_field(where: str, field: str | None, present: Sequence[str]) -> EmbcliError:
    fault = f"field {quoted(field)}" if field else "obvious text field"
    return EmbcliError(
        f"{where}: there is no {fault}" + (f" among {names_text(present)}" if present else ""),
        f"Name the field that holds the text with {option('field')}, or several with commas.",
    )
