"""Find the rows in JSON that vector stores, APIs and scripts write.

    {"fig": [0.5, 1], "yam": [2, 3]}                         a dictionary from word to vector
    {"ids": ["a", "b"], "embeddings": [[0.5, 1], [2, 3]]}    a list for each column
    {"data": [{"index": 1, "embedding": [2, 3]}, ...]}       rows inside a wrapper
    {"_id": "a", "_source": {"embedding": [0.5, 1]}}         a vector deep inside its row

Each becomes flat rows. An object that holds the vector gives way to its fields, as in
`_source.embedding`. Any other object stays one value.
"""

import re
from typing import Any

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.formats.columns.choice import refuse_unread_vectors
from embcli.formats.columns.names import is_vocabulary_key, names_text, names_vectors, role_of
from embcli.formats.text.json_text import NON_FINITE

Fields = dict[str, Any]

# Lists beside the vectors. Chroma's `included` names the other lists, and describes no row.
_SINGULAR = {f"{name}s": name for name in ("id", "document", "text", "uri", "key", "name", "label")}
_NOT_COLUMNS = ("included", "shape")


def is_number(value: Any) -> bool:
    return type(value) in (int, float) or (type(value) is str and value in NON_FINITE)


def is_vector(value: Any) -> bool:
    return type(value) is list and bool(value) and is_number(value[0])


def holds_vectors(name: str, value: Any) -> bool:
    """Whether vectors lie anywhere in the value. Whole numbers and text need a vector's name."""
    if is_vector(value):
        return names_vectors(name) or float in map(type, value)
    if type(value) is dict:
        return any(holds_vectors(f"{name}.{key}", item) for key, item in value.items())
    if type(value) is list:
        return any(holds_vectors(name, item) for item in value[:3])
    if type(value) is not str or not names_vectors(name):
        return False
    return name.endswith((".embedding", ".vector")) or bool(re.match(r"-?[0-9]+\.[0-9]", value))


def flat_rows(fields: Fields, where: str) -> list[Fields]:
    """The rows in one object: itself if it is flat, and several if it is a whole API response."""
    if any(is_vector(value) and holds_vectors(name, value) for name, value in fields.items()):
        return [fields]
    rows: list[Fields] = [{}]
    for name, value in fields.items():
        items = value if type(value) is list else [value]
        if _is_sparse_or_dense(value):
            inner = [{name: _dense(value, f"{where}: {quoted(name)}")}]
        elif set(map(type, items)) == {dict} and holds_vectors(name, value):
            found = (row for item in _in_index_order(items) for row in flat_rows(item, where))
            inner = [{f"{name}.{key}": cell for key, cell in row.items()} for row in found]
        else:
            inner = [{name: value}]
        if len(inner) > 1 < len(rows):
            raise _several_sets([key for key in fields if holds_vectors(key, fields[key])], where)
        rows = [row | cells for row in rows for cells in inner]
    return rows


def _is_sparse_or_dense(value: Any) -> bool:
    """Whether it is a vector as Spark writes one."""
    parts = set(value) if type(value) is dict else set()
    return {"values"} < parts <= {"type", "size", "indices", "values"} and bool(
        parts & {"type", "size"}
    )


def _dense(vector: Any, where: str) -> Any:
    size, indices, values = (vector.get(part) for part in ("size", "indices", "values"))
    if indices is None:
        return values
    is_whole = type(size) is int and list is type(indices) is type(values)
    fits = is_whole and len(indices) == len(values)
    if not fits or not all(type(at) is int and 0 <= at < size for at in indices):
        raise EmbcliError(f"{where} is a sparse vector whose parts do not fit", "Mend that row.")
    limits.WIDTH.check(size, where)
    dense = [0.0] * size
    for at, number in zip(indices, values, strict=True):
        dense[at] = number
    return dense


def _in_index_order(items: list[Any]) -> list[Any]:
    """An API may answer in any order, and its `index` gives the order of the question."""
    places = [item.get("index") if type(item) is dict else None for item in items]
    if set(map(type, places)) == {int} and len(set(places)) == len(places):
        return sorted(items, key=lambda item: item["index"])
    return items


def document_rows(document: Any, file: str, name: str = "") -> list[Any]:
    """The rows of a JSON document, or of its part under `name`. Empty if it has no vectors."""
    if type(document) is list:
        return _list_rows(document, file, name)
    if type(document) is not dict or not document:
        return []
    vectors = [key for key, value in document.items() if is_vector(value)]
    is_all_vectors = 2 * len(vectors) > len(document) and not any(
        type(value) is dict or (type(value) is list and value and not is_number(value[0]))
        for value in document.values()
    )
    is_one_row = (
        any(map(names_vectors, vectors))
        and len(vectors) < max(2, len(document))
        and len(vectors) < 4
    )
    if is_all_vectors and not is_one_row:
        return [{"token": key, "vector": value} for key, value in document.items()]
    if _is_keyed_rows(document):
        rows = (
            row | {"key": key} if key not in row.values() else row for key, row in document.items()
        )
        return [flat for row in rows for flat in flat_rows(row, file)]
    inside = {key: document_rows(value, file, key) for key, value in document.items()}
    holders = {key: rows for key, rows in inside.items() if rows}
    lists = [
        key for key, value in document.items() if type(value) in (list, dict) and len(value) > 1
    ]
    if not holders and any(
        key == "ids" or (is_vocabulary_key(key) and key != "tokens") for key in lists
    ):
        # Beside many words, one list of numbers is their scores, or their vectors end to end.
        fractions = [key for key in vectors if float in map(type, document[key])]
        flat = [key for key in vectors if names_vectors(key) or key in fractions[1:]]
        refuse_unread_vectors(flat, ["packed"] * len(flat), range(len(flat)), file)
        return []
    if is_one_row or not holders:
        return flat_rows(document, file) if holds_vectors(name, document) else []
    return _with_columns_beside(document, holders, file)


