"""Choose the vocabulary among the lists of strings that an .npz file or a checkpoint holds."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import note, warn
from embcli.core.tokens import TokenList, Tokens
from embcli.core.vocab import Vocab
from embcli.core.wording import counted, listed
from embcli.storage.blob import MemoryBlob


class Candidate(NamedTuple):
    name: str
    length: int  # the highest ID, plus one
    tokens: Callable[[], Sequence[str | None]]
    # A dictionary of words states their IDs, so it is right even if it does not fill the table.
    has_own_ids: bool = False
    aliases: Sequence[tuple[str, int]] = ()  # further tokens, each with an ID that is taken


def fitting_vocab(
    candidates: Sequence[Candidate],
    rows: int | None,
    source: str,
    other_sizes: Collection[int] = (),
) -> Vocab:
    """The list with one token for each row. If two different lists fit, neither is used.

    `other_sizes` has the rows of the file's matrices. A list of such a length is that matrix's.
    """
    fitting = [candidate for candidate in candidates if rows in (None, candidate.length)]
    if rows is not None and not fitting:
        near = [each for each in candidates if rows / 2 <= each.length <= 2 * rows]
        fitting = [each for each in near if each.has_own_ids and each.length not in other_sizes]
    if not fitting:
        if candidates and rows is not None:
            sizes = [f"{quoted(each.name)} has {each.length:,}" for each in candidates]
            note(f"no list of tokens fits {counted(rows, 'row')}: {listed(sizes, 3)}", source)
        return Vocab()
    # The reverse of a dictionary may also name the reserved rows, or lack the aliases.
    fullest = min(fitting, key=lambda each: each.tokens().count(None))
    tokens, aliases = fullest.tokens(), max((each.aliases for each in fitting), key=len)
    if not all(_agrees(each, tokens, aliases) for each in fitting if each is not fullest):
        names = listed([quoted(candidate.name) for candidate in fitting], last="or")
        warn(
            f"the vocabulary could be {names}, so none is used; pass one with {option('vocab')}",
            source,
        )
        return Vocab()
    origin = f"{quoted(fullest.name)} in {source}" if fullest.name else source
    return Vocab(_with_aliases(fitting, tokens, origin), origin)


def _agrees(
    other: Candidate, tokens: Sequence[str | None], aliases: Sequence[tuple[str, int]]
) -> bool:
    shared = {token_id for _, token_id in aliases}
    pairs = enumerate(zip(other.tokens(), tokens, strict=False))
    return all(theirs in (None, ours) or at in shared for at, (theirs, ours) in pairs)


def _with_aliases(fitting: list[Candidate], tokens: Sequence[str | None], origin: str) -> Tokens:
    shared = next((each for each in fitting if each.aliases), None)
    if shared is None:
        return TokenList(tokens)
    from embcli.formats.spacy.words import SharedRows

    tokens, (words, ids) = shared.tokens(), zip(*shared.aliases, strict=True)
    warn(f"{quoted(tokens[ids[0]] or '')} and {quoted(words[0])} both have ID {ids[0]}", origin)
    rows = MemoryBlob(b"".join(each.to_bytes(8, "little") for each in ids), origin)
    return SharedRows(TokenList([*tokens, *words]), len(tokens), rows)
