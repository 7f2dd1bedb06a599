"""A source's tables side by side: their roles, whether the head is tied, and the model's size."""

import re
from math import prod
from typing import NamedTuple

from embcli.core.contents import Contents, StoredTensor
from embcli.sources.models import layouts, model_config
from embcli.sources.models.choose import token_candidates
from embcli.sources.models.layouts import ROLES, Role
from embcli.sources.models.roles import TensorRoles, has_part, same_values

_EVERY_ROLE: tuple[Role, ...] = (*ROLES, "other")


class Item(NamedTuple):
    name: str
    role: str
    tensor: StoredTensor | None  # None where its shard is not here


class Tying(NamedTuple):
    tied: bool | None
    evidence: str


class Inventory(NamedTuple):
    items: list[Item]
    tying: Tying
    parameters: int | None  # None where a shard is not here


def take_inventory(contents: Contents, chosen: str | None, chosen_role: str) -> Inventory:
    """Reads headers, and a few rows of each tensor that may be a copy of the token table."""
    checkpoint = TensorRoles(contents)
    tables = token_candidates(checkpoint)[0] if contents.tensors else []
    heads = checkpoint.heads(tables)
    roles = _roles(checkpoint, tables, heads)
    if chosen:
        roles[chosen] = chosen_role
    # With nothing that looks like a table, the rest is shown, so that one can be named.
    roles = roles or dict.fromkeys(checkpoint.matrices or contents.tensors, "other")
    items = [Item(name, role, checkpoint.tensor(name)) for name, role in roles.items()]
    items.sort(key=lambda item: _EVERY_ROLE.index(item.role))

    table = chosen if chosen and chosen_role == "token" else next(iter(tables), None)
    copies = _copies_of(checkpoint, table, [*tables, *heads])
    tying = (
        _tying(checkpoint, table, heads, copies) if chosen else Tying(None, "no table is chosen")
    )
    return Inventory(items, tying, _parameters(checkpoint, copies))


def table_roles(contents: Contents) -> dict[str, str]:
    """The role of each tensor that is a table. Reads headers only."""
    checkpoint = TensorRoles(contents)
    tables = token_candidates(checkpoint)[0] if contents.tensors else []
    return _roles(checkpoint, tables, checkpoint.heads(tables))


def _roles(checkpoint: TensorRoles, tables: list[str], heads: list[str]) -> dict[str, str]:
    roles: dict[str, str] = dict.fromkeys(tables, "token") | dict.fromkeys(heads, "head")
    for role in _EVERY_ROLE:
        for name in checkpoint.named(role, loose=True):
            roles.setdefault(name, "other" if role in ("token", "head") else role)
    return roles


def _copies_of(checkpoint: TensorRoles, table: str | None, names: list[str]) -> set[str]:
    stored = checkpoint.tensor(table) if table else None
    return {
        name
        for name in names
        if stored
        and name != table
        and (other := checkpoint.tensor(name))
        and same_values(stored, other)
    }


def _tying(checkpoint: TensorRoles, table: str | None, heads: list[str], copies: set[str]) -> Tying:
    stored = checkpoint.tensor(table) if table else None
    if stored is None:
        return Tying(None, "there is no token table")
    if table in heads:
        return Tying(True, "one tensor is stored for both")
    if copies.intersection(heads):
        return Tying(True, "the stored head has the same values, in the rows compared")
    if (
        not heads
        and checkpoint.contents.format == "gguf"
        and "output_norm.weight" in checkpoint.contents.tensors
    ):
        return Tying(True, "a GGUF decoder that stores no head uses its token table")
    if not heads:
        stated = model_config.ties_head(checkpoint.contents.config)
        by = "" if stated is None else "by the configuration; "
        return Tying(stated, f"{by}no output head is stored")
    dtypes = {head and head.dtype for head in map(checkpoint.tensor, heads)}
    if None in dtypes:
        return Tying(None, "the head's shard is not here")
    if dtypes != {stored.dtype}:
        return Tying(None, "the head is stored in another type, so values cannot be compared")
    return Tying(False, "the stored head has other values")


def _parameters(checkpoint: TensorRoles, copies: set[str]) -> int | None:
    names = [
        name
        for name in checkpoint.contents.tensors
        if name not in copies
        and not has_part(name, layouts.OPTIMISER_STATE)
        and not re.search(rf"(?:^|\.)(?:{layouts.BUFFERS})$", name[-200:])
    ]
    live = [name for name in names if not has_part(name, layouts.AVERAGED_COPY)] or names
    tensors = list(map(checkpoint.tensor, live))
    return None if None in tensors else sum(prod(tensor.shape) for tensor in tensors if tensor)
