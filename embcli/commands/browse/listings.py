"""What the list on the screen holds, and the embcli command that prints the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.cells import cell_len, set_cell_size

from embcli.commands.browse.queries import Explorer, FindingRows
from embcli.core.dtypes import Ids
from embcli.core.escapes import shell_word
from embcli.core.messages import flag_of
from embcli.core.options import OpenOptions
from embcli.core.urls import shown_name

Kind = Literal["all", "norm", "distance", "matches", "sentence", "finding"]
_NARROWEST = 20
_INDENT = "  "


class OpenedAs(NamedTuple):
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

    def command(self, started: OpenedAs, top: int, height: int) -> list[str]:
        """The words after `embcli`."""
        explorer, source = self.explorer, _path_word(started.source)
        stop, options = min(top + height, len(self)), _source_option_words(explorer.options)
        if self.kind == "distance" and started.against:
            sources = [_path_word(started.against), source]
            return ["diff", *sources, "--top", str(stop), *self._diff_options()]
        if self.kind == "sentence":
            if self.query.startswith("-"):
                return ["lookup", source, "--text", *options, "--", self.query]
            return ["lookup", source, "--text", self.query, *options]
        if self.kind == "finding":
            return ["check", source, *_source_option_words(explorer.check_options)]
        if self.kind == "norm":
            choice = ["--sort", "norm", *["--reverse"] * self.is_reversed, "--limit", str(stop)]
        elif self.kind != "matches":
            choice = ["--rows", f"{top}:{stop}"]
        elif self.query.isdigit() or not len(explorer.table.vocab):
            # --match finds neither IDs nor titles.
            rows = ",".join(map(str, self.ids(top, stop).tolist()))
            choice = ["--rows", rows] if rows else ["--limit", "0"]
        else:
            choice = _option_words("--match", self.pattern or self.query)
        return ["show-table", source, *choice, "--norm", *options]

    def neighbors_command(self, started: OpenedAs, row: int, text: str | None) -> list[str]:
        vocab, query = self.explorer.table.vocab, ["--ids", str(row)]
        # A word is easier to learn from than an ID, but only if it can mean no other row.
        if text and text.strip().isalpha() and vocab.match([text])[0] == (row,):
            query = [text]
        options = _source_option_words(self.explorer.options)
        return ["neighbors", _path_word(started.source), *query, *options]

    def _diff_options(self) -> list[str]:
        options, other = self.explorer.options_without_metadata, self.explorer.other
        theirs = other.opened_with.tensor if other and other.opened_with else None
        if theirs is None or options.tensor is None or options.tensor == theirs:
            return _source_option_words(options)
        tensors = [
            *_option_words("--tensor-a", theirs),
            *_option_words("--tensor-b", options.tensor),
        ]
        return [*tensors, *_source_option_words(replace(options, tensor=None))]


def _option_words(flag: str, value: str) -> list[str]:
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]


def _source_option_words(options: OpenOptions) -> list[str]:
    words = []
    for name, value in options.stated().items():
        flag = flag_of(name)
        words += [flag] if value is True else _option_words(flag, shown_name(str(value)))
    return words


def _path_word(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def command_lines(words: Sequence[str], width: int) -> list[str]:
    """A prompt and a command that bash or zsh reads back unchanged, even from several lines."""
    whole = "$ " + " ".join(map(shell_word, words))
    if cell_len(whole) <= width:
        return [whole]
    lines, room = ["$"], max(width, _NARROWEST) - 1
    for word in words:
        first, *others = _pieces(word, room)
        if cell_len(f"{lines[-1]} {first}") <= room:
            lines[-1] += f" {first}"
        else:
            # The backslash takes the last cell, so that a copy has no blanks after it.
            lines[-1] = set_cell_size(lines[-1], room) + "\\"
            lines.append(_INDENT + first)
        for piece in others:
            lines[-1] += "\\"
            lines.append(piece)
    return lines


def _pieces(word: str, width: int) -> Iterator[str]:
    """A long word in parts. Each is quoted by itself, since no line can be continued in quotes."""
    piece, room = "", width - len(_INDENT)
    for character in word:
        if piece and cell_len(shell_word(piece + character)) > room:
            yield shell_word(piece)
            piece, room = "", width
        piece += character
    yield shell_word(piece)
