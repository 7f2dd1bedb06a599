"""A source's tables side by side: their roles, whether the head is tied, and the model's size."""

import re
from math import prod
from typing import NamedTuple

from embcli.core.contents import Contents, StoredTensor
from embcli.core.wording import byte_size
from embcli.sources.models import comparing, layouts, model_config
from embcli.sources.models.choose import no_head_wording, token_candidates
from embcli.sources.models.layouts import ROLES, Role
from embcli.sources.models.model import weights_in
from embcli.sources.models.roles import TensorRoles, has_part

_EVERY_ROLE: tuple[Role, ...] = (*ROLES, "other")
# The most that is downloaded to compare two tensors whole.
_SMALL_DOWNLOAD = 32_000_000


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
    parameters: int | None  # None where a shard is not here, or a copy is not proved


def take_inventory(contents: Contents, chosen: str | None, chosen_role: str) -> Inventory:
    """Reads headers, and compares the token table with each tensor that may be a copy of it."""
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
        tying_of(checkpoint, table, heads, copies) if chosen else Tying(None, "no table is chosen")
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


def _copies_of(checkpoint: TensorRoles, table: str | None, names: list[str]) -> dict[str, bool]:
    """The tensors that may equal the table, and for each whether all its values were compared."""
    copies = {}
    stored = checkpoint.tensor(table) if table else None
    for name in dict.fromkeys(names):
        other = checkpoint.tensor(name)
        if not stored or not other or name == table or not comparing.are_comparable(stored, other):
            continue
        if comparing.sample_differs(stored, other):
            continue
        if comparing.sample_is_whole(stored, other):
            copies[name] = True
        elif _download_size(checkpoint.contents, stored, other) > _SMALL_DOWNLOAD:
            copies[name] = False
        elif not len(comparing.differing_rows(stored, other)):
            copies[name] = True
    return copies


def _download_size(contents: Contents, *tensors: StoredTensor) -> int:
    def is_remote(tensor: StoredTensor) -> bool:
        if tensor.open_bytes:
            return tensor.open_bytes().is_remote
        folder = contents.folder
        return folder is not None and not all(map(folder.is_available_offline, weights_in(folder)))

    return sum(tensor.stored_bytes for tensor in tensors if is_remote(tensor))


def loads_tied(contents: Contents, table: str) -> bool | None:
    """Whether a loader makes one tensor of the head and `table`. None if nothing says."""
    stated = model_config.ties_head(contents.config)
    if stated is False:
        return False  # even if they start out equal
    checkpoint = TensorRoles(contents)
    heads = checkpoint.heads([table])
    tied = tying_of(checkpoint, table, heads, _copies_of(checkpoint, table, heads)).tied
    return stated if tied is None else tied


def tying_of(
    checkpoint: TensorRoles, table: str | None, heads: list[str], copies: dict[str, bool]
) -> Tying:
    """The stored values decide, and then the configuration. See `_copies_of` for `copies`."""
    stored = checkpoint.tensor(table) if table else None
    if stored is None:
        return Tying(None, "there is no token table")
    if table in heads:
        return Tying(True, "one tensor is stored for both")
    if any(map(copies.get, heads)):
        return Tying(True, "the stored head has the same values")
    if copies.keys() & heads:
        size = byte_size(2 * stored.stored_bytes)
        return Tying(
            None,
            f"a sample of the stored head agrees, but comparing it all would download {size}, "
            "as `embcli check` does",
        )
    if not heads:
        stated = model_config.ties_head(checkpoint.contents.config)
        if stated and checkpoint.contents.format == "gguf":
            return Tying(True, "a GGUF decoder that stores no head uses its token table")
        by = "" if stated is None else "by the configuration; "
        return Tying(stated, by + no_head_wording(checkpoint.contents))
    stored_heads = [head for head in map(checkpoint.tensor, heads) if head]
    if len(stored_heads) < len(heads):
        return Tying(None, "the head's shard is not here")
    if not all(comparing.are_comparable(stored, head) for head in stored_heads):
        return Tying(None, "the head is stored in another type, so values cannot be compared")
    return Tying(False, "the stored head has other values")


def _parameters(checkpoint: TensorRoles, copies: dict[str, bool]) -> int | None:
    if not all(copies.values()):
        return None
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
