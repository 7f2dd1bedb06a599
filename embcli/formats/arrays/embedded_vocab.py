"""Choose the vocabulary among the lists of strings that an .npz file or a checkpoint holds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import note, warn
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.core.wording import counted, listed


class Candidate(NamedTuple):
    name: str
    length: int
    tokens: Callable[[], Sequence[str | None]]


def fitting_vocab(candidates: Sequence[Candidate], rows: int | None, source: str) -> Vocab:
    """The list with one token for each row. If two different lists fit, neither is used."""
    fitting = [candidate for candidate in candidates if rows in (None, candidate.length)]
    if not fitting:
        if candidates and rows is not None:
            sizes = [f"{quoted(name)} has {length:,}" for name, length, _ in candidates]
            note(f"no list of tokens fits {counted(rows, 'row')}: {listed(sizes, 3)}", source)
        return Vocab()
    tokens = fitting[0].tokens()
    if any(other.tokens() != tokens for other in fitting[1:]):
        names = listed([quoted(candidate.name) for candidate in fitting], last="or")
        warn(
            f"the vocabulary could be {names}, so none is used; pass one with {option('vocab')}",
            source,
        )
        return Vocab()
    return Vocab(TokenList(tokens), f"{quoted(fitting[0].name)} in {source}")
