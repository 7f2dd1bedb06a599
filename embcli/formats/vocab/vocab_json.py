"""A vocabulary as JSON: token to ID, ID to token, or a list."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, has_raw_bytes, quoted
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.formats.columns.choice import kind_of_text, refuse_unread_vectors
from embcli.formats.columns.names import is_vocabulary_key, names_text, names_vectors
from embcli.formats.text.decoding import as_utf8, warn_of_raw_bytes
from embcli.formats.text.json_text import parse_json
from embcli.formats.text.lines import check_token_lengths
from embcli.formats.vocab.token_ids import place_tokens
from embcli.storage.blob import Blob

_MOST_KERAS_SETTINGS = 30
_SHAPES = 'A JSON vocabulary is {"fig": 0}, {"0": "fig"} or ["fig"].'


def read(file: Blob, options: OpenOptions) -> Contents:
    text = as_utf8(file, options)
    limits.JSON_BYTES.check(text.size, text.name)

    def read_vocab(rows: int | None) -> Vocab:
        value = _parse(text.read(0, text.size), text.name)
        # Keras' to_json() returns a string, which many people then pass to json.dump.
        if isinstance(value, str) and value.startswith("{"):
            value = _parse(value.encode(errors="replace"), text.name)
        if settings := _keras_settings(value):
            return _keras_vocab(settings, rows, text.name)
        return Vocab(
            TokenList(checked_tokens(tokens_in(value, rows, text.name), text.name)), text.name
        )

    return Contents("vocab-json", read_vocab=read_vocab)


def dump(tokens: Sequence[str | None]) -> bytes:
    """A list holds anything: null for no token, and `\\udcNN` for a byte that is not UTF-8."""
    import json

    return (
        json.dumps(tokens, ensure_ascii=False, indent=0).encode(errors="backslashreplace") + b"\n"
    )


def _parse(data: bytes, name: str) -> Any:
    """The file's value, with each object as a tuple of its pairs, so that no repeat is lost."""
    return parse_json(data, name, objects=tuple)


def _keras_settings(value: Any) -> dict[str, Any] | None:
    """The configuration of a Keras Tokenizer, whose `word_index` is JSON inside a string."""
    if not isinstance(value, tuple) or len(value) > _MOST_KERAS_SETTINGS:
        return None
    inner = dict(value).get("config")
    settings = dict(inner if isinstance(inner, tuple) else value)
    word_index = settings.get("word_index")
    return settings if isinstance(word_index, str) and word_index.startswith("{") else None


def _keras_vocab(settings: dict[str, Any], rows: int | None, name: str) -> Vocab:
    word_index = _parse(settings["word_index"].encode(errors="replace"), name)
    tokens = checked_tokens(tokens_in(word_index, rows, name), name)
    # The file lists every word that was seen, but the model gets only IDs below num_words.
    in_use = settings.get("num_words")
    if rows is not None and rows < len(tokens) and in_use in (rows, rows - 1):
        note(f"num_words is {in_use}, so the words from ID {rows} on are left out", name)
        tokens = tokens[:rows]
    unknown = settings.get("oov_token")
    return Vocab(
        TokenList(tokens),
        name,
        declared_padding_id=0 if tokens and tokens[0] is None else None,
        declared_unknown_id=tokens.index(unknown) if unknown and unknown in tokens else None,
    )


def tokens_in(value: Any, rows: int | None, name: str) -> Sequence[str | None]:
    """The tokens by ID. Each object in `value` is a tuple of its pairs."""
    if isinstance(value, list):
        return _from_list(value, name)
    if not isinstance(value, tuple):
        raise _not_a_vocabulary(name, "it holds a single value")
    _refuse_data_frame(value, name)
    keys, values = list(map(itemgetter(0), value)), list(map(itemgetter(1), value))
    kinds = set(map(type, values))
    if kinds == {float} and all(map(float.is_integer, values)):
        values, kinds = list(map(int, values)), {int}
    if kinds <= {int}:
        _refuse_settings(values, rows, name)
        return place_tokens(keys, values, name)
    if kinds <= {str, type(None)} and all(map(_is_id, keys)):
        return place_tokens(values, list(map(int, keys)), name)
    for key, item in value:
        if isinstance(item, list | tuple) and is_vocabulary_key(key):
            if rows is None:
                _refuse_vectors_beside(value, key, name)
            return tokens_in(item, rows, name)
    if kinds == {str} and all(map(_is_id, values)):
        return place_tokens(keys, list(map(int, values)), name)
    _refuse_unread_export(value, name)
    odd = next(key for key, item in value if type(item) is not int)
    raise _not_a_vocabulary(name, f"the value of {quoted(odd)} is not an ID")


def _refuse_unread_export(pairs: tuple[tuple[str, Any], ...], name: str) -> None:
    """Say what is wrong with the vectors of a file that was never meant as a vocabulary."""
    for key, item in pairs:
        if item is None and names_vectors(key):
            raise EmbcliError(
                f"{name} has no vectors: {quoted(key)} is null",
                "Export it again, and ask the store to include them.",
            )
        if isinstance(item, list | tuple) and names_vectors(key):
            refuse_unread_vectors([key], ["packed"], [0], name)


