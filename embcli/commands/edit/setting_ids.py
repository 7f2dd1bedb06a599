"""Which numbers in a model's settings are token IDs.

"eos_token_id": 2               required: its key says so
"<|en|>": 50259                 required: the key is the token that has this ID
"suppress_tokens": [220, 359]   optional: an entry goes when a trim removes its token
"yes_id": 9820                  suspected: it may be an ID, or some other number
"num_image_tokens": 576         no ID
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from embcli.commands.edit.setting_texts import Path
from embcli.commands.edit.vocabulary import Vocabulary

Kind = Literal["required", "optional", "suspected"]
# What a key says of the numbers under it. Those under a "doubtful" one are never renumbered.
_Hint = Literal["ids", "optional ids", "likely", "doubtful", "silent", "measure", "other"]

# Below this, a number is as likely to be a count or an index as an ID.
SMALL_NUMBERS = 256
_ROLES = "pad|bos|eos|eot|eod|unk|mask|sep|cls|newline"
_OPTIONAL = "suppress_tokens|begin_suppress_tokens|bad_words_ids|sequence_bias"
_COUNTS = "num|n|max|min|per|total"
# A key takes the first hint that it matches.
_HINTS: dict[_Hint, str] = {
    # The IDs of another vocabulary, or of something that is no token.
    "other": r"(.*_)?(codebook|t2u|audio_stream|tag|subs)_.*|id2label|label2id|extra_ids",
    "optional ids": _OPTIONAL,
    "doubtful": r"(.*_)?(codec_.*_ids?|(token|vocab)_offset|token_ids?_(?!list$).+|logit_bias)",
    "ids": (
        rf"(.*_)?(token|{_ROLES})_(ids?|ids?_list|index|idx|indices)|padding_idx|force_words_ids"
        r"|.+_(start|end|patch)_id|(lang|task)_to_id|vocabulary_map|(im|image|point|seg)_.+_id"
    ),
    "measure": (
        rf"(.*_)?({_COUNTS}|sizes?|dims?|len|length|count|rate|steps?|seed|window|theta|positions?"
        r"|layers?|blocks?|labels?|channels?|heads?|experts?|speakers?|ignore|version|width|height"
        r"|vocab|run|job|seen|base|(low)?rank)(_.*)?"
    ),
    "likely": rf".+_ids?|(.*_)?(tok|tokens?|{_ROLES})",
}
_MOST_REQUIRED = 1000  # A longer map of tokens is a copy of the vocabulary.


class IdUse(NamedTuple):
    path: Path
    id: int
    kind: Kind


# The ID to write in its place. None removes an optional one.
Change = Callable[[IdUse], int | None]


def ids_in(settings: Any, vocabulary: Vocabulary, is_ours: Callable[[Any], bool]) -> list[IdUse]:
    found: list[IdUse] = []

    def collect(use: IdUse) -> int:
        found.append(use)
        return use.id

    IdChanger(vocabulary, is_ours, collect).changed(settings)
    return found


def numbers_in_text(text: str) -> dict[str, list[int]]:
    """The `key: 5` and `key = [5, 6]` of YAML, TOML and the like."""
    numbers: dict[str, list[int]] = {}
    for key, listed in re.findall(r"""\b(\w+)["']? *[:=][\s\[]*((?:(?:- )?\d+\b[\s,]*)+)""", text):
        numbers.setdefault(key, []).extend(int(n) for n in re.findall(r"\b\d{1,18}\b", listed))
    return numbers


class IdChanger:
    """`is_ours` is false for a section that describes another vocabulary."""

    def __init__(
        self, vocabulary: Vocabulary, is_ours: Callable[[Any], bool], change: Change
    ) -> None:
        self._vocabulary, self._is_ours, self._change = vocabulary, is_ours, change

    def changed(self, value: Any, path: Path = (), hint: _Hint = "silent") -> Any:
        if isinstance(value, list):
            return [self.changed(each, path, hint) for each in value]
        if isinstance(value, dict):
            return dict(self._entries(value, path, hint)) if self._is_ours(value) else value
        if _is_id(value) and (kind := self._kind(value, hint)):
            return self._change(IdUse(path, value, kind))
        if hint == "ids" and isinstance(value, str) and re.fullmatch("[0-9]{1,18}", value):
            self._change(IdUse(path, int(value), "suspected"))
        return value

    def _entries(self, section: Any, path: Path, outer: _Hint) -> Iterator[tuple[str, Any]]:
        paired: Kind = "optional" if len(section) > _MOST_REQUIRED else "required"
        for key, value in section.items():
            if re.fullmatch("[0-9]{1,18}", key):
                is_paired = self._is_token_at(int(key), value)
                if is_paired or outer in ("ids", "likely", "doubtful"):
                    use = IdUse(path, int(key), paired if is_paired else "suspected")
                    if (new_key := self._change(use)) is not None:
                        yield str(new_key), value
                    continue
            if self._is_token_at(value, section if key == "id" else key):
                if (new_id := self._change(IdUse(path, value, paired))) is not None:
                    yield key, new_id
            else:
                yield key, self._by_key(value, (*path, key), outer)

    def _by_key(self, value: Any, path: Path, outer: _Hint) -> Any:
        key = path[-1]
        if (hint := _hint_of(key)) == "other":
            return value
        if key == "forced_decoder_ids" and isinstance(value, list):  # a position, then an ID
            return [[*pair[:1], *self.changed(pair[1:], path, "ids")] for pair in value]
        if hint == "optional ids":
            return self._remaining(value, path) if isinstance(value, list) else value
        if key.lower().endswith("tokens") and type(value) is int:
            hint = "measure"
        inherits = outer == "ids" or (hint == "silent" and outer != "measure")
        return self.changed(value, path, outer if inherits else hint)

    def _remaining(self, entries: list[Any], path: Path) -> list[Any] | None:
        remaining = []
        for entry in entries:
            has_bias = path[-1] == "sequence_bias"
            ids = self.changed(entry[0] if has_bias else entry, path, "optional ids")
            if None not in (ids if isinstance(ids, list) else [ids]):
                remaining.append([ids, *entry[1:]] if has_bias else ids)
        # transformers refuses an empty list of sequences.
        return remaining if remaining or not entries or "suppress" in path[-1] else None

    def _kind(self, number: int, hint: _Hint) -> Kind | None:
        if hint in ("ids", "optional ids"):
            return "required" if hint == "ids" else "optional"
        # A large number seldom equals an added token's ID by chance.
        vocab = self._vocabulary.vocab
        is_added = number in vocab.special_ids or number in vocab.literal_ids
        if is_added and number >= SMALL_NUMBERS and hint in ("likely", "silent"):
            return "required" if hint == "likely" else "suspected"
        return "suspected" if hint in ("likely", "doubtful") else None

    def _is_token_at(self, token_id: Any, named: Any) -> bool:
        """`named` is a token, or an entry such as {"content": "<s>", "special": true}."""
        tokens = self._vocabulary.tokens
        if not _is_id(token_id) or token_id >= len(tokens) or tokens[token_id] is None:
            return False
        return tokens[token_id] in (named.values() if isinstance(named, dict) else [named])


def _is_id(value: Any) -> bool:
    """A negative number means that there is no such token."""
    return type(value) is int and value >= 0


@lru_cache(maxsize=1024)
def _hint_of(key: str) -> _Hint:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", key).lower()
    return next((hint for hint in _HINTS if re.fullmatch(_HINTS[hint], words)), "silent")
