"""Which of the source's files go along with an edit. Each is copied, or listed as left out."""

import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.options import OpenOptions
from embcli.sources.files import read_blob
from embcli.sources.folders import Folder, LocalFolder, stays_inside
from embcli.sources.models import vocab_files
from embcli.sources.models.roles import TensorRoles

ID_MAP = "id_map.json"
# Forms of a tokenizer that embcli does not write.
OTHER_TOKENIZER_FILES = (
    r"(?:tekken|unigram)\.json|.*\.tiktoken|bpe\.codes|vocab\.bpe|tokenizer\.model\.v\w+"
    r"|(?:tiktoken|sentencepiece)\.model"
)
_EXPORTS = r"h5|msgpack|ot|onnx\w*|gguf|tflite|mlmodel"
_TENSOR_FILE = rf".*\.(?:safetensors|bin|pth?|ckpt|np[yz]|{_EXPORTS})(?:\.index(?:\.\w+)?\.json)?"
# The names that libraries give to a model's weights: whole or a shard, and perhaps a variant.
_USUAL_STEM = r"(?:(?:pytorch_|tf_|flax_|rust_|openvino_)?model|consolidated)(?:[.-].*)"
_TRAINING_STATE = r"(?:training_args|optimizer|scheduler|scaler|rng_state|\w*_states)\w*\.\w+"
_DOCUMENTATION = r"(?:.*/)?(?:readme|licen[cs]e|notice).*|.*\.(?:md|pdf|png|jpe?g|gif|svg|ipynb)"


class SourceFiles(NamedTuple):
    """Everything in the folder but the weights that are edited. A folder's name ends in /."""

    copied: list[str]  # unless the edit rewrites them
    left_out: list[str]
    per_token: list[str]  # those of `copied` that hold a tensor with a value for each token


def source_files(folder: Folder, weights: Collection[str], sizes: Collection[int]) -> SourceFiles:
    """`sizes` are the numbers that stand for the size of the vocabulary."""
    files, modules = SourceFiles([], [], []), module_folders(folder)
    groups: dict[str, list[str]] = {}
    for name, is_copied in _walk(folder):
        top, slash, _ = name.partition("/")
        if name in weights:
            continue
        if is_copied:
            groups.setdefault(top + slash, []).append(name)
        elif name.removesuffix("/") in modules:
            raise EmbcliError(
                f"{folder.path_of(top)} is part of the model, and is a link to a folder",
                "embcli follows only links to files. Put a copy of the folder in its place.",
            )
        else:
            files.left_out.append(name)
    for group, names in groups.items():
        is_module, per_token = group.removesuffix("/") in modules, []
        # One stale file shows that a subfolder is a checkpoint or an export.
        is_stale = not is_module and any(map(_is_stale_by_name, names))
        for name in filter(holds_tensors, names):
            if not is_stale:
                contents = tensors_in(folder, name)
                is_stale = not is_module and _is_another_copy(name, contents, sizes)
                per_token += [name] if contents and _has_axis(contents, sizes) else []
        if is_stale:
            files.left_out.append(group)
        else:
            files.copied.extend(names)
            files.per_token.extend(per_token)
    return files


def holds_tensors(name: str) -> bool:
    return re.fullmatch(_TENSOR_FILE, name) is not None


def is_documentation(name: str) -> bool:
    return re.fullmatch(_DOCUMENTATION, name, re.IGNORECASE) is not None


def module_folders(folder: Folder) -> list[str]:
    """sentence-transformers keeps its pooling and other layers in subfolders."""
    text = (folder.read_small("modules.json") or b"").decode(errors="replace")
    return [path for path in re.findall(r'"path":\s*"([^"/]+)"', text) if stays_inside(path)]


def tensors_in(folder: Folder, name: str) -> Contents | None:
    """None if the file is damaged, or of a format that embcli does not read."""
    file = folder.open(name)
    try:
        return read_blob(file, OpenOptions())
    except EmbcliError:
        return None


def _walk(folder: Folder, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Each file, and whether it may be copied. A folder that may not be is one entry."""
    for name in folder.names:
        yield prefix + name, not name.startswith(".")
    for name in sorted(folder.subfolder_names):
        inner = folder.subfolder(name)
        # A linked folder may lead anywhere, and into private files.
        if name.startswith((".", "__")) or (
            isinstance(inner, LocalFolder) and inner.path.is_symlink()
        ):
            yield f"{prefix}{name}/", False
        else:
            yield from _walk(inner, f"{prefix}{name}/")
    if isinstance(folder, LocalFolder):  # Pipes, sockets and the like.
        others = set(os.listdir(folder.path)) - {*folder.names, *folder.subfolder_names}  # noqa: PTH208
        yield from ((prefix + name, False) for name in others)


def _is_stale_by_name(path: str) -> bool:
    """In a subfolder, model.safetensors may be a model that this one needs, such as a codec."""
    inside, _, name = path.rpartition("/")
    if not holds_tensors(name):
        return bool(inside) and name in vocab_files.NAMES
    if re.fullmatch(_TRAINING_STATE, name) or re.fullmatch(rf".*model.*\.(?:{_EXPORTS})", name):
        return True
    return not inside and re.fullmatch(_USUAL_STEM, name) is not None


def _is_another_copy(path: str, contents: Contents | None, sizes: Collection[int]) -> bool:
    """Whether the file holds this model's token table, from another time or in another format."""
    name = path.rpartition("/")[2]
    is_export = re.fullmatch(rf".*\.(?:{_EXPORTS})", name) is not None
    if contents is None:
        return is_export or (bool(re.fullmatch(_USUAL_STEM, name)) and not name.endswith(".json"))
    roles = TensorRoles(contents)
    rows = [roles.rows(table) or 0 for table in roles.named("token")]
    has_table = any(0.8 * size <= each <= 1.25 * size for each in rows for size in sizes)
    return has_table or (is_export and _has_axis(contents, sizes))


def _has_axis(contents: Contents, sizes: Collection[int]) -> bool:
    return any(axis in sizes for tensor in contents.tensors.values() for axis in tensor.shape)
