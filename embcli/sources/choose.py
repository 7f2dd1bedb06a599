"""Choose one table among a source's tensors."""

from typing import NamedTuple

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError


class Choice(NamedTuple):
    tensor: str
    role: str  # token, head, position, type, patch, query or other
    reason: str


def choose_tensor(source: str, contents: Contents, wanted: str | None) -> Choice:
    if wanted in contents.tensors:
        return Choice(str(wanted), "token", "named by --tensor")
    if contents.token_tensor:
        return Choice(contents.token_tensor, "token", "the file says so")
    if len(contents.tensors) == 1:
        return Choice(next(iter(contents.tensors)), "token", "the only tensor")
    raise EmbcliError(f"{source} holds several tensors", "Choose one with --tensor.")
