"""The words of a spaCy table. `key2row` gives each key's row, and `strings.json` its word."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import IO

import numpy as np
from numpy.typing import NDArray

from embcli.core import limits
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.notices import warn
from embcli.core.tokens import Tokens
from embcli.core.wording import counted
from embcli.formats.detect import refuse_impostor
from embcli.formats.text.decoding import WORTH_CACHING
from embcli.formats.text.json_text import parse_json
from embcli.storage.blob import Blob
from embcli.storage.cache import cached_from
from embcli.storage.packed_tokens import PackedTokens, TokenPacker

Keys = NDArray[np.uint64]

# These are not hashed, and strings.json leaves them out. Some are ordinary words: agent, number.
SYMBOLS = (
    "",
    *"""IS_ALPHA IS_ASCII IS_DIGIT IS_LOWER IS_PUNCT IS_SPACE IS_TITLE IS_UPPER LIKE_URL LIKE_NUM
    LIKE_EMAIL IS_STOP IS_OOV_DEPRECATED IS_BRACKET IS_QUOTE IS_LEFT_PUNCT IS_RIGHT_PUNCT
    IS_CURRENCY""".split(),  # noqa: SIM905
    *(f"FLAG{number}" for number in range(19, 64)),
    *"""ID ORTH LOWER NORM SHAPE PREFIX SUFFIX LENGTH CLUSTER LEMMA POS TAG DEP ENT_IOB ENT_TYPE
    HEAD SENT_START SPACY PROB LANG ADJ ADP ADV AUX CONJ CCONJ DET INTJ NOUN NUM PART PRON PROPN
    PUNCT SCONJ SYM VERB X EOL SPACE""".split(),  # noqa: SIM905
    *(f"DEPRECATED{number:03}" for number in range(1, 277)),
    *"""PERSON NORP FACILITY ORG GPE LOC PRODUCT EVENT WORK_OF_ART LANGUAGE LAW DATE TIME PERCENT
    MONEY QUANTITY ORDINAL CARDINAL acomp advcl advmod agent amod appos attr aux auxpass cc ccomp
    complm conj cop csubj csubjpass dep det dobj expl hmod hyph infmod intj iobj mark meta neg nmod
    nn npadvmod nsubj nsubjpass num number oprd obj obl parataxis partmod pcomp pobj poss
    possessive preconj prep prt punct quantmod relcl rcmod root xcomp acl ENT_KB_ID MORPH ENT_ID
    IDX _""".split(),  # noqa: SIM905
)
_MULTIPLIER, _SHIFT, _SEED = 0xC6A4A7935BD1E995, 47, 1


def hashes(strings: Sequence[bytes]) -> Keys:
    """MurmurHash64A of each string. Strings of one length are hashed together."""
    by_length = defaultdict(list)
    for place, string in enumerate(strings):
        by_length[len(string)].append(place)
    keys = np.empty(len(strings), np.uint64)
    for length, places in by_length.items():
        padding = bytes(-length % 8)
        padded = padding.join([strings[place] for place in places]) + padding
        words = np.frombuffer(padded, "<u8").reshape(len(places), -(-length // 8))
        keys[places] = _murmur(words, length)
    return keys


def _murmur(words: Keys, length: int) -> Keys:
    state: Keys = np.full(len(words), (_SEED ^ length * _MULTIPLIER) % 2**64, np.uint64)
    for mixed in (_mixed(words[:, : length // 8] * _MULTIPLIER) * _MULTIPLIER).T:
        state = (state ^ mixed) * _MULTIPLIER
    if length % 8:
        state = (state ^ words[:, -1]) * _MULTIPLIER
    return _mixed(_mixed(state) * _MULTIPLIER)


def _mixed(values: Keys) -> Keys:
    return values ^ values >> np.uint64(_SHIFT)


_COUNT = struct.Struct("<q")
# MessagePack: the bytes that follow each marker of an unsigned integer, and of a map's length.
_INTEGER_BYTES = {0xCC: 1, 0xCD: 2, 0xCE: 4, 0xCF: 8}
_LENGTH_BYTES = {0xDE: 2, 0xDF: 4}


class SharedRows(Tokens):
    """A row's token is the first word that was given it. Every other word for it finds it too."""

    def __init__(self, words: Tokens, rows: int, alias_rows: Blob) -> None:
        """`words` holds each row's word, and then the aliases, whose rows are in `alias_rows`."""
        self._words, self._rows, self._alias_rows = words, rows, alias_rows
        self.alias_count = len(words) - rows

    def __len__(self) -> int:
        return self._rows

    def at(self, ids: Sequence[int]) -> list[str | None]:
        if isinstance(ids, range) and ids.step == 1 and ids.stop <= self._rows:
            return self._words.at(ids)
        return self._words.at([index if index < self._rows else -1 for index in ids])

    def find(self, tokens: Sequence[str]) -> list[tuple[int, ...]]:
        return [tuple(sorted(set(map(self._row_of, ids)))) for ids in self._words.find(tokens)]

    def _row_of(self, place: int) -> int:
        if place < self._rows:
            return place
        return int.from_bytes(self._alias_rows.read(8 * (place - self._rows), 8), "little")