def _is_keyed_rows(document: Fields) -> bool:
    """Whether it maps each key to a row, as in `{"a": {"values": [0.5, 1]}}`."""
    rows = list(document.values())
    if set(map(type, rows)) != {dict}:
        return False
    shared = set(rows[0]).intersection(*rows[1:100])
    named = [key for key in shared if names_vectors(key) and is_vector(rows[0][key])]
    return (
        bool(named)
        and len(rows[0]) < 100
        and (len(rows) > 1 or not names_vectors(next(iter(document))))
    )


def _list_rows(items: list[Any], file: str, name: str) -> list[Any]:
    first = next((item for item in items if item is not None), None)
    if type(first) is dict and (not name or holds_vectors(name, items)):
        items = _in_index_order(items) if name else items
        return [
            row
            for item in items
            for row in (flat_rows(item, file) if type(item) is dict else [item])
        ]
    if type(first) is not list or not first:
        return []
    if is_vector(first) and list not in map(type, first):
        is_table = names_vectors(name) or any(holds_vectors("", item) for item in items[:100])
        return [{name or "vector": item} for item in items] if is_table else []
    if len(items) == 1 and type(first[0]) in (list, dict):  # the answer to one query of a batch
        return _list_rows(first, file, name)
    if is_vector(first[1:]) and len(first) > 2:
        return [
            {"token": item[0], "vector": item[1:]} if item else {}
            for item in items
            if type(item) is list
        ]
    if any(map(is_vector, first)) and not is_vector(first[0]):
        names = [
            "token",
            *(
                "vector" if is_vector(cell) else f"column {at}"
                for at, cell in enumerate(first[1:], 2)
            ),
        ]
        return [
            dict(zip(names, item, strict=False)) if type(item) is list else item for item in items
        ]
    # Deeper lists are kept whole, for the reader to refuse by name.
    return [{name or "vector": item} for item in items] if holds_vectors(name, items) else []


def _with_columns_beside(document: Fields, holders: dict[str, list[Any]], file: str) -> list[Any]:
    """The rows under one key, with the lists and dictionaries beside it that describe them."""
    if len(holders) > 1:
        named = {key: rows for key, rows in holders.items() if names_vectors(key)} or holders
        are_bare = all(list(rows[0]) == [key] for key, rows in named.items())
        if len(named) > 1 and not (are_bare and len(set(map(len, named.values()))) == 1):
            raise _several_sets(list(named), file)
        holders = named
    rows, *others = holders.values()
    if set(map(type, rows)) != {dict}:
        return rows
    for other in others:
        rows = [row | cells for row, cells in zip(rows, other, strict=True)]
    for name, value in document.items():
        if name in holders or name in _NOT_COLUMNS:
            continue
        cells = _column(value, rows)
        if (
            cells is None
            and type(value) in (list, dict)
            and value
            and (name == "ids" or is_vocabulary_key(name))
        ):
            raise EmbcliError(
                f"{file}: {quoted(name)} does not have one entry for each of the {len(rows):,} "
                "vectors",
                "Save the file again, with as many of each.",
            )
        for row, cell in zip(rows, cells or (), strict=False):
            _add_cell(row, name, cell)
    return rows


def _add_cell(row: Fields, name: str, cell: Any) -> None:
    if name.startswith("metadata") and isinstance(cell, dict | None):
        for key, item in (cell or {}).items():
            is_taken = key in (*row, "id", "document") or role_of(key) == "token"
            row[f"metadata.{key}" if is_taken else key] = item
    else:
        row.setdefault("token" if is_vocabulary_key(name) else _SINGULAR.get(name, name), cell)


def _column(value: Any, rows: list[Fields]) -> list[Any] | None:
    """One cell for each row, if the value has that."""
    if type(value) is list:
        value = value[0] if len(value) == 1 and type(value[0]) is list else value
        return value if len(value) == len(rows) else None
    if type(value) is not dict or len(value) != len(rows):
        return None
    if all(type(row.get("token")) is str and row["token"] in value for row in rows):
        return [value[row["token"]] for row in rows]
    # A vocabulary from token to ID, or from ID to token.
    for pairs in (((str(at), key) for key, at in value.items()), value.items()):
        by_id = dict(pairs)
        if all(str(at) in by_id for at in range(len(rows))):
            return [by_id[str(at)] for at in range(len(rows))]
    return None


def _several_sets(names: list[str], where: str) -> EmbcliError:
    return EmbcliError(
        f"{where} holds several sets of vectors: {names_text(names)}",
        f"Save one of them alone, as with: jq '.[\"{names[0][:40]}\"]'",
    )
