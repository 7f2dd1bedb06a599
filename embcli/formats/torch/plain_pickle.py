"""What people save with `pickle.dump`: a dictionary from word to vector, a vocabulary, an array.

Nothing in the file is run, so an object of any other class cannot be rebuilt, and is refused.
"""

import re
from typing import Any, NoReturn

import numpy as np

from embcli.core import dtypes
from embcli.core.contents import Contents, StoredTensor
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, quoted
from embcli.core.options import OpenOptions
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.formats.arrays.npy import WEIGHT
from embcli.formats.torch import pickles
from embcli.formats.torch.search import CheckpointSearch, entries_of, numbered_tokens
from embcli.formats.torch.tensors import TensorReader, numpy_array, scalar
from embcli.formats.vocab.token_ids import place_tokens
from embcli.storage.blob import Blob, MemoryBlob
from embcli.storage.dense import dense_matrix

FORMAT = "pickle"
_PLAIN_MODULES = ("numpy.", "collections.", "builtins.", "__builtin__.", "_codecs.")
# Keys of a state dict, which is no table even if all its tensors are vectors of one length.
_PARAMETER = re.compile(r"(?:.*[._])?(?:weight|bias|mean|var|std|scale)")


def read(file: Blob, options: OpenOptions, offset: int = 0) -> Contents:
    def refuse(*_: object) -> NoReturn:
        raise _not_plain(file)

    root = load_object(file, offset)
    reader = TensorReader(file.name, refuse, False, options)
    if words := word_vectors(root, reader, FORMAT):
        return words
    if pairs := numbered_tokens(entries_of(root) or {}):
        tokens, ids = map(list, zip(*pairs, strict=True))
        vocab = Vocab(TokenList(place_tokens(tokens, ids, file.name)), file.name)
        return Contents(FORMAT, read_vocab=lambda rows: vocab)
    if b"gensim" in file.head(1024):  # Its large arrays are in other files.
        refuse()
    search = CheckpointSearch(reader)
    search.search(root)
    has_table = any(len(tensor.shape) > 1 for tensor in search.tensors.values())
    # An object of another class may give its arrays any meaning, or hold vectors in another form.
    is_plain = all(name.startswith(_PLAIN_MODULES) for name in search.classes)
    is_vocabulary = search.vocabularies and not search.tensors and not search.has_numbers
    if not (is_vocabulary or (has_table and is_plain)):
        refuse()
    return search.contents(FORMAT)


def load_object(file: Blob, offset: int) -> Any:
    """The pickled value. `numpy.save` wraps a dictionary or a list in an array of objects."""
    root, _ = pickles.load(file.for_scanning(), offset)
    if isinstance(root, pickles.Instance) and root.name.startswith("numpy."):
        match root.state:
            case (_, (), _, _, [only]):
                return only
            case (_, (_,), _, _, list(elements)):
                return elements
    return root


def word_vectors(root: Any, reader: TensorReader, format_name: str) -> Contents | None:
    """The table of a dictionary whose every value is a vector. None for anything else."""
    entries = entries_of(root) or {}
    words = [_word(key) for key in entries]
    if not entries or None in words or all(map(_PARAMETER.fullmatch, map(str, words))):
        return None
    vectors, types = [], set()
    for word, value in zip(words, entries.values(), strict=True):
        if (found := _vector(str(word), value, reader)) is None:
            return None
        vectors.append(found[0])
        types.add(found[1])
    for word, vector in zip(words, vectors, strict=True):
        if len(vector) != len(vectors[0]):
            if format_name != FORMAT:
                return None
            raise EmbcliError(
                f"in {reader.source}, {quoted(str(word))} has {len(vector):,} values and "
                f"{quoted(str(words[0]))} has {len(vectors[0]):,}",
                "Give every word a vector of the same length.",
            )
    values = np.stack(vectors)
    dtype = dtypes.computing_dtype(types.pop()) if len(types) == 1 else values.dtype.name
    stored = MemoryBlob(dtypes.encode(values, dtype).tobytes(), reader.source)
    tensor = StoredTensor.of(dense_matrix(stored, values.shape, dtype), stored.size)
    vocab = Vocab(TokenList(words), reader.source)
    return Contents(format_name, {WEIGHT: tensor}, lambda rows: vocab, WEIGHT)


def _word(key: Any) -> str | None:
    key = scalar(key)
    if isinstance(key, bytes):
        return from_bytes(key)
    return str(key) if type(key) in (str, int) else None


def _vector(word: str, value: Any, reader: TensorReader) -> tuple[Values, str] | None:
    """Its values, and the type in which they are stored."""
    if isinstance(value, list | tuple):
        numbers = [each if type(each) is float else scalar(each) for each in value]
        is_vector = numbers and all(
            type(each) is float or (type(each) is int and abs(each) <= 2**53) for each in numbers
        )
        return (np.array(numbers, np.float64), "float64") if is_vector else None
    if not isinstance(value, pickles.Instance):
        return None
    # The usual case, which would be many times slower as a tensor of its own.
    if (array := numpy_array(value)) and array[0].descr == "<f4" and len(array[0].shape) == 1:
        data = array[1]()
        is_whole = len(data) == array[0].data_bytes > 0
        return (np.frombuffer(data, "<f4"), "float32") if is_whole else None
    tensor = reader.tensor(word, value)
    if not tensor or not tensor.shape or tensor.shape[:-1] not in ((), (1,)) or 0 in tensor.shape:
        return None
    return tensor.open().read(0, 1)[0], tensor.dtype


def _not_plain(file: Blob) -> EmbcliError:
    is_gensim = b"gensim" in file.head(1024)
    export = "save_word2vec_format() in gensim" if is_gensim else "numpy.save or torch.save"
    return EmbcliError(
        f"{file.name} is a Python pickle, and holds no plain table or vocabulary. embcli never "
        "rebuilds other objects, because a pickle can run code",
        f"If you trust it, load it in Python and export it with {export}.",
    )
