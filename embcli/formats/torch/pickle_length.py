"""Count a pickle's instructions without carrying them out, to refuse a huge one early.

A regular expression steps over a thousand instructions in one call, many times faster than
`pickletools.genops` yields them.
"""

import pickletools
import re
from collections import defaultdict

_BATCHES = (1024, 32, 1)
# The bytes that give an argument's length, by pickletools' code for that kind of argument.
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}


def has_more_instructions(data: bytes, most: int) -> bool:
    """Whether more than `most` instructions come before the pickle's end, or before any damage."""
    instruction, length_bytes = _short_instruction()
    batches = [(size, re.compile(b"(?s)(?:%s){%d}" % (instruction, size))) for size in _BATCHES]
    count = position = 0
    while count <= most:
        for size, batch in batches:
            while count <= most and (match := batch.match(data, position)):
                count, position = count + size, match.end()
        # What is next is the end, damage, or an argument of 256 bytes or more.
        width = length_bytes.get(data[position : position + 1])
        if width is None:
            break
        length = int.from_bytes(data[position + 1 : position + 1 + width], "little")
        count, position = count + 1, min(position + 1 + width + length, len(data))
    return count > most


def _short_instruction() -> tuple[bytes, dict[bytes, int]]:
    """A pattern for one instruction, and the size of each opcode's length field."""
    opcodes: dict[bytes, bytes] = defaultdict(bytes)  # by the pattern of their argument
    length_bytes = {}
    for opcode in pickletools.opcodes:
        code, size = opcode.code.encode("latin-1"), opcode.arg.n if opcode.arg else 0
        if size >= 0:
            argument = b"." * size
        elif size == pickletools.UP_TO_NEWLINE:
            argument = rb"[^\n]*\n" * (2 if opcode.name in ("GLOBAL", "INST") else 1)
        else:
            length_bytes[code] = width = _LENGTH_BYTES[size]
            lengths = (re.escape(n.to_bytes(width, "little")) + b".{%d}" % n for n in range(256))
            argument = b"(?:%s)" % b"|".join(lengths)
        if opcode.name != "STOP":
            opcodes[argument] += re.escape(code)
    by_cost = sorted(opcodes, key=len)
    return b"|".join(b"[%s]%s" % (opcodes[after], after) for after in by_cost), length_bytes
