"""Folders that hold one source in some other layout than a transformers model's.

A new kind is one line in `FOLDER_KINDS`. Its reader is
`read(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> Contents | None`, and returns
None if the folder turns out not to be of its kind. Its module is imported only when it is used.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from importlib import import_module
from typing import NamedTuple

from embcli.core.contents import Contents
from embcli.core.options import OpenOptions
from embcli.sources.folders import Folder


class FolderKind(NamedTuple):
    reader: str  # "module.function", under embcli.sources
    # A folder with any of these files is offered to the reader. A name may hold `*`, or reach into
    # a subfolder, but not both. One that ends in `/` matches a subfolder.
    markers: tuple[str, ...]
    # Naming one of these files opens its whole folder, because alone it would give wrong answers.
    parts: tuple[str, ...] = ()
    # Whether it is tried even in a folder that has `model.safetensors` or other usual weights.
    before_weights: bool = False

    def marks(self, folder: Folder) -> bool:
        return any(_has_match(folder, marker) for marker in self.markers)

    def has_part(self, name: str) -> bool:
        return any(_matches(name, pattern) for pattern in self.parts)


FOLDER_KINDS = (
    FolderKind(
        "adapters.reader.read_adapter",
        markers=("adapter_config.json",),
        parts=("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"),
        before_weights=True,
    ),
    FolderKind(
        "split.distributed.read",
        markers=("*.distcp", "__0_0.distcp", ".metadata"),
        parts=("*.distcp", ".metadata", "__*.metadata"),
    ),
    FolderKind(
        "split.distributed_safetensors.read",
        markers=("shard-*-model-*-of-*.safetensors",),
        parts=("shard-*-model-*-of-*.safetensors",),
    ),
    FolderKind(
        "split.consolidated.read",
        markers=("consolidated.00.pth", "consolidated.*.pth"),
        parts=("consolidated.*.pth",),
    ),
    FolderKind("split.megatron.read_latest", markers=("latest_checkpointed_iteration.txt",)),
    FolderKind(
        "split.megatron.read",
        markers=(
            "mp_rank_*/",
            "mp_rank_*_model_states.pt",
            "model_optim_rng.pt",
            "model_rng.pt",
        ),
        parts=("model_optim_rng.pt", "model_rng.pt", "mp_rank_*_model_states.pt"),
    ),
    FolderKind("frame_folder.read", markers=("*.parquet", "*.arrow", "*.feather", "*=*/")),
    FolderKind(
        "frameworks.read_spacy",
        markers=("key2row", "vocab/key2row"),
        parts=("vectors", "key2row", "strings.json"),
    ),
    FolderKind(
        "frameworks.read_exported",
        markers=(
            *("*.onnx", "onnx/", "*.keras", "*.h5"),
            *("model.onnx", "onnx/model.onnx", "model.weights.h5", "tf_model.h5"),
        ),
    ),
    FolderKind("frameworks.refuse_unread", markers=("*", "*/")),
)


def read_first_matching(
    kinds: Iterable[FolderKind], folder: Folder, options: OpenOptions, as_vocabulary: bool
) -> Contents | None:
    """Try each kind's reader in turn, and return the first contents that one finds."""
    for kind in kinds:
        module, function = kind.reader.rsplit(".", 1)
        read = getattr(import_module(f"embcli.sources.{module}"), function)
        contents: Contents | None = read(folder, options, as_vocabulary)
        if contents is not None:
            return contents
    return None


def is_piece(name: str) -> bool:
    """Whether a file, or a subfolder if `name` ends in `/`, is only part of a larger source."""
    if name.endswith("/"):
        markers = (marker for kind in FOLDER_KINDS if kind.parts for marker in kind.markers)
        return any(marker.endswith("/") and _matches(name, marker) for marker in markers)
    return any(kind.has_part(name) for kind in FOLDER_KINDS)


def _has_match(folder: Folder, marker: str) -> bool:
    if marker.endswith("/"):
        return any(_matches(name, marker[:-1]) for name in folder.subfolder_names)
    if "*" in marker:
        return any(_matches(name, marker) for name in folder.names)
    return folder.has(marker)


def _matches(name: str, pattern: str) -> bool:
    # The first two tests let an ordinary lookup skip compiling a pattern.
    start, end = pattern.partition("*")[0], pattern.rpartition("*")[2]
    return name.startswith(start) and name.endswith(end) and fnmatchcase(name, pattern)
