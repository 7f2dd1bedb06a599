"""Write a command so that bash or zsh reads it back unchanged, even if it takes several lines."""

import shlex
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size

from embcli.core.escapes import hex_escape
from embcli.core.messages import flag_of
from embcli.core.options import OpenOptions
from embcli.core.urls import shown_name

_NARROWEST = 20
_INDENT = "  "


def option_words(flag: str, value: str) -> list[str]:
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]


def source_option_words(options: OpenOptions) -> list[str]:
    words = []
    for name, value in options.stated().items():
        flag = flag_of(name)
        words += [flag] if value is True else option_words(flag, shown_name(str(value)))
    return words


def path_word(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def command_line(words: Sequence[str]) -> str:
    return " ".join(map(_quoted, words))


def command_lines(words: Sequence[str], width: int) -> list[str]:
    """With a prompt before the first line, and a backslash at the end of all but the last."""
    whole = f"$ {command_line(words)}"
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
        if piece and cell_len(_quoted(piece + character)) > room:
            yield _quoted(piece)
            piece, room = "", width
        piece += character
    yield _quoted(piece)


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # The $'...' form of bash and zsh writes a control character without sending it to the screen.
    escaped = (
        each if each.isprintable() and each not in "\\'" else hex_escape(each) for each in word
    )
    return f"$'{''.join(escaped)}'"
