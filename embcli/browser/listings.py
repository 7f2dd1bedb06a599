"""What the list on the screen holds, and the embcli command that prints the same."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.api.browsing import Explorer, FindingRows
from embcli.core.dtypes import Ids
from embcli.core.escapes import hex_escape

Kind = Literal["all", "norm", "distance", "matches", "sentence", "finding"]


class Invocation(NamedTuple):
    """How the browser was started, as words of a command line."""

    source: str
    options: Sequence[str] = ()  # those that open the source, except --tensor
    tensor: str | None = None
    against: str | None = None


@dataclass(frozen=True, eq=False)
class Listing:
    """Some rows of one table, in some order."""

    explorer: Explorer
    tensor: str | None  # the value of --tensor that gives this table
    kind: Kind = "all"
    order: NDArray[Any] | None = field(default=None, repr=False)  # None is every row, by ID
    is_reversed: bool = False
    query: str = ""  # a search's pattern, or the sentence
    finding: FindingRows | None = None

    def __len__(self) -> int:
        return self.explorer.table.rows if self.order is None else len(self.order)

    def ids(self, start: int, stop: int) -> Ids:
        if self.order is None:
            return np.arange(max(start, 0), min(stop, len(self)), dtype=np.int64)
        order = self.order[::-1] if self.is_reversed else self.order
        return order[max(start, 0) : stop].astype(np.int64)

    @property
    def title(self) -> str:
        if self.finding:
            return f"{self.finding.code}: {self.finding.message}"
        return {
            "all": "All rows",
            "norm": f"By norm, {'longest' if self.is_reversed else 'shortest'} first",
            "distance": "By distance moved, furthest first",
            "matches": f"Matches for {self.query}",
            "sentence": f"Tokens of: {self.query}",
        }[self.kind]

    def command(self, started: Invocation, top: int, height: int) -> str:
        stop = min(top + height, len(self))
        if self.kind == "distance" and started.against:
            sources = [_argument(started.against), _argument(started.source)]
            return self._line(started, "diff", [*sources, "--top", str(stop)])
        source, limit = _argument(started.source), ["--limit", str(stop)]
        if self.kind == "sentence":
            return self._line(started, "lookup", [source, "--text"], last=self.query)
        if self.kind == "finding":
            return command_line("check", source, *started.options, *_tensor(started.tensor))
        if self.kind == "matches" and (self.query.isdigit() or self.explorer.title_column):
            # --match finds neither IDs nor titles.
            rows = ",".join(map(str, self.ids(top, stop).tolist())) or "0"
            return self._line(started, "show-table", [source, "--rows", rows, "--norm"])
        choice = {
            "norm": ["--sort", "norm", *["--reverse"] * self.is_reversed, *limit],
            "matches": option_words("--match", self.query),
        }.get(self.kind, ["--rows", f"{top}:{stop}"])
        return self._line(started, "show-table", [source, *choice, "--norm"])

    def neighbors_command(self, started: Invocation, row: int, text: str | None) -> str:
        source, vocab = _argument(started.source), self.explorer.table.vocab
        # A word is easier to learn from than an ID, but only if it can mean no other row.
        if text and text.strip().isalpha() and vocab.match([text])[0] == (row,):
            return self._line(started, "neighbors", [source, text])
        return self._line(started, "neighbors", [source, "--ids", str(row)])

    def _line(
        self, started: Invocation, command: str, words: list[str], last: str | None = None
    ) -> str:
        options = [*started.options, *_tensor(self.tensor)]
        if last is not None and last.startswith("-"):
            return command_line(command, *words, *options, "--", last)
        return command_line(command, *words, *([] if last is None else [last]), *options)


def option_words(flag: str, value: str) -> list[str]:
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]


def command_line(*words: str) -> str:
    return " ".join(["embcli", *map(_quoted, words)])


def _tensor(name: str | None) -> list[str]:
    return option_words("--tensor", name) if name else []


def _argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # The $'...' form of bash and zsh writes a control character without sending it to the screen.
    escaped = (
        each if each.isprintable() and each not in "\\'" else hex_escape(each) for each in word
    )
    return f"$'{''.join(escaped)}'"
