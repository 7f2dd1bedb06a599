"""The options that `diff` and `history` share."""

from typing import Annotated

from embcli.cli.flags.declare import flag, real_number, value, whole_number
from embcli.commands.diff.command import By
from embcli.core.frozen import frozen


@frozen
class DiffFlags:
    SECTION = "Options"

    by: Annotated[
        By | None,
        value("--by", "token|id", "How to match rows. Default: token, or id without tokens."),
    ] = None
    atol: Annotated[
        float, real_number("--atol", "Values at most this far apart count as equal.", 0)
    ] = 0.0
    top: Annotated[int, whole_number("--top", "How many rows to list.", 0)] = 10
    remove_drift: Annotated[
        bool, flag("--remove-drift", "Leave out the change that all rows share.")
    ] = False
    added: Annotated[bool, flag("--added", "Only the added tokens.")] = False
