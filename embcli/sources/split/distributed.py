"""torch's distributed checkpoints, which FSDP, TorchRec, torchtitan and recent Megatron write.

The folder holds `__RANK_N.distcp` files, each a run of chunks, and an index: `.metadata`, or one
`__RANK.metadata` for each process.
"""

import re
from functools import partial

from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.options import OpenOptions
from embcli.formats import registry
from embcli.formats.detect import is_safetensors
from embcli.formats.torch.distributed_index import IndexedTensor, Place, read_index
from embcli.sources.folders import Folder
from embcli.sources.models.model import with_model_files
from embcli.sources.split.chunks import GET_ALL, Chunk, PartFiles, joined

FORMAT = "torch-distributed"
_INDEX = ".metadata"


def read(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> Contents | None:
    if _is_another_programs(folder):
        return None
    files, tensors = PartFiles(folder), {}
    for name, (shape, dtype, indexed) in _merged_indexes(folder).items():
        chunks = [
            Chunk(offsets, sizes, place.file, partial(_read_chunk, files, name, place, options))
            for offsets, sizes, place in indexed
        ]
        tensors[name] = joined(files, name, shape, dtype, chunks)
    if not tensors:
        raise EmbcliError(f"{folder.name} is a checkpoint with no tensors in it", "Name another.")
    return with_model_files(Contents(FORMAT, tensors), folder, options)


def _is_another_programs(folder: Folder) -> bool:
    """Other programs also write a file called .metadata."""
    if any(name.endswith(".distcp") for name in folder.names) or not folder.has(_INDEX):
        return False
    return b"torch.distributed" not in folder.open(_INDEX).head(200)


def _merged_indexes(folder: Folder) -> dict[str, IndexedTensor]:
    merged: dict[str, IndexedTensor] = {}
    for index in _index_names(folder):
        for name, tensor in read_index(folder.open_whole(index)).items():
            known = merged.setdefault(name, tensor._replace(chunks=[]))
            if (known.shape, known.dtype) != (tensor.shape, tensor.dtype):
                raise EmbcliError(
                    f"{folder.path_of(index)} disagrees with another index on {quoted(name, 200)}",
                    f"The files may be from different saves. {GET_ALL}",
                )
            known.chunks.extend(tensor.chunks)
    return merged


def _index_names(folder: Folder) -> list[str]:
    if folder.has(_INDEX):
        return [_INDEX]
    matches = (re.fullmatch(r"__(\d{1,6})(?:\.metadata|_\d+\.distcp)", n) for n in folder.names)
    count = max((int(match[1]) + 1 for match in matches if match), default=0)
    while folder.has(f"__{count}{_INDEX}"):  # where the server gives no listing
        count += 1
    names = [f"__{rank}{_INDEX}" for rank in range(count)]
    if not any(map(folder.has, names)):
        raise EmbcliError(
            f"{folder.path_of(_INDEX)} is missing, and a distributed checkpoint's .distcp files "
            "cannot be read without it",
            "Copy it too: it is a hidden file, which `cp *` leaves out. A run writes it last, so "
            "an unfinished save has none.",
        )
    PartFiles(folder).require(names, "the checkpoint's index")
    return names


def _read_chunk(files: PartFiles, name: str, place: Place, options: OpenOptions) -> StoredTensor:
    file = files.open(place.file)
    if place.is_transformed:
        raise EmbcliError(
            f"{file.name} was compressed or encrypted by an extension of torch, which embcli "
            "cannot undo",
            "Join it into one file: python -m torch.distributed.checkpoint.format_utils "
            "dcp_to_torch FOLDER OUT.pt",
        )
    if is_safetensors(file.head(16)):  # serialization_format=SAFETENSORS
        tensor = registry.by_name("safetensors").read(file, options).tensors.get(name)
    else:
        saved = registry.by_name("torch").read(file.window(place.start, place.length), options)
        tensor = next(iter(saved.tensors.values())) if len(saved.tensors) == 1 else None
    if tensor is None:
        raise EmbcliError(
            f"{file.name} does not hold its chunk of {quoted(name, 200)}",
            f"The files may be from different saves. {GET_ALL}",
        )
    return tensor
