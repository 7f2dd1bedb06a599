"""What the tests of word-vector files share."""

import struct
import time

from embcli import open_table
from embcli.core.messages import as_flags
from embcli.core.notices import Listener, listening, recording


class _Silent(Listener):
    def hear(self, notice):
        pass


def heard(work):
    """The result of `work()`, and each distinct note and warning that it gave."""
    with listening(_Silent()), recording() as notices:
        return work(), list(dict.fromkeys(as_flags(notice.message) for notice in notices))


def load(path, **options):
    """A file's tokens, its values and its notices."""

    def read():
        table = open_table(path, **options)
        return list(table.vocab.tokens), table.matrix.to_array().tolist()

    (tokens, values), notices = heard(read)
    return tokens, values, notices


def floats(*values):
    return struct.pack(f"<{len(values)}f", *values)


def settled(path):
    """The path, once the file is old enough for the cache to trust its timestamps."""
    time.sleep(0.05)
    return path
