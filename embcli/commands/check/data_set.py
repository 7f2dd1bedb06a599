"""Read the data set of `check --input`: sequences of IDs, or a corpus."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from embcli.analysis.tokenising import split_texts
from embcli.commands.shared.audit.input_counts import InputCounts, Sequences
from embcli.commands.shared.corpora import DATA_OPTIONS, split_documents, through_template
from embcli.commands.shared.items import id_syntax
from embcli.core import limits
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.escapes import from_bytes, quoted, valid_unicode
from embcli.core.messages import option
from embcli.core.notices import note_guess
from embcli.core.options import OpenOptions
from embcli.core.threads import ordered_map
from embcli.core.vocab import Vocab
from embcli.core.wording import counted, listed
from embcli.formats.columns.names import find_column
from embcli.formats.datasets import documents
from embcli.formats.datasets.documents import Document, Documents
from embcli.formats.datasets.records import DataRecords, open_records
from embcli.formats.text.decoding import as_utf8
from embcli.formats.text.json_text import parse_json_line
from embcli.formats.text.lines import line_batches
from embcli.sources.models.model_facts import AuditedModel
from embcli.sources.schemes import open_file
from embcli.storage.blob import Blob

_KEY = "input_ids"
_OTHER_KEYS = ("labels", "attention_mask", "position_ids")
_SHAPES = (
    f'Each line must hold IDs: 0 1 2, [0, 1, 2] or {{"{_KEY}": [0, 1, 2]}}. '
    f"For sentences, add {option('text', True)}."
)
_BATCH_LINES, _LARGEST = 500, 2**63 - 1
_LEADING_ZERO = re.compile(rb" 0[0-9]")

Lists = Sequence[Sequence[int]]


class _Example(NamedTuple):
    """One line, which may hold a batch of several sequences."""

    line: int
    sequences: Lists
    labels: Lists = ()
    attention_mask: Lists = ()
    position_ids: Lists = ()


def count_input(
    data: Any,
    is_text: bool,
    model: AuditedModel,
    counts: InputCounts,
    field: str | None,
    options: OpenOptions,
) -> None:
    """`data` names a file, or holds the sequences, the sentences or the chats themselves."""
    if isinstance(data, str | os.PathLike):
        try:
            file = open_file(os.fspath(data), options, is_source=True)
            _add_file(file, is_text, model, counts, field, options)
        except EmbcliError as error:
            raise error.renaming(**DATA_OPTIONS) from error
    else:
        given = {"field": field, "data_encoding": options.encoding, "data_member": options.member}
        reject_unused(given, f"the {option('input')} is not a file")
        values = iter(data)
        first = list(islice(values, 1))
        numbered = enumerate(chain(first, values), 1)
        if is_text or any(map(_is_a_document, first)):
            found = chain.from_iterable(_given_documents(*each) for each in numbered)
            _add_corpus(documents.in_batches(counts.name, "line", found), model, counts)
        else:
            _add_examples((_given_example(*each) for each in numbered), counts)
    if not counts.total and not counts.not_rendered:
        raise EmbcliError(
            f"{counts.name} holds no {'text' if is_text else 'IDs'}, so nothing was checked",
            "Give a data set with examples in it.",
        )


def _add_file(
    file: Blob,
    is_text: bool,
    model: AuditedModel,
    counts: InputCounts,
    field: str | None,
    options: OpenOptions,
) -> None:
    data = open_records(file, options, [_KEY, *documents.known_names(field)])
    counts.name, has_ids = data.name, not is_text
    if isinstance(data, DataRecords):
        counts.unit = data.unit
        # Records say what they hold, so a file of chats needs no option.
        names = data.columns or next((list(record) for _, record in data.read(())), [])
        at = find_column(names, field or _KEY)
        has_ids = has_ids and at is not None and (not field or _holds_ids(data, names[at]))
    if not has_ids:
        _add_corpus(documents.documents_in(data, field), model, counts)
    elif isinstance(data, DataRecords) and (data.columns or field):
        _add_examples(_record_examples(data, names, field or _KEY), counts)
    else:  # Lines of JSON may be mixed with bare lists.
        reject_unused({"field": field}, f"{data.name} has no named fields")
        _add_examples(_line_examples(as_utf8(file, options), counts), counts)


def _holds_ids(data: DataRecords, field: str) -> bool:
    value = next((record.get(field) for _, record in data.read([field])), None)
    return _as_lists(value) is not None


def _add_corpus(batches: Iterable[Documents], model: AuditedModel, counts: InputCounts) -> None:
    table = model.tables[0].table
    vocab = table.vocab
    if not len(vocab) and not vocab.tokenizer:
        raise EmbcliError(
            f"{table.origin.source} has no vocabulary, so it cannot split {counts.name}",
            f"Give IDs, or supply one with {option('tokenizer')} or {option('vocab')}.",
        )
    before, after = _frame(vocab)
    counts.start_ids |= set(before[:1].tolist())
    has_unknown_row = vocab.unknown_id is not None and vocab.unknown_id < table.rows
    unknown, examples = 0, dict[str, None]()
    filled = (batch for batch in through_template(batches, model.chat_template) if batch.each)
    for batch, split in ordered_map(lambda each: (each, split_documents(vocab, each)), filled):
        # A template writes any special tokens itself.
        framed = [
            (before, ids, after) if each.rendered is None else (ids,)
            for each, ids in zip(batch.each, split.each(), strict=True)
        ]
        lengths = np.array([sum(map(len, parts)) for parts in framed], np.int64)
        ids, words = np.concatenate(list(chain.from_iterable(framed))), split.unknown_words
        if words and table.contents.subwords:  # It makes a vector for any word.
            counts.total += int((ids < 0).sum())
            counts.add(Sequences(ids[ids >= 0], lengths[:0], lengths[:0]))
            continue
        if words and has_unknown_row:
            unknown += int((ids < 0).sum())
            examples |= dict.fromkeys(words[: max(0, 5 - len(examples))])
            ids[ids < 0], words = vocab.unknown_id or 0, ()
        sequences = Sequences(ids, lengths, np.array([each.line for each in batch.each], np.int64))
        counts.add(sequences, words)
        counts.add_lengths(lengths, sequences.lines)
        counts.add_starts(sequences, may_be_padded=False)
        failed = [at for at, each in enumerate(batch.each) if each.fault]
        counts.not_rendered.add(
            sequences.lines[failed], fault=[batch.each[at].fault for at in failed]
        )
    if unknown:
        token, some = quoted(vocab.token(vocab.unknown_id or 0) or ""), [*map(quoted, examples)]
        words_became = f"{counted(unknown, 'unknown word')} became {token}"
        note_guess(f"{words_became}, such as {listed(some)}", counts.name)


def _frame(vocab: Vocab) -> tuple[Ids, Ids]:
    """The special tokens that the tokenizer puts before and after a text."""
    bare = split_texts(vocab, ["a"]).ids.tolist()
    framed = vocab.tokenizer.encode(["a"], special=True)[0] if vocab.tokenizer else bare
    places = (at for at in range(len(framed)) if framed[at : at + len(bare)] == bare)
    at = next(places, 0)
    return np.array(framed[:at], np.int64), np.array(framed[at + len(bare) :], np.int64)


def _is_a_document(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and isinstance(value[0], dict)
    return isinstance(value, Mapping) and _KEY not in value and bool(documents.usual_fields(value))


def _given_documents(number: int, value: Any) -> list[Document]:
    if isinstance(value, str):
        return [Document(number, (valid_unicode(value),))] if value else []
    record = {"messages": value} if isinstance(value, list) and _is_a_document(value) else value
    if not isinstance(record, Mapping) or not (fields := documents.usual_fields(record)):
        raise EmbcliError("the input holds more than sentences", "Pass strings, or chats.")
    return documents.documents_of(record, fields, number, f"item {number} of {option('input')}")


def _given_example(number: int, value: Any) -> _Example:
    record = value if hasattr(value, "keys") and _KEY in value else {_KEY: value}
    sequences, *others = (_as_lists(record.get(key)) for key in (_KEY, *_OTHER_KEYS))
    if sequences is None and np.ndim(record[_KEY]) == 0:
        sequences = _as_lists([record[_KEY]])
    if sequences is None:
        raise EmbcliError(
            f"item {number} of {option('input')} is not IDs",
            f"Pass sequences of whole numbers. For sentences, add {option('text', True)}.",
        )
    return _Example(number, sequences, *(each or () for each in others))


def _as_lists(value: Any) -> Lists | None:
    """One sequence or several. None for anything else, such as the label of a whole text."""
    if isinstance(value, str):  # a cell of a sheet
        return _parsed_ids(value) if re.match(r"\s*(?:\[|-?\d+[ ,])", value) else None
    value = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(value, list | tuple | range):
        return None
    types = set(map(type, value))
    if types <= {int}:
        return [value]
    if all(issubclass(kind, np.integer) or kind is int for kind in types):
        return [list(map(int, value))]
    if str in types:
        return None
    plain = [each.tolist() if hasattr(each, "tolist") else each for each in value]
    if set(map(type, plain)) == {int}:
        return [plain]
    nested = list(map(_as_lists, plain))
    return None if None in nested else [ids for each in nested for ids in each or ()]


def _parsed_ids(text: str) -> Lists | None:
    try:
        return id_syntax.parse_ids(text)
    except EmbcliError:
        return None


def _record_examples(data: DataRecords, names: Sequence[str], key: str) -> Iterator[_Example]:
    keys = [
        name if (at := find_column(names, name)) is None else names[at]
        for name in (key, *_OTHER_KEYS)
    ]
    for number, record in data.read([name for name in keys if name in names]):
        yield _record_example(record, keys, number, data.where(number))


def _record_example(
    record: Mapping[str, Any], keys: Sequence[str], number: int, where: str
) -> _Example:
    sequences, *others = (_as_lists(record.get(key)) for key in keys)
    if sequences is None:
        fault = "is missing" if record.get(keys[0]) is None else "is not a list of whole numbers"
        raise EmbcliError(f"{where}: {keys[0]} {fault}", _SHAPES)
    return _Example(number, sequences, *(each or () for each in others))


def _add_examples(examples: Iterable[_Example], counts: InputCounts) -> None:
    remaining = iter(examples)
    while batch := list(islice(remaining, _BATCH_LINES)):
        sequences = _joined((each.line, ids) for each in batch for ids in each.sequences)
        counts.add(sequences)
        counts.add_labels(_joined((each.line, ids) for each in batch for ids in each.labels))
        lengths = [length for each in batch for length in _positions_needed(each)]
        counts.add_lengths(np.array(lengths, np.int64), sequences.lines)
        for is_masked in (False, True):
            some = [each for each in batch if _has_mask(each) == is_masked]
            starts = ((each.line, ids) for each in some for ids in _first_two(each))
            counts.add_starts(_joined(starts), may_be_padded=not is_masked)


def _has_mask(example: _Example) -> bool:
    return list(map(len, example.attention_mask)) == list(map(len, example.sequences))


def _first_two(example: _Example) -> Iterator[Sequence[int]]:
    masks = example.attention_mask if _has_mask(example) else [()] * len(example.sequences)
    for ids, mask in zip(example.sequences, masks, strict=True):
        start = mask.index(1) if 1 in mask else len(mask)
        yield ids[start : start + 2]


def _positions_needed(example: _Example) -> Iterable[int]:
    """Packed sequences number their positions from 0 again."""
    if len(example.position_ids) == len(example.sequences):
        return (min(max(ids, default=0), _LARGEST - 1) + 1 for ids in example.position_ids)
    return map(len, example.sequences)


def _joined(numbered: Iterable[tuple[int, Sequence[int]]]) -> Sequences:
    pairs = list(numbered)
    flat = list(chain.from_iterable(ids for _, ids in pairs))
    try:
        ids = np.array(flat, np.int64)
    except OverflowError:
        ids = np.array([max(-_LARGEST, min(each, _LARGEST)) for each in flat], np.int64)
    lengths = np.array([len(each) for _, each in pairs], np.int64)
    return Sequences(ids, lengths, np.array([line for line, _ in pairs], np.int64))


def _line_examples(text: Blob, counts: InputCounts) -> Iterator[_Example]:
    """Plain lines go straight to `counts`. A list that was printed over several lines is joined."""
    first, open_since, open_text, depth = 1, 0, bytearray(), 0
    for lines in line_batches(text, "reading IDs"):
        is_done = not open_since and _add_plain_lines(lines, first, counts)
        for number, line in enumerate(() if is_done else lines, first):
            where = f"{text.name}, line {open_since or number}"
            if not open_since and line.lstrip().startswith(b"{"):
                yield _record_example(
                    parse_json_line(line, where), (_KEY, *_OTHER_KEYS), number, where
                )
                continue
            open_since = open_since or number
            open_text += line.strip() + b" "
            depth += id_syntax.open_brackets(from_bytes(line))
            limits.LINE_BYTES.check(len(open_text), where)
            if depth <= 0:
                written = from_bytes(bytes(open_text)).strip()
                if (sequences := _parsed_ids(written)) is None:
                    raise EmbcliError(f"{where}: {quoted(written)} is not IDs", _SHAPES)
                yield _Example(open_since, sequences)
                open_since, open_text, depth = 0, bytearray(), 0
        first += len(lines)
    if open_since:
        raise EmbcliError(
            f"{text.name}, line {open_since}: this list is never closed", "Add the missing ]."
        )


def _add_plain_lines(lines: list[bytes], first: int, counts: InputCounts) -> bool:
    """A fast path for lines of digits and spaces. It makes no Python object for each ID."""
    if b"".join(lines).translate(None, b"0123456789 \t\r"):
        return False
    text = b" -1 ".join([b"", *lines]).replace(b"\t", b" ")
    if not lines or _LEADING_ZERO.search(text):
        return False
    # A number too large for int64 is clamped to its maximum, which is out of range too.
    marked = np.fromstring(text, np.int64, sep=" ")
    lengths = np.diff(np.flatnonzero(marked < 0), append=len(marked)) - 1
    sequences = Sequences(marked[marked >= 0], lengths, np.arange(first, first + len(lines)))
    counts.add(sequences)
    counts.add_lengths(lengths, sequences.lines)
    counts.add_starts(sequences, may_be_padded=True)
    return True
