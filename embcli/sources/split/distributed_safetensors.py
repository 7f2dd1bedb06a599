"""A distributed checkpoint that torch wrote with `HuggingFaceStorageWriter`, not yet consolidated.

Each process writes `shard-RANK-model-N-of-M.safetensors`, whose metadata gives the offsets of its
chunks. Nothing states a tensor's whole size or the number of processes.
"""

import re
from functools import partial

from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.notices import note_guess
from embcli.core.options import OpenOptions
from embcli.core.wording import counted
from embcli.formats import registry
from embcli.formats.text.json_text import parse_json
from embcli.formats.torch.tensors import checked_sizes
from embcli.sources.folders import Folder
from embcli.sources.models import model_config
from embcli.sources.models.model import with_model_files
from embcli.sources.models.roles import TensorRoles
from embcli.sources.split.chunks import GET_ALL, Chunk, PartFiles, joined
from embcli.sources.split.distributed import FORMAT

_OFFSETS_KEY = "DCP_SHARDING_INFO"
_NAME = r"shard-(\d{5})(-model-\d{5}-of-\d{5}\.safetensors)"


def read(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> Contents | None:
    matches = [match for name in folder.names if (match := re.fullmatch(_NAME, name))]
    if not matches:
        raise EmbcliError(
            f"{folder.name} gives no list of its files, which is needed to find every shard",
            "Copy the folder to this machine, and name the copy.",
        )
    files, ranks = PartFiles(folder), {int(match[1]) for match in matches}
    chunks: dict[str, list[Chunk]] = {}
    dtypes: dict[str, str] = {}
    for match in matches:
        shard = _read_shard(files, match[0], options)
        if _OFFSETS_KEY not in shard.metadata:
            return None
        for name, offsets in _offsets(shard, folder.path_of(match[0])).items():
            read_chunk = partial(_read_chunk, files, match[0], name, options)
            chunk = Chunk(offsets, shard.tensors[name].shape, match[0], read_chunk)
            chunks.setdefault(name, []).append(chunk)
            dtypes.setdefault(name, shard.tensors[name].dtype)
    absent = sorted({*range(1, max(ranks))} - ranks)
    files.require([f"shard-{rank:05}{matches[0][2]}" for rank in absent], "the checkpoint")
    tensors = {
        name: joined(files, name, _extent(parts), dtypes[name], parts)
        for name, parts in chunks.items()
    }
    contents = with_model_files(Contents(FORMAT, tensors), folder, options)
    _check_last_shard(contents, folder, max(ranks))
    return contents


def is_part(shard: Contents, path: str) -> bool:
    """The first shard's offsets are all 0, as are a whole model's, so only its name shows it."""
    if _OFFSETS_KEY not in shard.metadata:
        return False
    return bool(re.search(_NAME, path)) or any(map(any, _offsets(shard, path).values()))


def _read_shard(files: PartFiles, name: str, options: OpenOptions) -> Contents:
    return registry.by_name("safetensors").read(files.open(name), options)


def _read_chunk(files: PartFiles, file: str, name: str, options: OpenOptions) -> StoredTensor:
    return _read_shard(files, file, options).tensors[name]


def _offsets(shard: Contents, path: str) -> dict[str, tuple[int, ...]]:
    stated = parse_json(shard.metadata[_OFFSETS_KEY].encode("utf-8", "replace"), path)
    try:
        return {name: checked_sizes(stated[name]["saved_offsets"]) for name in shard.tensors}
    except (LookupError, TypeError, ValueError):
        raise EmbcliError(
            f"{path} is damaged: its {_OFFSETS_KEY} does not place each tensor", GET_ALL
        ) from None


def _extent(chunks: list[Chunk]) -> tuple[int, ...]:
    ends = [[*map(sum, zip(chunk.offsets, chunk.sizes, strict=False))] for chunk in chunks]
    return tuple(map(max, zip(*ends, strict=False)))


def _check_last_shard(contents: Contents, folder: Folder, last: int) -> None:
    """A missing last shard leaves no gap, so only the configuration can reveal it."""
    rows = min(model_config.vocabulary_sizes(contents.config), default=None)
    width = model_config.setting(contents.config, "hidden_size", int)
    shapes = [contents.tensors[name].shape for name in TensorRoles(contents).named("token")]
    if rows and any(shape[0] < rows for shape in shapes):
        raise EmbcliError(
            f"{folder.name} lacks shard-{last + 1:05}: its table has fewer than the {rows:,} rows "
            "that config.json states",
            GET_ALL,
        )
    if not (rows and shapes and all(shape[-1] == width for shape in shapes)):
        note_guess(
            f"joined {counted(last, 'shard')}; nothing in the folder says that there were no more",
            folder.name,
        )
