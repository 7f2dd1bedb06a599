"""Damaged copies of a file, read as far as any command would read them."""

import contextlib
import random
import warnings

import numpy as np

from embcli import EmbcliError
from embcli.core.options import OpenOptions
from embcli.formats import registry
from embcli.storage.blob import MemoryBlob


def read_everything(data, format_name):
    contents = registry.by_name(format_name).read(MemoryBlob(data, "damaged"), OpenOptions())
    rows = None
    for tensor in contents.tensors.values():
        with contextlib.suppress(EmbcliError):
            matrix = tensor.open()
            if all(matrix.shape):
                rows = rows or matrix.shape[0]
                matrix.rows(np.array([matrix.shape[0] - 1, 0]))
                matrix.to_array()
    vocab = contents.read_vocab(rows)
    vocab.match([token for token in vocab.tokens if token is not None])
    if contents.subwords:
        contents.subwords(["unheard"])


def is_refused(data, format_name):
    """Any exception but EmbcliError fails the test."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            read_everything(data, format_name)
        except EmbcliError:
            return True
    return False


def cuts_accepted(data, format_name):
    """The lengths at which a cut copy is read without an error."""
    assert not is_refused(data, format_name)
    return [size for size in range(len(data)) if not is_refused(data[:size], format_name)]


def mutations_refused(data, format_name, seed=0, most=5000):
    """How many copies are refused, of up to `most` that each have one byte changed."""
    generator, refused = random.Random(seed), 0
    for place in generator.sample(range(len(data)), min(most, len(data))):
        changed = generator.choice([0, 0x7F, 0xFF, data[place] ^ 1, generator.randrange(256)])
        refused += is_refused(data[:place] + bytes([changed]) + data[place + 1 :], format_name)
    return refused