def _refuse_vectors_beside(pairs: tuple[tuple[str, Any], ...], vocabulary: str, name: str) -> None:
    """Vectors that are saved as text would give way to random rows."""
    others = {
        key: item for key, item in pairs if key != vocabulary and isinstance(item, str | list)
    }
    cells = ([item] if isinstance(item, str) else item[:100] for item in others.values())
    kinds = [kind_of_text(key, map(str, each)) for key, each in zip(others, cells, strict=True)]
    packed = (at for at, kind in enumerate(kinds) if kind != "text")
    refuse_unread_vectors(list(others), kinds, packed, name)


def _from_list(items: list[Any], name: str) -> Sequence[str | None]:
    kinds = set(map(type, items))
    if kinds <= {str, type(None)}:
        return items
    if kinds == {list} and all(len(item) == 2 and type(item[0]) is str for item in items):
        tokens, numbers = [item[0] for item in items], [item[1] for item in items]
        if set(map(type, numbers)) <= {int, float}:
            are_ids = set(map(type, numbers)) == {int} and set(numbers) == set(range(len(items)))
            return place_tokens(tokens, numbers, name) if are_ids else tokens
    if kinds == {tuple}:
        return _from_records([dict(item) for item in items], name)
    odd = next(at for at, item in enumerate(items) if not isinstance(item, str | None))
    raise _not_a_vocabulary(name, f"item {odd} of its list is not a string")


def _from_records(records: list[dict[str, Any]], name: str) -> Sequence[str | None]:
    key = next((key for key in ("token", "word", "piece") if key in records[0]), "token")
    tokens: list[Any] = [record.get(key, 0) for record in records]
    ids: list[Any] = [record.get("id", place) for place, record in enumerate(records)]
    if not set(map(type, tokens)) <= {str, type(None)} or set(map(type, ids)) != {int}:
        raise _not_a_vocabulary(name, 'its objects do not each hold a "token" and an "id"')
    return place_tokens(tokens, ids, name)


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19


def _refuse_data_frame(pairs: tuple[tuple[str, Any], ...], name: str) -> None:
    """pandas' `to_json` writes an object for each column, or for each row, or lists under `data`.

    One column may pass for a vocabulary, and then the vectors beside it would be lost in silence.
    """
    if not pairs or not all(isinstance(item, tuple | list) for _, item in pairs):
        return
    parts = dict(pairs)
    is_frame = "data" in parts and not parts.keys().isdisjoint(("columns", "schema"))
    if not is_frame and all(isinstance(item, tuple) and item for item in parts.values()):
        labels = [key for key, _ in pairs[0][1]]
        cells = [item[0][1] for item in parts.values()]
        has_vectors = list in map(type, cells) or list(map(type, cells)).count(float) > 1
        has_vocabulary = any(is_vocabulary_key(key) for key in parts)
        is_frame = (has_vectors or (len(parts) > 1 and not has_vocabulary)) and all(
            [key for key, _ in item] == labels for item in parts.values()
        )
    if is_frame:
        stated = parts.get("columns")
        columns = list(map(str, stated if isinstance(stated, list) else parts))
        raise EmbcliError(
            f"{name} looks like a data frame, with {names_text(columns)}, in a layout of JSON "
            "that embcli does not read",
            'Save it with to_parquet("table.parquet"), or with to_json(orient="records"), which '
            "keeps only 10 decimals. If the tokens are its index, call "
            'reset_index(names="token") first.',
        )


def _refuse_settings(numbers: list[int], rows: int | None, name: str) -> None:
    """Refuse JSON such as `{"width": 768, "layers": 12}`, whose numbers do not look like IDs."""
    if not numbers or min(numbers) <= 0 or max(numbers) < max(rows or 0, 2 * len(numbers) + 8):
        return
    limits.TOKEN_ID.check(max(numbers), name)
    span = f"{min(numbers):,} to {max(numbers):,}"
    raise _not_a_vocabulary(name, f"its numbers, {span}, look like counts or settings, not IDs")


def _not_a_vocabulary(name: str, why: str) -> EmbcliError:
    return EmbcliError(f"{name} is JSON, but not a vocabulary: {why}", _SHAPES)


def checked_tokens(tokens: Sequence[str | None], name: str) -> Sequence[str | None]:
    try:
        "".join(filter(None, tokens)).encode()
    except UnicodeEncodeError:
        tokens = [token and as_stored(token) for token in tokens]
        raw = [at for at, token in enumerate(tokens) if token and has_raw_bytes(token)]
        warn_of_raw_bytes(raw, name)
    # A character takes at most 4 bytes. Asking that first spares a copy of a long, sparse list.
    if 4 * max(map(len, filter(None, tokens)), default=0) > limits.TOKEN_BYTES.most:
        check_token_lengths([token or "" for token in tokens], name, "ID", range(len(tokens)))
    return tokens


def as_stored(token: str) -> str:
    """A token from JSON, which may hold any lone surrogate, as one that can be saved as bytes.

    U+DC80 to U+DCFF stand for single raw bytes. Any other surrogate becomes its three UTF-8 bytes.
    """
    if token.isprintable():
        return token
    return from_bytes(
        b"".join(
            character.encode(errors="surrogateescape" if is_byte else "surrogatepass")
            for character in token
            for is_byte in ["\udc80" <= character <= "\udcff"]
        )
    )
