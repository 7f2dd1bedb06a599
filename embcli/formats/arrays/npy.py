"""numpy's .npy and .npz.

The header is read here, and the values by position: `numpy.load` either reads or maps a whole
array, and evaluates the header as Python.
"""

import re
from collections.abc import Callable
from functools import partial
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from embcli.core import dtypes, limits
from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError, damaged
from embcli.core.escapes import from_bytes, quoted, to_bytes
from embcli.core.matrix import Matrix
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.core.wording import counted
from embcli.formats.arrays.embedded_vocab import Candidate, fitting_vocab
from embcli.formats.arrays.strided import StridedLayout, packed_strides, tensor_matrix
from embcli.formats.losses import blocks_as
from embcli.storage.blob import Blob
from embcli.storage.outputs import Outputs

WEIGHT = "weight"
_MAGIC = b"\x93NUMPY"
# numpy's own limit. Only a structured array, which cannot be a table, has a longer header.
_MAX_HEADER_BYTES = 10_000
_KINDS = {"f": "float", "i": "int", "u": "uint", "c": "complex"}


class ArrayHeader(NamedTuple):
    descr: str  # such as "<f4"; "|O" for objects, and "|V0" for records
    shape: tuple[int, ...]
    column_major: bool
    data_start: int = 0

    @property
    def kind(self) -> str:
        return self.descr[1]

    @property
    def item_bytes(self) -> int:
        return int(self.descr[2:] or 0) * (4 if self.kind == "U" else 1)

    @property
    def data_bytes(self) -> int:
        return prod(self.shape) * self.item_bytes

    @property
    def is_token_list(self) -> bool:
        return self.kind in "US" and len(self.shape) == 1 and self.item_bytes > 0


def read(file: Blob, options: OpenOptions) -> Contents:
    header = _header(file.head(_MAX_HEADER_BYTES + 12), file.name)
    if header.kind == "O":
        from embcli.formats.torch import plain_pickle

        return plain_pickle.read(file, options, header.data_start)
    _check_size(header, file.size, file.name)
    data = file.part(header.data_start, header.data_bytes)
    if header.is_token_list:
        tokens = partial(array_tokens, header, data)
        return Contents("npy", read_vocab=lambda rows: Vocab(TokenList(tokens()), file.name))
    tensor = array_tensor(header, lambda: data, file.name, options)
    return Contents(
        "npy", {WEIGHT: tensor}, token_tensor=WEIGHT if len(header.shape) == 2 else None
    )


def read_npz(file: Blob, options: OpenOptions) -> Contents:
    from embcli.formats.archives.zips import Zip

    archive = Zip(file, options.no_cache)

    def data_of(member: str, header: ArrayHeader) -> Blob:
        return archive.member(member).part(header.data_start, header.data_bytes)

    def tokens_of(member: str, header: ArrayHeader) -> list[str]:
        return array_tokens(header, data_of(member, header))

    tensors, candidates, pickled = {}, [], []
    for member, size in archive.sizes.items():
        name = member.removesuffix(".npy")
        where = f"{quoted(name)} in {file.name}"
        header = _header(archive.head(member, _MAX_HEADER_BYTES + 12), where)
        if header.kind == "O":
            pickled.append(where)
            candidates += _pickled_tokens(name, archive.member(member), header)
            continue
        _check_size(header, size, where)
        if header.is_token_list:
            candidates.append(Candidate(name, header.shape[0], partial(tokens_of, member, header)))
        elif header.kind not in "US":
            tensors[name] = array_tensor(header, partial(data_of, member, header), where, options)
    if pickled and not tensors:
        raise _pickle_error(pickled[0])
    sizes = {each.shape[0] for each in tensors.values() if len(each.shape) == 2}
    return Contents("npz", tensors, lambda rows: fitting_vocab(candidates, rows, file.name, sizes))


def _pickled_tokens(name: str, member: Blob, header: ArrayHeader) -> list[Candidate]:
    from embcli.formats.torch.plain_pickle import load_object
    from embcli.formats.torch.search import as_vocabulary

    value = load_object(member, header.data_start) if len(header.shape) < 2 else None
    found = as_vocabulary(name, value, member.name) if isinstance(value, list | dict) else None
    return [found] if found else []


