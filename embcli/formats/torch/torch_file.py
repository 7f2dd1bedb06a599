"""torch's .pt, .pth, .bin and .ckpt, in the zip form and the older one.

Read and written by hand. `torch.load` either runs code from the file or refuses ordinary training
checkpoints, takes two seconds to import, and `torch.save` needs the whole table in memory.
"""

import ast
import json
import pickle
import struct
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

from embcli.core import dtypes, limits
from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError, damaged
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.options import OpenOptions
from embcli.core.table import Table
from embcli.formats.archives.zips import Zip
from embcli.formats.losses import blocks_as
from embcli.formats.safetensors import saved
from embcli.formats.text.json_text import parse_json
from embcli.formats.torch import pickles
from embcli.formats.torch.lookups import Arguments, lookups_in, parse_script, with_arguments
from embcli.formats.torch.plain_pickle import word_vectors
from embcli.formats.torch.search import CheckpointSearch
from embcli.formats.torch.tensors import Storage, TensorReader
from embcli.storage.blob import Blob, MemoryBlob
from embcli.storage.dense import dense_matrix
from embcli.storage.outputs import Outputs

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
# Extra files in the zip, for embcli's vocabulary and padding ID. torch ignores them.
_OWN_METADATA = "embcli.json"
_OWN_PREFIX = "embcli."
_STORAGE_NAMES = {
    "float64": "Double",
    "float32": "Float",
    "float16": "Half",
    "bfloat16": "BFloat16",
}
# torch starts each record on such a boundary, so that a mapped tensor is aligned.
_ALIGNMENT = 64


def read(file: Blob, options: OpenOptions) -> Contents:
    return (_read_zip if file.head(2) == b"PK" else _read_legacy)(file, options)


def _read_zip(file: Blob, options: OpenOptions) -> Contents:
    archive = Zip(file, options.no_cache)
    folder = archive.torch_folder()
    if folder is None:
        raise damaged(file.name, "it has no data.pkl")
    if archive.start > 0:
        raise EmbcliError(
            f"{file.name} is several torch files end to end, as the .distcp files of a distributed "
            "checkpoint are, and cannot be read alone",
            "Name the checkpoint's folder, which also holds its .metadata.",
        )

    def record(name: str) -> bytes:
        limits.PICKLE_BYTES.check(archive.sizes.get(f"{folder}/{name}", 0), file.name)
        return archive.read(f"{folder}/{name}") if f"{folder}/{name}" in archive.sizes else b""

    def reference(part: str, stored: Any) -> Storage:
        storage = Storage.parse(stored)
        member = f"{folder}/{part}/{storage.key}"
        if archive.sizes.get(member, -1) < storage.size:
            raise damaged(file.name, f"its record {quoted(member)} is missing or too short")
        return replace(storage, key=member)

    big_endian = record("byteorder") == b"big"
    reader = TensorReader(file.name, lambda each: archive.member(each.key), big_endian, options)
    search = CheckpointSearch(reader)
    # A frozen TorchScript module keeps its weights among its constants.
    for part, prefix in (("data", ""), ("constants", "constants")):
        if pickled := record(f"{part}.pkl"):
            root, _ = pickles.load(MemoryBlob(pickled, file.name), 0, partial(reference, part))
            if words := word_vectors(root, reader, "torch"):
                return words
            search.search(root, prefix)
    _apply_script(search, record, file.name)
    contents = _contents(search, file.name)
    if own := record(_OWN_METADATA):
        return _restore(contents, parse_json(own, file.name), archive, folder, file)
    return contents


def _apply_script(search: CheckpointSearch, record: Callable[[str], bytes], source: str) -> None:
    """Give each table of a TorchScript module the options with which its code looks it up."""

    @cache
    def classes_in(module: str) -> dict[str, ast.ClassDef]:
        code = record(f"code/{module.replace('.', '/')}.py")
        limits.SCRIPT_BYTES.check(len(code), source)
        body = parse_script(code, source).body if b".embedding" in code else []
        return {each.name: each for each in body if isinstance(each, ast.ClassDef)}

    for path, class_name, attributes in search.objects:
        module, _, name = class_name.rpartition(".")
        if module.startswith("__torch__") and (code := classes_in(module).get(name)):
            for weight, arguments in lookups_in(code, attributes).items():
                number = weight.removeprefix("CONSTANTS.c")
                key = f"{path}.{weight}" if number == weight else f"constants.{number}"
                _set_arguments(search, key, arguments)


def _set_arguments(search: CheckpointSearch, name: str, arguments: Arguments) -> None:
    if tensor := search.tensors.get(name := name.removeprefix(".")):
        search.tensors[name] = with_arguments(tensor, arguments, "the saved nn.Embedding")


def _restore(contents: Contents, metadata: Any, archive: Zip, folder: str, file: Blob) -> Contents:
    if not isinstance(metadata, dict) or {type(text) for text in metadata.values()} != {str}:
        raise damaged(file.name, f"{_OWN_METADATA} is not a map of strings")
    if saved.VERSION_KEY not in metadata:
        raise damaged(file.name, f"{_OWN_METADATA} has no version")
    own = {
        member.partition("/")[2]: archive.member(member)
        for member in archive.sizes
        if member.startswith(f"{folder}/{_OWN_PREFIX}")
    }
    arrays = {
        name: StoredTensor.of(dense_matrix(blob, (1, blob.size), "uint8"), blob.size)
        for name, blob in own.items()
    }
    contents = replace(contents, tensors={**contents.tensors, **arrays}, metadata=metadata)
    return saved.restore(contents, own.__getitem__, file.name)


