"""Which column names the rows, and the table or vocabulary that the columns then make.

id: 2, 0, 1          each of 0 to n-1, so the rows move to these IDs
id: 1000, 1007       the key: "1000" is a token, and `diff` joins rows by it
topic: pets, pets    has repeats, so it is only metadata
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from embcli.core.contents import Contents, RepeatedKey, RowKeys, StoredTensor
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.matrix import Matrix, SelectedMatrix
from embcli.core.messages import option
from embcli.core.metadata import RowMetadata
from embcli.core.notices import note
from embcli.core.tokens import SelectedTokens, TokenList, Tokens
from embcli.core.vocab import Vocab
from embcli.formats.columns.choice import NUMBERS, ColumnChoice, ColumnKind, as_labels, named_token
from embcli.formats.columns.names import (
    KeyRank,
    is_pandas_index,
    key_rank,
    names_text,
    role_of,
)
from embcli.formats.vocab.token_ids import index_gives_ids, place_tokens, rows_in_id_order

# A column with longer values than this holds documents, which nobody would type to find a row.
LONGEST_GUESSED_TOKEN = 200
_ID_RANKS = (KeyRank.ID, KeyRank.REQUEST)
_NOT_KEYS = "(?i)labels?|class|cluster|target|year|size|length"


class KeyFacts(NamedTuple):
    """What all the values of a column show."""

    is_unique: bool
    counts_from: int | None = None  # 0 or 1, if it holds each whole number from there once
    first_moved: int | None = 0  # the first row whose value is not its position

    @classmethod
    def of_numbers(cls, numbers: Ids) -> "KeyFacts":
        moved = np.flatnonzero(numbers != np.arange(len(numbers)))
        if not len(moved):
            return cls(True, 0, None)
        ordered = np.sort(numbers)
        is_unique, first = bool((ordered[1:] != ordered[:-1]).all()), int(ordered[0])
        has_no_gaps = is_unique and first in (0, 1) and int(ordered[-1]) - first == len(numbers) - 1
        return cls(is_unique, first if has_no_gaps else None, int(moved[0]))


class Keys(NamedTuple):
    """Positions of columns."""

    token: int | None = None
    ids: int | None = None  # the rows move to these
    own_ids: int | None = None  # the file's own IDs, where they cannot be the table's
    possible: tuple[int, ...] = ()  # with no token: columns that could each be the key
    repeated: tuple[int, ...] = ()  # with no token: columns that could be, but for their repeats
    is_guessed: bool = False  # the token


class KeyColumns(ABC):
    """The columns of one file that may name its rows. Values come in the order of the file."""

    file: str
    names: Sequence[str]
    kinds: Sequence[ColumnKind]

    @abstractmethod
    def facts(self, column: int) -> KeyFacts: ...

    @abstractmethod
    def tokens(self, column: int) -> Tokens: ...

    @abstractmethod
    def ids(self, column: int) -> Ids: ...

    def choose_keys(self, choice: ColumnChoice, candidates: Sequence[int]) -> Keys:
        """For a table of vectors. `candidates` come from `key_candidates`."""
        token = named_token(self.names, self.kinds, choice)
        ids, stated = choice.ids, _id_column(self.names, self.kinds, candidates)
        if choice.ignores_ids:
            candidates, stated = [at for at in candidates if at != stated], None
        if stated is not None and choice.ignores_tokens and is_pandas_index(self.names[stated]):
            stated = None  # A sorted frame keeps its old index. The given tokens follow its rows.
        if ids is None and stated is not None and self.facts(stated).counts_from == 0:
            ids = stated
        keys = Keys(token, ids)
        if token is None and not choice.ignores_tokens:
            keys = self._guess_key([at for at in candidates if at != ids])._replace(ids=ids)
        for at in (keys.token, stated) if ids is None else ():
            rank = None if at is None else key_rank(self.names[at])
            if at is not None and rank in (KeyRank.ID, KeyRank.NAMED_ID):
                return keys._replace(own_ids=at)
        return keys

    def _guess_key(self, candidates: list[int]) -> Keys:
        ranks: dict[KeyRank, list[int]] = {}
        for at in candidates:
            rank = key_rank(self.names[at]) or KeyRank.TEXT
            # Beside a column of names, these only number the rows.
            is_a_number = self.kinds[at] in NUMBERS and rank != KeyRank.ROW_NUMBER
            if is_a_number and (rank != KeyRank.ID or self.facts(at).counts_from is not None):
                rank = KeyRank.ROW_NUMBER if is_pandas_index(self.names[at]) else KeyRank.NUMBER
            ranks.setdefault(rank, []).append(at)
        possible: list[int] = []
        for rank in sorted(ranks):
            unique = [at for at in ranks[rank] if self._names_rows(at)]
            if len(unique) == 1:
                self._note_key(unique[0], candidates)
                return Keys(unique[0], is_guessed=True)
            if unique and rank not in (KeyRank.TEXT, KeyRank.ROW_NUMBER):
                raise RowKeys(possible=tuple(self.names[at] for at in unique)).unclear_error(
                    self.file
                )
            possible = possible or unique
        if texts := [self.names[at] for at in candidates if self.kinds[at] == "text"]:
            chooses = f"{option('token_column')} chooses among {names_text(texts)}"
            note(f"no column is used for tokens; {chooses}", self.file)
        repeated = (at for at in candidates if not self.facts(at).is_unique)
        return Keys(possible=tuple(possible), repeated=tuple(repeated))

    def _names_rows(self, column: int) -> bool:
        facts = self.facts(column)
        return facts.is_unique and (facts.first_moved is not None or self.kinds[column] == "text")

    def _note_key(self, column: int, candidates: list[int]) -> None:
        if len(candidates) > 1:
            others = names_text([self.names[at] for at in candidates])
            note(
                f"the tokens are in the column {quoted(self.names[column])}; "
                f"{option('token_column')} chooses among {others}",
                self.file,
            )

    def table(
        self,
        format_name: str,
        matrix: Matrix,
        stored_bytes: int,
        keys: Keys,
        metadata: RowMetadata | None,
    ) -> Contents:
        tokens = TokenList() if keys.token is None else self.tokens(keys.token)
        row_keys = RowKeys(possible=tuple(self.names[at] for at in keys.possible))
        if keys.ids is not None:
            is_moved = self.facts(keys.ids).first_moved is not None
            row_keys = row_keys._replace(column=self.names[keys.ids], were_moved=is_moved)
            if is_moved:
                order = rows_in_id_order(self.ids(keys.ids), self.file, self._label(keys.ids))
                matrix, metadata = (
                    SelectedMatrix(matrix, order),
                    metadata and metadata.select(order),
                )
                tokens = SelectedTokens(tokens, order) if len(tokens) else tokens
        elif keys.own_ids is not None:
            row_keys = self._own_ids(keys.own_ids, keys.token, tokens)
        row_keys = row_keys._replace(
            guessed=self.names[keys.token or 0] if keys.is_guessed and len(tokens) else None,
            repeated={
                self.names[at]: RepeatedKey(self.tokens(at), key_rank(self.names[at]) in _ID_RANKS)
                for at in keys.repeated
            },
        )
        vocab = Vocab(tokens, self.file) if len(tokens) else Vocab()
        return Contents(
            format_name,
            {"weight": StoredTensor.of(matrix, stored_bytes)},
            lambda rows: vocab,
            token_tensor="weight",
            row_metadata=metadata if metadata and metadata.names else None,
            row_keys=row_keys,
        )

    def _own_ids(self, column: int, token: int | None, tokens: Tokens) -> RowKeys:
        facts = self.facts(column)
        own, row = tokens if column == token else self.tokens(column), facts.first_moved or 0
        if own is tokens or (len(tokens) and own.at([row]) == tokens.at([row])):
            key_type = int if self.kinds[column] in NUMBERS else str
            return RowKeys(self.names[column], own_ids=tokens, key_type=key_type)
        note(
            f"IDs follow the rows from 0, not the file's own: a row says "
            f"{quoted(own.at([row])[0] or '')} and is ID {row}. To use the file's, pass "
            f"{option('token_column', self._label(column))}",
            self.file,
        )
        # In what embcli printed, these are the IDs that the rows had in another table.
        is_printed = {"id", "token"} <= set(self.names)
        return RowKeys(self.names[column], own_ids=None if is_printed else own)

    def _label(self, column: int) -> str:
        return visible(self.names[column]) or str(column + 1)

    def vocabulary(
        self, format_name: str, choice: ColumnChoice, candidates: Sequence[int]
    ) -> Contents:
        """For a file with no vectors, or one whose tokens alone are wanted."""
        token = named_token(self.names, self.kinds, choice)
        ids = choice.ids
        if ids is None and not choice.ignores_ids:
            ids = _id_column(self.names, self.kinds, candidates)
        texts = [at for at in candidates if self.kinds[at] == "text"]
        if token is None:
            # Unlike a key, a label that was asked for may repeat.
            token = texts[0] if len(texts) == 1 else self._guess_key(list(candidates)).token
        if token is None or (token == ids and is_pandas_index(self.names[token])):
            raise EmbcliError(
                f"{self.file}: no column is plainly the tokens; it has "
                f"{names_text(self.names) or 'no columns'}",
                f"Name the tokens with {option('token_column')}, and any IDs with "
                f"{option('id_column')}.",
            )
        tokens = self.tokens(token)

        def read_vocab(rows: int | None) -> Vocab:
            if ids is None or ids == token:
                return Vocab(tokens, self.file)
            stated = self.ids(ids).tolist()
            is_guessed = choice.ids is None and is_pandas_index(self.names[ids])
            if is_guessed and not index_gives_ids(stated, rows, self.file, ids + 1):
                return Vocab(tokens, self.file)
            return Vocab(TokenList(place_tokens(list(tokens), stated, self.file)), self.file)

        return Contents(format_name, read_vocab=read_vocab)


def keys_in_array(name: str, tensor: StoredTensor) -> RowKeys:
    """The keys in an array of whole numbers that lies beside the vectors."""
    exact = tensor.open().stored_integers(np.zeros(1, np.int64))
    numbers = (tensor.to_array().astype(np.int64) if exact is None else exact).ravel()
    facts = KeyFacts.of_numbers(numbers.astype(np.int64))
    if facts.first_moved is None:
        return RowKeys(name)
    tokens = TokenList(list(map(str, numbers.tolist())))
    if not facts.is_unique:
        return RowKeys(repeated={name: RepeatedKey(tokens, key_rank(name) in _ID_RANKS)})
    return RowKeys(name, own_ids=tokens, key_type=int, guessed=name)


def key_candidates(
    names: Sequence[str],
    kinds: Sequence[ColumnKind],
    choice: ColumnChoice,
    is_short: Callable[[int], bool],
) -> list[int]:
    """The columns whose values must be seen to choose the keys. `choice` holds the vectors."""
    token = named_token(names, kinds, choice)
    taken = {token, choice.ids, *choice.vectors}
    free = [at for at in range(len(names)) if at not in taken]
    if token is not None or choice.ignores_tokens:
        ids = None if choice.ids is not None else _id_column(names, kinds, free)
        return [] if ids is None else [ids]
    kinds = as_labels(kinds)
    found = [
        at
        for at in free
        if kinds[at] in ("text", "other", *NUMBERS)
        and (key_rank(names[at]) is not None or (kinds[at] == "text" and is_short(at)))
    ]
    # Whole numbers that stand first, with a name such as `node`.
    is_a_label = 0 in free and kinds[0] == "integer" and role_of(names[0]) == "unknown"
    is_a_label = is_a_label and not re.fullmatch(_NOT_KEYS, names[0])
    return [0, *found] if is_a_label and 0 not in found else found


def _id_column(
    names: Sequence[str], kinds: Sequence[ColumnKind], among: Sequence[int]
) -> int | None:
    found = [at for at in among if kinds[at] in NUMBERS]
    found = [at for at in found if role_of(names[at]) == "id" or is_pandas_index(names[at])]
    # Beside `id`, a column named `index` is only the position in some earlier data frame.
    return min(found, key=lambda at: (key_rank(names[at]) or 0, at), default=None)
