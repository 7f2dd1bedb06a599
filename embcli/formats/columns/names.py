"""What the names in a header say about their columns, and which column a name means."""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import Literal

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.wording import counted, listed

Role = Literal["token", "id", "count", "index", "dimension", "unknown"]

_TOKEN = (
    r"(?:token|word|piece|subword|wordpiece|term|vocab|vocabulary|lemma|symbol|char|character"
    r"|ngram|wort|mot|palabra|単語|トークン|語|語彙|文字|词|词语)s?(?:text|str|string|form)?"
)
_ID = r"(?:token|word|piece|vocab|input|term|char)?(?:id|idx|index)s?|番号"
_COUNT = (
    r"(?:token|word|term|doc|document|total|log)?(?:count|freq|frequency|score|prob|probability)s?"
    r"|frequencies|occurrences|cnt|n|tf|df|idf|weight|norm|頻度|回数|出現回数|出現頻度|スコア"
)
# Numbers that a program adds beside the data, and that are neither IDs nor values.
_INDEX = r"|unnamed:?0|seq|pos|rank|row|no|#"
_DIMENSION = r"[a-z]{1,12}[0-9]{1,7}|[xyz]"
_VECTOR = r"embed|vector|(?<![a-z])(?:embs?|vecs?|features|factors|weights|values)(?![a-z])"
# Keys under which programs commonly keep the vocabulary in a larger object.
_VOCABULARY = (
    r"vocab(ulary)?|tokens|words|itos|stoi|word_index|index_word|(index_to_key|key_to_index)"
    r"|(token|word|char)s?(2|_to_)(id|idx|index)s?|(id|idx|index)s?(2|_to_)(token|word|char)s?"
)
PANDAS_INDEX = "__index_level_0__"
_ROLES: tuple[tuple[Role, str], ...] = (
    ("token", _TOKEN),
    ("id", _ID),
    ("count", _COUNT),
    ("index", _INDEX),
    ("dimension", _DIMENSION),
)


class KeyRank(IntEnum):
    """How likely a column is to be the key of the rows. The lowest is the likeliest."""

    REQUEST = 1  # `custom_id`, which the user of a batch API chose
    ID = 2  # id, uuid, key
    INDEX = 3  # the index of a data frame
    NAME = 4
    NAMED_ID = 5  # doc_id, movieId
    TEXT = 6  # any other short text
    NUMBER = 7  # an ID that gives way to text
    ROW_NUMBER = 8  # index, idx


_KEY_NAMES = (
    (KeyRank.REQUEST, "custom_id"),
    (KeyRank.ID, r"(?i)(?:_additional\.)?(?:_?ids?|uuid|guid|key|pk)"),
    (KeyRank.NAME, "(?i)name"),
    (
        KeyRank.NAMED_ID,
        r"(?i:.*[_ .\-](?:id|uuid|key)|(?:item|doc|user|node|movie|product)id)|.*[a-z]I[dD]",
    ),
    (KeyRank.ROW_NUMBER, "(?i)index|idx|番号"),
)


def key_rank(name: str) -> KeyRank | None:
    """None unless the name is usual for a key."""
    if is_pandas_index(name):
        return KeyRank.INDEX
    bare = re.sub(r":[a-z]+[0-9]*$", "", name[:200].strip(' "'))
    return next((rank for rank, pattern in _KEY_NAMES if re.fullmatch(pattern, bare)), None)


def is_pandas_index(name: str) -> bool:
    """As it is saved in CSV or Parquet, or named once it has been read back from CSV."""
    return name.strip() in ("", PANDAS_INDEX, "Unnamed: 0")


def is_vocabulary_key(name: str) -> bool:
    return re.fullmatch(_VOCABULARY, name, re.IGNORECASE) is not None


def plain_name(name: str) -> str:
    """A name without what people vary as they type it: letter case, and spaces around it."""
    return name.strip().casefold()


def find_column(names: Sequence[str], *usual: str) -> int | None:
    """The column with the first of the usual names that is there, in any letter case."""
    return next((found[0] for name in usual if (found := _columns_named(names, name))), None)


def choose_column(names: Sequence[str], wanted: str, option_name: str, file: str) -> int:
    """The column that the user gave to an option: by name, or by its number from 1."""
    found, number = _columns_named(names, wanted), wanted.strip()
    if len(found) == 1:
        return found[0]
    if not found and re.fullmatch("[0-9]{1,9}", number) and 1 <= int(number) <= len(names):
        return int(number) - 1
    fault = f"{counted(len(found), 'column')} named" if found else "no column"
    by_number = f"a number from 1 to {len(names):,}"
    raise EmbcliError(
        f"{file} has {fault} {quoted(wanted)}",
        f"Give {option(option_name)} one of {names_text(names)}, or {by_number}."
        if any(names)
        else f"The file has no header, so give {option(option_name)} {by_number}.",
    )


def _columns_named(names: Sequence[str], wanted: str) -> list[int]:
    """An exact match comes before one in another letter case."""
    exact = [at for at, name in enumerate(names) if name == wanted]
    return exact or [at for at, name in enumerate(names) if plain_name(name) == plain_name(wanted)]


def names_text(names: Sequence[str]) -> str:
    """The columns, as a message lists them."""
    return listed([quoted(name) for name in names], 8)


def role_of(name: str) -> Role:
    """What a column holds, by its name. In `item:token`, a type may say what the name does not."""
    if name.strip().isdigit():
        return "dimension"
    bare = re.sub(r"[\s_.\-]|\(.*\)$|^#(?=.)", "", name[:64].strip().strip("\"'").lower())
    typed = re.fullmatch(r"(.*):([a-z]+[0-9]*)", bare)
    if typed and typed[2] == "token":
        return "token"
    bare = typed[1] if typed else bare
    return next((role for role, pattern in _ROLES if re.fullmatch(pattern, bare)), "unknown")


def split_number(name: str) -> tuple[str, int] | None:
    """The stem and number of a name such as `emb_12`."""
    found = re.fullmatch(r"(.*?)([0-9]{1,7})\]?(?::[A-Za-z]\w*)?", name[:200].strip(' "'))
    return (found[1], int(found[2])) if found else None


def in_numbered_order(names: Sequence[str], columns: list[int]) -> list[int]:
    """Those columns, sorted by number if their names count up from 0 or 1 with no gap."""
    numbers = {at: parts[1] for at in columns if (parts := split_number(names[at]))}
    first = min(numbers.values(), default=2)
    is_full = first <= 1 and sorted(numbers.values()) == list(range(first, first + len(columns)))
    return sorted(columns, key=numbers.__getitem__) if is_full else columns


def names_vectors(name: str) -> bool:
    """Whether this is a usual name for a column that holds whole vectors."""
    return re.search(_VECTOR, name[:64].lower()) is not None


def names_a_table(names: Sequence[str]) -> bool:
    """Whether a row is plainly a header: it names tokens or dimensions, and nothing unknown."""
    roles = [role_of(name) for name in names[:8]]
    if "unknown" in roles or any(name.strip().isdigit() for name in names[:8]):
        return False
    return roles.count("dimension") > 2 or (
        "token" in roles and bool({*roles} - {"token", "index"})
    )


def are_own_names(names: Sequence[str]) -> bool:
    """Whether embcli printed this header, and so escaped the tokens under it."""
    own = r"seq|pos|id|token|norm|d[0-9]+"
    return "token" in names and all(re.fullmatch(own, name.strip()) for name in names)
