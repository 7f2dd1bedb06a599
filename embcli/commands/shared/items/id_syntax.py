"""IDs as people write them: `0 1 2`, `0,1,2`, `[[0, 1], [2, 3]]` or `tensor([[0, 1]])`."""

import re
from collections.abc import Sequence

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option

_ID = r"(?:0|-?[1-9][0-9]{0,99})(?![0-9])"
# Matches anything that a flat list of IDs cannot hold. A pattern for the list itself would take
# memory for every ID in it.
_NOT_FLAT = re.compile(r"[^-0-9, \t]|\b0[0-9]|-(?![1-9])|[0-9]-|[0-9]{101}|(?:^|,)[ \t]*,")
_CALL = r"\s*(?:\w+ = )?(?:\w+\.)?(?:[Tt]ensor|LongTensor|IntTensor|array)\("
_WRAPPED = rf"(?s){_CALL}(.*?)(?:,\s*[a-z_]+=[^\[\]]*)?\)\s*"
_LIST_START = rf"{_CALL}|\s*\[[\s\[]*{_ID}[\s\]]*[,\s]"
_MOST_AXES = 32
_PIECE = r"[][()]|[^][()\s,]+"


_FULL_WIDTH = str.maketrans("０１２３４５６７８９，、［］「」（）\u3000", "0123456789,,[][]() ")


def in_ascii(text: str) -> str:
    """IDs as a Japanese or Chinese keyboard types them, `０、１`, become `0,1`."""
    return text if text.isascii() else text.translate(_FULL_WIDTH)


def is_id(text: str) -> bool:
    return re.fullmatch(_ID, text) is not None


def parse_ids(text: str) -> list[list[int]] | None:
    """The sequences in the text, or None if it is not written as IDs."""
    if not _NOT_FLAT.search(text):
        return [list(map(int, text.replace(",", " ").split()))]
    call = re.fullmatch(_WRAPPED, text)
    if call and is_id(call[1]):
        return [[int(call[1])]]
    is_tensor = call is not None and tensor_shape(text) is not None
    sequences = _parse_lists(call[1] if call else text, _MOST_AXES if is_tensor else 2)
    if sequences is None and re.match(_LIST_START, text):
        cut = (
            "Python left part of it out (...): paste the result of .tolist()."
            if "..." in text
            else None
        )
        raise EmbcliError(
            f"{quoted(text)} is not a list of IDs, or a list of such lists",
            cut
            or f"Write it as '[[0, 1], [2, 3]]'. If it is a token, pass {option('tokens', True)}.",
        )
    return sequences


def tensor_shape(text: str) -> tuple[int, ...] | None:
    """The shape of a pasted tensor or array. None for a plain list, or one that is ragged."""
    call = re.fullmatch(_WRAPPED, text) if "(" in text else None
    if call is None:
        return None
    open_counts, lengths = [0], dict[int, set[int]]()
    for piece in re.findall(_PIECE, call[1]):
        if piece in ("]", ")") and len(open_counts) > 1:
            lengths.setdefault(len(open_counts), set()).add(open_counts.pop())
        else:
            open_counts[-1] += 1
            open_counts += [0] * (piece in ("[", "("))
    axes = [lengths[depth] for depth in sorted(lengths)]
    return tuple(map(min, axes)) if all(len(axis) == 1 for axis in axes) else None


def one_hot_ids(sequences: Sequence[Sequence[int]], rows: int) -> list[int]:
    """The IDs that these stand for, if each is a one-hot vector for a table of so many rows."""
    if rows < 3 or any(
        len(each) != rows or sorted(each) != [0] * (rows - 1) + [1] for each in sequences
    ):
        return []
    return [each.index(1) for each in sequences]


def parse_plain_lines(lines: list[str]) -> list[list[int]] | None:
    """A fast path for lines that hold only digits and spaces, as most piped IDs do."""
    text = "\n".join(lines)
    if re.fullmatch(r"(?:[1-9][0-9]{0,17}\n|0\n)*", text + "\n"):  # One ID a line is commonest.
        return [[token_id] for token_id in map(int, lines)]
    if re.search(r"[^0-9 \t\n]|\b0[0-9]|[0-9]{19}", text):
        return None
    return [list(map(int, line.split())) for line in lines]


def starts_a_longer_list(line: str, known_to_be_ids: bool) -> bool:
    """Whether a line leaves a pasted list open, so that the next line continues it."""
    looks_like_ids = known_to_be_ids or re.match(_LIST_START, line) is not None
    return looks_like_ids and open_brackets(line) > 0


def open_brackets(text: str) -> int:
    return text.count("[") + text.count("(") - text.count("]") - text.count(")")


def _parse_lists(text: str, most_axes: int) -> list[list[int]] | None:
    """Each innermost list is a sequence. Commas are optional, as numpy prints none."""
    sequences: list[list[int]] = []
    depth, id_depths, previous = 0, set(), ""
    for piece in re.findall(_PIECE, text):
        if piece in ("[", "("):
            depth += 1
        elif piece in ("]", ")"):
            if previous in ("[", "("):
                sequences.append([])
                id_depths.add(depth)
            depth -= 1
        elif depth and is_id(piece):
            if previous in ("[", "("):
                sequences.append([])
            sequences[-1].append(int(piece))
            id_depths.add(depth)
        else:
            return None
        if not 0 <= depth <= most_axes:
            return None
        previous = piece
    return sequences if depth == 0 and len(id_depths) == 1 else None
