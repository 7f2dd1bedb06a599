"""Read a pickle as plain data. Nothing that it names is imported or called.

`pickle.Unpickler` is unsafe even with `find_class` replaced: a few bytes can make it allocate
gigabytes for its memo, or hash nested tuples until the stack overflows. Here the standard library
only splits the stream into instructions, and every call becomes a record of what was asked for.
"""

import pickletools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO, Any, cast

from embcli.core import limits
from embcli.core.errors import damaged
from embcli.core.escapes import from_bytes, to_bytes
from embcli.storage.blob import Blob

_KEY_TYPES = (str, bytes, float, bool, type(None))
# After this many instructions, count the rest first, to refuse a huge pickle before building it.
_COUNT_AHEAD_AT = 200_000


@dataclass(frozen=True, slots=True)
class Global:
    """A class or a function, such as `argparse.Namespace`."""

    name: str


@dataclass(eq=False, repr=False, slots=True)
class Instance:
    """The object that calling `name` would have made, and what was then put into it."""

    name: str
    args: tuple[Any, ...]
    state: Any = None
    items: dict[Any, Any] = field(default_factory=dict)
    elements: list[Any] = field(default_factory=list)


def load(
    file: Blob, offset: int = 0, persistent: Callable[[Any], Any] = lambda key: None
) -> tuple[Any, int]:
    """The pickle at `offset`, and where it ends. `persistent` stands in for an outside object.

    Sets become lists, and a tuple or a huge number as a dictionary key becomes an anonymous object.
    """
    source, machine = _Source(file, offset), _Machine(persistent)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about escapes in damaged protocol 0 strings
            for count, (opcode, argument, _) in enumerate(
                pickletools.genops(cast(IO[bytes], source))
            ):
                if count > limits.PICKLE_STEPS.most or (
                    count == _COUNT_AHEAD_AT and source.is_too_long(count)
                ):
                    raise limits.PICKLE_STEPS.error(file.name)
                _INSTRUCTIONS[opcode.name](machine, argument)
        return machine.stack.pop(), source.position
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError):
        raise damaged(file.name, f"its pickle makes no sense at byte {source.position:,}") from None


class _Source:
    """Checks each length that the pickle states before it is read."""

    def __init__(self, file: Blob, offset: int) -> None:
        self._file, self._stream, self.position = file, file.stream(), offset
        self._stream.seek(offset)
        self._end = min(file.size, offset + limits.PICKLE_BYTES.most)

    def is_too_long(self, instructions_read: int) -> bool:
        from embcli.formats.torch.pickle_length import has_more_instructions

        allowed, left = limits.PICKLE_STEPS.most - instructions_read, self._end - self.position
        # An instruction takes at least one byte.
        if left <= allowed:
            return False
        return has_more_instructions(self._file.read(self.position, left), allowed)

    def read(self, count: int) -> bytes:
        if self.position + count > self._end:
            self._file.require(self.position, count)
            raise limits.PICKLE_BYTES.error(self._file.name)
        self.position += count
        return self._stream.read(count)

    def readline(self) -> bytes:
        line = self._stream.readline(self._end - self.position)
        self.position += len(line)
        return line if line.endswith(b"\n") else line + self.read(1)


class _Machine:
    def __init__(self, persistent: Callable[[Any], Any]) -> None:
        self.persistent = persistent
        self.stack: list[Any] = []
        self.memo: dict[int, Any] = {}
        self._outer: list[list[Any]] = []

    def push(self, value: Any) -> None:
        self.stack.append(value)

    def mark(self) -> None:
        self._outer.append(self.stack)
        self.stack = []

    def marked(self) -> list[Any]:
        values, self.stack = self.stack, self._outer.pop()
        return values

    def take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def remember(self, index: int) -> None:
        if index >> 32:
            raise ValueError(index)
        self.memo[index] = self.stack[-1]

    def extend(self, values: list[Any]) -> None:
        target = self.stack[-1]
        (target.elements if isinstance(target, Instance) else target).extend(values)

    def update(self, flat: list[Any]) -> None:
        target = self.stack[-1]
        (target.items if isinstance(target, Instance) else target).update(_dictionary(flat))

    def build(self, state: Any) -> None:
        if isinstance(self.stack[-1], Instance):
            self.stack[-1].state = state

    def call(self, function: Any, args: Any, keywords: Any = None) -> None:
        if type(args) is not tuple:
            raise TypeError
        self.push(Instance(function.name if isinstance(function, Global) else "", args))

    def call_first(self, values: list[Any]) -> None:
        self.call(values[0], tuple(values[1:]))


