"""Read a text file as a command would, and keep what was said about it."""

from types import SimpleNamespace

import pytest

from embcli.core.errors import EmbcliError
from embcli.core.messages import as_flags
from embcli.core.notices import Listener, listening, recording
from embcli.core.options import OpenOptions
from embcli.sources.files import read_blob
from embcli.storage.blob import MemoryBlob
from tests.support import printed


class _Silent(Listener):
    def hear(self, notice):
        pass


def read(content, rows=None, name="file.txt", **options):
    """`rows` makes it the vocabulary of a table with that many."""
    file = MemoryBlob(content.encode() if isinstance(content, str) else content, name)
    with listening(_Silent()), recording() as notices:
        contents = read_blob(file, OpenOptions(**options), as_vocabulary=rows is not None)
        values = contents.tensors["weight"].to_array() if contents.tensors else None
        vocab = contents.read_vocab(rows if values is None else len(values))
    said = "\n".join(f"{notice.level}: {as_flags(str(notice))}" for notice in notices)
    tokens = list(vocab.tokens)
    return SimpleNamespace(
        format=contents.format, tokens=tokens, vocab=vocab, values=values, said=said
    )


def refusal(content, rows=None, **options):
    with pytest.raises(EmbcliError) as caught:
        read(content, rows, **options)
    return printed(caught.value)