def _read_legacy(file: Blob, options: OpenOptions) -> Contents:
    """Five pickles (magic, version, system, the object, storage keys), then each storage."""
    storages: dict[str, Storage] = {}

    def reference(stored: Any) -> Any:
        if stored[0] == "module":  # a class, saved with its source code
            return stored[1]
        storage = Storage.parse(stored)
        storages.setdefault(storage.key, storage)
        return storage

    magic, offset = pickles.load(file)
    if magic != _LEGACY_MAGIC:
        raise EmbcliError(
            f"{file.name} is not a torch file", f"Leave {option('source_format')} out."
        )
    values = []
    for _ in range(4):
        value, offset = pickles.load(file, offset, reference)
        values.append(value)
    *_, root, keys = values
    if type(keys) is not list or {key if type(key) is str else 0 for key in keys} != {*storages}:
        raise damaged(file.name, "its list of storages does not match its tensors")
    starts = {}
    for key in keys:
        starts[key] = offset + 8
        offset += 8 + storages[key].size
    file.require(0, offset)

    def bytes_of(storage: Storage) -> Blob:
        start, whole = starts[storage.key], storages[storage.key]
        if int.from_bytes(file.read(start - 8, 8), "little") != whole.count:
            raise damaged(file.name, "a storage is not the size that its tensor states")
        return file.part(start, whole.size)

    # This form is little-endian whatever machine wrote it.
    reader = TensorReader(file.name, bytes_of, False, options)
    if words := word_vectors(root, reader, "torch"):
        return words
    search = CheckpointSearch(reader)
    search.search(root)
    return _contents(search, file.name)


def _contents(search: CheckpointSearch, name: str) -> Contents:
    for path, _, attributes in search.objects:
        if "num_embeddings" in attributes and "max_norm" in attributes:  # or one of its subclasses
            _set_arguments(search, f"{path}.weight", attributes)
    if not search.tensors and not search.vocabularies:
        raise EmbcliError(f"{name} is a torch file with no tensors in it", "Name a checkpoint.")
    return search.contents("torch")


def write(table: Table, path: Path, outputs: Outputs) -> None:
    """Write `{"weight": tensor}`, which `nn.Embedding.load_state_dict` takes."""
    file = outputs.create(path)
    dtype = dtypes.computing_dtype(table.dtype)
    blocks = blocks_as(table, dtype)
    arrays, metadata = saved.describe(table)
    records: dict[str, Iterable[Any]] = {
        "data.pkl": [_state_dict_pickle(table.shape, dtype)],
        "byteorder": [b"little"],
        "data/0": blocks,
        "version": [b"3\n"],
        _OWN_METADATA: [json.dumps(metadata).encode()],
        **{name: [array] for name, array in arrays.items()},
    }
    with ZipFile(file, "w") as archive:
        for name, chunks in records.items():
            info = _aligned(f"archive/{name}", archive.start_dir)
            with archive.open(info, "w", force_zip64=True) as member:
                for chunk in chunks:
                    member.write(chunk)


def _aligned(name: str, offset: int) -> ZipInfo:
    """A member whose header, written at `offset`, is padded as torch pads it."""
    info = ZipInfo(name)
    local_header, zip64_sizes, field_header = 30, 20, 4
    padding = -(offset + local_header + len(name) + zip64_sizes + field_header) % _ALIGNMENT
    info.extra = b"FB" + struct.pack("<H", padding) + b"Z" * padding
    return info


def _state_dict_pickle(shape: tuple[int, int], dtype: str) -> bytes:
    """Built opcode by opcode, because `pickle.dumps` would need torch to be imported."""

    def text(value: str) -> bytes:
        return pickle.BINUNICODE + struct.pack("<I", len(value)) + value.encode()

    def number(value: int) -> bytes:
        return pickle.LONG1 + struct.pack("<Bq", 8, value)

    def name(module: str, attribute: str) -> bytes:
        return pickle.GLOBAL + f"{module}\n{attribute}\n".encode()

    def together(*parts: bytes) -> bytes:
        return pickle.MARK + b"".join(parts) + pickle.TUPLE

    rows, width = shape
    class_ = name("torch", f"{_STORAGE_NAMES[dtype]}Storage")
    storage = together(text("storage"), class_, text("0"), text("cpu"), number(rows * width))
    arguments = together(
        storage + pickle.BINPERSID,
        number(0),
        together(number(rows), number(width)),
        together(number(width), number(1)),
        pickle.NEWFALSE,  # requires_grad
        name("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE,  # hooks
    )
    tensor = name("torch._utils", "_rebuild_tensor_v2") + arguments + pickle.REDUCE
    entry = text(saved.WEIGHT) + tensor + pickle.SETITEM
    return pickle.PROTO + b"\x02" + pickle.EMPTY_DICT + entry + pickle.STOP