def read_words(key2row: Blob, strings: Blob, rows: int, no_cache: bool) -> SharedRows:
    no_cache = no_cache or not strings.identity or strings.size + key2row.size < WORTH_CACHING
    index = cached_from(
        "spacy-words",
        key2row,
        (strings.identity, rows),
        lambda out: _write_index(key2row, strings, rows, out),
        no_cache,
    )
    alias_bytes = 8 * _COUNT.unpack(index.read(0, _COUNT.size))[0]
    words = PackedTokens.read(index, _COUNT.size + alias_bytes)
    return SharedRows(words, rows, index.part(_COUNT.size, alias_bytes))


def _write_index(key2row: Blob, strings: Blob, rows: int, out: IO[bytes]) -> None:
    keys, key_rows = _read_key2row(key2row, rows)
    words = _read_strings(strings)
    known = np.append(np.arange(len(SYMBOLS), dtype=np.uint64), hashes(words))
    words = [*map(str.encode, SYMBOLS), *words]
    order = np.argsort(known, kind="stable")
    places = order[np.minimum(np.searchsorted(known, keys, sorter=order), len(known) - 1)]
    has_word = known[places] == keys
    if lost := int(np.count_nonzero(~has_word)):
        warn(f"it has no word for {counted(lost, 'key')} of the vectors", strings.name)
    places, key_rows = places[has_word], key_rows[has_word]
    named_rows, firsts = np.unique(key_rows, return_index=True)
    own = np.full(rows, -1)
    own[named_rows] = places[firsts]
    aliases = np.delete(np.arange(len(places)), firsts)
    out.write(_COUNT.pack(len(aliases)) + key_rows[aliases].astype("<i8").tobytes())
    in_order = [*own.tolist(), *places[aliases].tolist()]
    packer = TokenPacker()
    packer.add([words[max(place, 0)] for place in in_order], np.flatnonzero(own < 0).tolist())
    packer.write(out)


def _whole(file: Blob) -> bytes:
    limits.JSON_BYTES.check(file.size, file.name)
    refuse_impostor(file.name, file.head(1024))
    return file.part(0, file.size).read(0, file.size)


def _read_strings(file: Blob) -> list[bytes]:
    strings = parse_json(_whole(file), file.name)
    if not isinstance(strings, list) or not set(map(type, strings)) <= {str}:
        raise EmbcliError(f"{file.name} is not spaCy's list of strings", "Get the file again.")
    # The store holds every string that the pipeline has met, so a long one is no fault.
    encoded = (string.encode("utf-8", "surrogatepass") for string in strings)
    return [string for string in encoded if len(string) <= limits.TOKEN_BYTES.most]


def _read_key2row(file: Blob, rows: int) -> tuple[Keys, Ids]:
    """A MessagePack map of unsigned integers, which is too little to need a package."""
    data, numbers = _whole(file), []
    damaged = EmbcliError(f"{file.name} is not spaCy's map of keys to rows", "Get the file again.")
    if not data or not (data[0] in _LENGTH_BYTES or 0x80 <= data[0] < 0x90):
        raise damaged
    offset = 1 + _LENGTH_BYTES.get(data[0], 0)
    count = int.from_bytes(data[1:offset], "big") if offset > 1 else data[0] - 0x80
    while offset < len(data):
        marker = data[offset]
        if marker >= 0x80 and marker not in _INTEGER_BYTES:
            raise damaged
        end = offset + 1 + _INTEGER_BYTES.get(marker, 0)
        numbers.append(int.from_bytes(data[offset + 1 : end], "big") if marker >= 0x80 else marker)
        offset = end
    if offset != len(data) or len(numbers) != 2 * count:
        raise damaged
    if (last := max(numbers[1::2], default=-1)) >= rows:
        raise EmbcliError(
            f"{file.name} refers to row {last}, and the vectors have {counted(rows, 'row')}",
            "The files come from different pipelines. Save the vocabulary again.",
        )
    return np.array(numbers[::2], np.uint64), np.array(numbers[1::2], np.int64)
