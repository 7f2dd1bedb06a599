"""Tokens that come with their IDs, put in order."""

from collections.abc import Sequence

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.notices import note
from embcli.core.wording import counted


def place_tokens(
    tokens: Sequence[str | None], ids: list[int], name: str, lines: Sequence[int] | None = None
) -> list[str | None]:
    """Each token at its ID, and None in the gaps. `lines` holds each token's line, for errors."""
    if ids == list(range(len(ids))):
        return list(tokens)

    def where(place: int) -> str:
        return f"{name}, line {lines[place]}" if lines else name

    lowest, highest = min(ids), max(ids)
    if lowest < 0:
        place = ids.index(lowest)
        raise EmbcliError(
            f"{where(place)}: {quoted(tokens[place] or '')} has the negative ID {lowest}",
            "IDs count from 0.",
        )
    limits.TOKEN_ID.check(highest, where(ids.index(highest)))
    placed: list[str | None] = [None] * (highest + 1)
    for place, (token, token_id) in enumerate(zip(tokens, ids, strict=True)):
        if (earlier := placed[token_id]) not in (None, token):
            raise EmbcliError(
                f"{where(place)}: {quoted(earlier or '')} and {quoted(token or '')} "
                f"both have ID {token_id}",
                "Give each token its own ID. If the numbers are counts, list the tokens alone.",
            )
        placed[token_id] = token
    distinct = len(set(ids))
    if distinct < len(ids):
        note(f"{counted(len(ids) - distinct, 'entry repeats', 'entries repeat')} another", name)
    if distinct < len(placed):
        gaps = counted(len(placed) - distinct, "ID has", "IDs have")
        note(f"{gaps} no token, starting at ID {placed.index(None)}", name)
    return placed