def _dictionary(flat: list[Any]) -> dict[Any, Any]:
    return dict(zip(map(as_key, flat[::2]), flat[1::2], strict=True))


def as_key(key: Any) -> Any:
    """The key, or a stand-in for one whose hash could be very slow or be made to collide."""
    if type(key) is Instance:
        return key  # hashed by identity
    plain = type(key) in _KEY_TYPES or (type(key) is int and key.bit_length() <= 64)
    return key if plain else object()


def _text(text: str) -> str:
    """Of lone surrogates, only those that stand for raw bytes can be printed or saved."""
    try:
        to_bytes(text)
    except UnicodeEncodeError:
        return from_bytes(text.encode("utf-8", "surrogatepass"))
    return text


def _global(module: str, name: str) -> Global:
    return Global(".".join((module[:200], name[:200])))


_GROUPS: dict[str, Callable[[_Machine, Any], object]] = {
    "PROTO FRAME STOP READONLY_BUFFER": lambda machine, _: None,
    "INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT": _Machine.push,
    "BINBYTES SHORT_BINBYTES BINBYTES8": _Machine.push,
    "BYTEARRAY8": lambda machine, data: machine.push(bytes(data)),
    "UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8": lambda machine, text: machine.push(
        text if text.isascii() else _text(text)
    ),
    # Python 2's strings are bytes, which pickletools hands over as Latin-1.
    "STRING BINSTRING SHORT_BINSTRING": lambda machine, text: machine.push(
        from_bytes(text.encode("latin-1"))
    ),
    "NONE": lambda machine, _: machine.push(None),
    "NEWTRUE": lambda machine, _: machine.push(True),
    "NEWFALSE": lambda machine, _: machine.push(False),
    "EMPTY_TUPLE": lambda machine, _: machine.push(()),
    "EMPTY_LIST EMPTY_SET": lambda machine, _: machine.push([]),
    "EMPTY_DICT": lambda machine, _: machine.push({}),
    "MARK": lambda machine, _: machine.mark(),
    "POP": lambda machine, _: machine.stack.pop() if machine.stack else machine.marked(),
    "POP_MARK": lambda machine, _: machine.marked(),
    "DUP": lambda machine, _: machine.push(machine.stack[-1]),
    "TUPLE": lambda machine, _: machine.push(tuple(machine.marked())),
    "TUPLE1": lambda machine, _: machine.push(tuple(machine.take(1))),
    "TUPLE2": lambda machine, _: machine.push(tuple(machine.take(2))),
    "TUPLE3": lambda machine, _: machine.push(tuple(machine.take(3))),
    "LIST FROZENSET": lambda machine, _: machine.push(machine.marked()),
    "DICT": lambda machine, _: machine.push(_dictionary(machine.marked())),
    "APPEND": lambda machine, _: machine.extend(machine.take(1)),
    "APPENDS ADDITEMS": lambda machine, _: machine.extend(machine.marked()),
    "SETITEM": lambda machine, _: machine.update(machine.take(2)),
    "SETITEMS": lambda machine, _: machine.update(machine.marked()),
    "PUT BINPUT LONG_BINPUT": _Machine.remember,
    "MEMOIZE": lambda machine, _: machine.remember(len(machine.memo)),
    "GET BINGET LONG_BINGET": lambda machine, index: machine.push(machine.memo[index]),
    "GLOBAL": lambda machine, text: machine.push(_global(*text.split(" ", 1))),
    "STACK_GLOBAL": lambda machine, _: machine.push(_global(*machine.take(2))),
    "EXT1 EXT2 EXT4": lambda machine, _: machine.push(Global("")),
    "REDUCE NEWOBJ": lambda machine, _: machine.call(*machine.take(2)),
    "NEWOBJ_EX": lambda machine, _: machine.call(*machine.take(3)),
    "INST": lambda machine, text: machine.call_first(
        [_global(*text.split(" ", 1)), *machine.marked()]
    ),
    "OBJ": lambda machine, _: machine.call_first(machine.marked()),
    "BUILD": lambda machine, _: machine.build(machine.stack.pop()),
    "PERSID": lambda machine, text: machine.push(machine.persistent(text)),
    "BINPERSID": lambda machine, _: machine.push(machine.persistent(machine.stack.pop())),
}
_INSTRUCTIONS = {name: run for names, run in _GROUPS.items() for name in names.split()}
