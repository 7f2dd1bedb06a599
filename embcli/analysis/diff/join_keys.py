"""Which column joins two exports. Each chose its tokens alone, and they may have chosen others.

id: 1, 2, 3 and a title      beside      id: 1, 3 and a title       both are joined by id
id: 7, 8, 8                  beside      id: 8, 7, 9                an error
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from embcli.core.batch import NO_ROW
from embcli.core.contents import RowKeys
from embcli.core.dtypes import Ids
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.messages import option
from embcli.core.table import Table
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab


def with_join_keys(a: Table, b: Table, join: Callable[[Table, Table], Ids]) -> tuple[Table, Table]:
    """The tables with their keys as tokens. `join` gives the partner of each row of the first."""
    _refuse_position(a, b)
    _refuse_position(b, a)
    ours, theirs = a.contents.row_keys, b.contents.row_keys
    if not (_has_ids(a) and _has_ids(b)) or ours.own_ids is theirs.own_ids is None:
        return a, b
    by_id = _with_ids_as_tokens(a), _with_ids_as_tokens(b)
    if ours.guessed and theirs.guessed and not (ours.key_type or theirs.key_type):
        one, other = join(*by_id), join(a, b)
        if np.any((one != other) & (other != NO_ROW)):
            raise RowKeys(possible=(str(ours.column), ours.guessed)).unclear_error(a.origin.source)
    return by_id


def _has_ids(table: Table) -> bool:
    """Whether it has a column of IDs, and no words: one word has other IDs in other models."""
    keys = table.contents.row_keys
    is_unique = keys.column is not None and keys.column not in keys.repeated
    return is_unique and bool(keys.key_type or keys.guessed or not len(table.vocab))


def _with_ids_as_tokens(table: Table) -> Table:
    keys = table.contents.row_keys
    if keys.key_type:
        return table
    return replace(table, vocab=Vocab(keys.own_ids or TokenList(list(map(str, range(table.rows))))))


def _refuse_position(table: Table, other: Table) -> None:
    """Rows that a file names must not be matched by position."""
    keys, other_keys = table.contents.row_keys, other.contents.row_keys
    if len(table.vocab) or (_has_ids(table) and _has_ids(other)):
        return
    if keys.possible and (other_keys.possible or len(other.vocab)):
        raise keys.unclear_error(table.origin.source)
    for name, (ours, is_named_as_id) in keys.repeated.items():
        theirs = other.vocab.tokens if name == other_keys.guessed else None
        if is_named_as_id and name in other_keys.repeated:
            theirs = other_keys.repeated[name].values
        if theirs and not ours.same_at(theirs, range(min(table.rows, other.rows))):
            raise EmbcliError(
                f"{table.origin.source}: {quoted(name)} has repeats, so it cannot join the rows",
                f"Remove them, or pass {option('token_column', visible(name))} to pair them in "
                f"order. {option('by', 'id')} goes by position.",
            )