def array_tensor(
    header: ArrayHeader, data: Callable[[], Blob], where: str, options: OpenOptions
) -> StoredTensor:
    """The array as a tensor. `data` opens its bytes, without the header."""
    is_raw_two_bytes = header.descr[1:] == "V2"
    if header.kind in _KINDS and header.descr[1:] != "f1":
        dtype = f"{_KINDS[header.kind]}{8 * header.item_bytes}"
    elif is_raw_two_bytes and options.dtype == "bfloat16":
        dtype = "bfloat16"
    else:
        others = {"b": "bool", "U": "text", "S": "text", "V": "record or untyped"}
        dtype = others.get(header.kind, header.descr)

    def open_matrix() -> Matrix:
        if is_raw_two_bytes and dtype != "bfloat16":
            raise EmbcliError(
                f"{where} holds untyped two-byte items ({header.descr}), "
                "which is how numpy saves bfloat16",
                f"If that is what they are, pass {option('dtype', 'bfloat16')}.",
            )
        dtypes.storage_type(dtype, where)
        strides = packed_strides(header.shape, header.column_major)
        layout = StridedLayout(dtype, header.shape, strides, header.descr[0] == ">")
        return tensor_matrix(data(), layout, options.no_cache)

    return StoredTensor(header.shape, dtype, header.data_bytes, open_matrix)


def array_tokens(header: ArrayHeader, data: Blob) -> list[str]:
    """The strings of an array. Call this only if `header.is_token_list` is true."""
    limits.TOKEN_BYTES.check(header.item_bytes // 4, data.name)
    tokens: list[str] = []
    for chunk in data.chunks(step=header.item_bytes * max(1, (1 << 20) // header.item_bytes)):
        strings = np.frombuffer(chunk, header.descr)
        if header.kind == "S":
            tokens += map(from_bytes, strings.tolist())
            continue
        try:
            to_bytes(
                chunk.decode(
                    "utf-32-be" if header.descr[0] == ">" else "utf-32-le", "surrogatepass"
                )
            )
        except UnicodeError:
            raise damaged(data.name, "its strings are not Unicode") from None
        tokens += strings.tolist()
    return tokens


def _header(head: bytes, where: str) -> ArrayHeader:
    if not head.startswith(_MAGIC):
        raise EmbcliError(f"{where} is not a .npy array", "Check that it is the file you meant.")
    if head[6:7] not in b"\x01\x02\x03":
        raise EmbcliError(
            f"{where} has .npy version {head[6]}, and this embcli reads versions 1 to 3",
            "Upgrade embcli, or save the array with an older numpy.",
        )
    start = 10 if head[6:7] == b"\x01" else 12
    stop = start + int.from_bytes(head[8:start], "little")
    if stop > len(head):
        too_long = stop - start > _MAX_HEADER_BYTES
        raise damaged(where, "its header is too long" if too_long else "it ends inside its header")
    text = head[start:stop].replace(b'"', b"'").decode("latin-1")
    descr = re.search(r"'descr': *(?:'([<>|=][A-Za-z][0-9]{0,9})(?:\[\w+\])?'|\[)", text)
    order = re.search(r"'fortran_order': *(True|False)", text)
    shape = re.search(r"'shape': *\(((?:[0-9]{1,18}L?(?:, *|(?=\)))){0,64})\)", text)
    if not (descr and order and shape):
        raise damaged(where, "its header does not give a type, an order and a shape")
    sizes = tuple(map(int, re.findall("[0-9]+", shape[1])))
    return ArrayHeader(descr[1] or "|V0", sizes, order[1] == "True", stop)


def _check_size(header: ArrayHeader, size: int, where: str) -> None:
    needed = header.data_start + header.data_bytes
    if needed > size:
        raise EmbcliError(
            f"{where} is cut short: {list(header.shape)} values need {needed:,} bytes, "
            f"and it has {size:,}",
            "The download or copy is probably incomplete. Get the file again.",
        )
    if needed < size and header.item_bytes:
        warn(f"{counted(size - needed, 'byte')} after the first array went unread", where)


def _pickle_error(where: str) -> EmbcliError:
    return EmbcliError(
        f"{where} holds Python objects as a pickle, which embcli never rebuilds, "
        "because a pickle can run code",
        "If you trust it, load it in Python and save the numbers alone with numpy.save.",
    )


def write(table: Table, path: Path, outputs: Outputs) -> None:
    """Write the values, and the tokens in a file beside them."""
    from embcli.formats.vocab.token_list import write_vocab

    file = outputs.create(path)
    write_vocab(table.vocab, path.with_suffix(""), outputs)
    dtype = "float16" if table.dtype == "float16" else dtypes.value_type(table.dtype).name
    blocks = blocks_as(table, dtype)
    header = {"descr": dtypes.STORAGE[dtype].str, "fortran_order": False, "shape": table.shape}
    np.lib.format.write_array_header_1_0(file, header)
    for block in blocks:
        file.write(block.data)
