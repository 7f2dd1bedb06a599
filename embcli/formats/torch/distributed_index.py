"""The `.metadata` pickle of a torch distributed checkpoint: where each chunk of a tensor lies.

Read as plain data, because `torch.distributed.checkpoint` loads it with `pickle.load`.
"""

from typing import Any, NamedTuple

from embcli.core import limits
from embcli.core.errors import damaged
from embcli.formats.detect import refuse_impostor
from embcli.formats.torch import pickles
from embcli.formats.torch.tensors import checked_sizes
from embcli.storage.blob import Blob


class Place(NamedTuple):
    """The bytes of a file that hold one chunk, as `torch.save` writes a tensor."""

    file: str
    start: int
    length: int
    is_transformed: bool  # compressed or encrypted by an extension


class IndexedChunk(NamedTuple):
    offsets: tuple[int, ...]
    sizes: tuple[int, ...]
    place: Place


class IndexedTensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    chunks: list[IndexedChunk]  # those whose place this index gives


def read_index(file: Blob) -> dict[str, IndexedTensor]:
    if file.head(1) != b"\x80":
        refuse_impostor(file.name, file.head(1024))
    root, _ = pickles.load(file)
    try:
        entries = root.state["state_dict_metadata"]
        limits.TENSORS.check(len(entries), file.name)
        places = {
            (key.state["fqn"], checked_sizes(key.state["offset"])): _place(value.state)
            for key, value in root.state["storage_data"].items()
            if key.state.get("offset") is not None and type(key.state["fqn"]) is str
        }
        # A pickle can list one long list of chunks under many names, at no cost to its size.
        described = {
            name: entry.state
            for name, entry in entries.items()
            if type(name) is str and entry.name.endswith(".TensorStorageMetadata")
        }
        if sum(len(state["chunks"]) for state in described.values()) > file.size:
            raise ValueError
        return {name: _tensor(name, state, places) for name, state in described.items()}
    except (AttributeError, LookupError, TypeError, ValueError):
        raise damaged(file.name, "it is not the index of a torch distributed checkpoint") from None


def _place(state: dict[str, Any]) -> Place:
    start, length = checked_sizes((state["offset"], state["length"]))
    if type(state["relative_path"]) is not str:
        raise TypeError
    return Place(state["relative_path"], start, length, bool(state.get("transform_descriptors")))


def _tensor(
    name: str, state: dict[str, Any], places: dict[tuple[str, tuple[int, ...]], Place]
) -> IndexedTensor:
    properties = state["properties"].state
    dtype = properties["dtype"] if isinstance(properties, dict) else properties[0]
    dtype = dtype.name.removeprefix("torch.")
    if not dtype.isidentifier():
        raise ValueError
    chunks = []
    for chunk in state["chunks"]:
        offsets, sizes = checked_sizes(chunk.state["offsets"]), checked_sizes(chunk.state["sizes"])
        if place := places.get((name, offsets)):
            chunks.append(IndexedChunk(offsets, sizes, place))
    return IndexedTensor(checked_sizes(state["size"]), dtype, chunks)
