"""What the list on the screen holds, and the embcli command that prints the same."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.commands.browse.queries import Explorer, FindingRows
from embcli.commands.browse.shell import option_words, path_word, source_option_words
from embcli.core.dtypes import Ids

Kind = Literal["all", "norm", "distance", "matches", "sentence", "finding"]


class Invocation(NamedTuple):
    """The sources that the browser was started with, as they were typed."""

    source: str
    against: str | None = None


@dataclass(frozen=True, eq=False)
class Listing:
    """Some rows of one table, in some order."""

    explorer: Explorer
    kind: Kind = "all"
    order: NDArray[Any] | None = field(default=None, repr=False)  # None is every row, by ID
    is_reversed: bool = False
    query: str = ""  # what was typed: a search, or a sentence
    pattern: str = ""  # the value of --match that finds what the search does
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

    def command(self, started: Invocation, top: int, height: int) -> list[str]:
        """The words after `embcli`."""
        explorer, source = self.explorer, path_word(started.source)
        stop, options = min(top + height, len(self)), source_option_words(explorer.options)
        if self.kind == "distance" and started.against:
            sources = [path_word(started.against), source]
            return ["diff", *sources, "--top", str(stop), *self._diff_options()]
        if self.kind == "sentence":
            if self.query.startswith("-"):
                return ["lookup", source, "--text", *options, "--", self.query]
            return ["lookup", source, "--text", self.query, *options]
        if self.kind == "finding":
            return ["check", source, *source_option_words(explorer.check_options)]
        if self.kind == "norm":
            choice = ["--sort", "norm", *["--reverse"] * self.is_reversed, "--limit", str(stop)]
        elif self.kind != "matches":
            choice = ["--rows", f"{top}:{stop}"]
        elif self.query.isdigit() or not len(explorer.table.vocab):
            # --match finds neither IDs nor titles.
            rows = ",".join(map(str, self.ids(top, stop).tolist()))
            choice = ["--rows", rows] if rows else ["--limit", "0"]
        else:
            choice = option_words("--match", self.pattern or self.query)
        return ["show-table", source, *choice, "--norm", *options]

    def neighbors_command(self, started: Invocation, row: int, text: str | None) -> list[str]:
        vocab, query = self.explorer.table.vocab, ["--ids", str(row)]
        # A word is easier to learn from than an ID, but only if it can mean no other row.
        if text and text.strip().isalpha() and vocab.match([text])[0] == (row,):
            query = [text]
        options = source_option_words(self.explorer.options)
        return ["neighbors", path_word(started.source), *query, *options]

    def _diff_options(self) -> list[str]:
        options, other = self.explorer.options_without_metadata, self.explorer.other
        theirs = other.opened_with.tensor if other and other.opened_with else None
        if theirs is None or options.tensor is None or options.tensor == theirs:
            return source_option_words(options)
        tensors = [*option_words("--tensor-a", theirs), *option_words("--tensor-b", options.tensor)]
        return [*tensors, *source_option_words(replace(options, tensor=None))]
