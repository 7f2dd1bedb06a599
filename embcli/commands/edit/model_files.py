"""Which files in a folder belong to its model: to copy them from a source, or to replace them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from embcli.core.errors import EmbcliError
from embcli.sources.folders import Folder, LocalFolder, stays_inside
from embcli.sources.models import vocab_files
from embcli.sources.models.model import CONFIG, USUAL_WEIGHTS, shards_in, weights_in
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE

ID_MAP = "id_map.json"
# Weights in any format, and a training run's state. An edit would leave all of these stale.
_WEIGHTS = (
    r".*\.(?:safetensors|bin|pth?|ckpt|h5|msgpack|ot|onnx\w*|gguf|tflite|npz|mlmodel)"
    r"(?:\.index(?:\.\w+)?\.json)?"
)
# Forms of a tokenizer that embcli does not write.
OTHER_TOKENIZER_FILES = (
    r"(?:tekken|unigram)\.json|.*\.tiktoken|bpe\.codes|vocab\.bpe|tokenizer\.model\.v\w+"
    r"|(?:tiktoken|sentencepiece)\.model"
)
# model.fp16.safetensors is the model's, and model.backup.safetensors is the user's.
_VARIANT = r"(?:(?:fp|bf|float|bfloat|int)\d+|(?:non_)?ema)"
# What transformers and sentence-transformers save for a model. A sub-module's folder is too.
_SAVED_WITH_A_MODEL = (
    rf"(?:(?:pytorch_|tf_|flax_|rust_|adapter_)?model)(?:\.{_VARIANT})?(?:-\d+-of-\d+)?"
    rf"(?:\.{_VARIANT})?\.(?:safetensors|bin|h5|msgpack|ot)(?:\.index(?:\.{_VARIANT})?\.json)?"
    r"|(?:(?:generation|adapter|tokenizer|(?:video_)?(?:pre)?processor|sentence_bert)_)?config\.json"
    r"|(?:tokenizer|special_tokens_map|added_tokens|normalizer|modules|id_map)\.json"
    r"|config_sentence_transformers\.json|chat_template\.(?:json|jinja)|merges\.txt"
    rf"|{OTHER_TOKENIZER_FILES}|(?:source|target)\.spm|(?:entity|target)_vocab\.json"
    r"|additional_chat_templates"
)
_OWN_CODE = r"(?:modeling|configuration|tokenization|processing)_\w+\.py"
_DOCUMENTATION = r"(?:.*/)?(?:readme|licen[cs]e|notice).*|.*\.(?:md|pdf|png|jpe?g|gif|svg|ipynb)"
_DEEPEST_SUBFOLDER = 4  # A link can make a folder hold itself.


def names_to_copy(folder: Folder) -> list[str]:
    """The files that go along with a model, other than its own weights."""
    modules = _module_folders(folder)
    names = [name for name in folder.names if not _is_weights(name) and name[0] != "."]
    for name in _subfolders(folder):
        inside = list(_files_under(folder, name))
        is_a_copy = any(_is_weights(each) or _is_tokenizer(each) for each in inside)
        names += inside if name in modules or not is_a_copy else []
    return names


def is_needed_to_load(name: str, source: Folder) -> bool:
    """Whether another file of this name would make the folder another model."""
    is_in_module = name.partition("/")[0] in _module_folders(source)
    return is_in_module or _is_weights(name) or re.fullmatch(_OWN_CODE, name) is not None


def is_documentation(name: str) -> bool:
    return re.fullmatch(_DOCUMENTATION, name, re.IGNORECASE) is not None


def names_left_behind(folder: Folder) -> list[str]:
    """Files of weights, and subfolders that hold other copies of the model."""
    copied = {name.partition("/")[0] for name in names_to_copy(folder)}
    subfolders = [name for name in _subfolders(folder) if name not in copied]
    return [
        *filter(_is_weights, folder.names),
        *(f"{name}/" for name in subfolders if any(_files_under(folder, name))),
    ]


def holds_model(path: Path) -> bool:
    folder = LocalFolder(path)
    return any(map(folder.has, USUAL_WEIGHTS)) or (folder.has(CONFIG) and bool(weights_in(folder)))


def users_entries(path: Path) -> list[str]:
    """The files and subfolders of a model's folder that are not the model's."""
    folder = LocalFolder(path)
    own = {*vocab_files.NAMES, *_module_folders(folder)}
    with suppress(EmbcliError):  # If the index is damaged, the usual names still find its shards.
        own |= shards_in(folder)
    weights = weights_in(folder)
    if len(weights) == 1 and weights[0].endswith(".safetensors"):  # whatever its name
        own.add(weights[0])
    names = sorted(entry.name for entry in path.iterdir())
    if any(b'"auto_map"' in (folder.read_small(n) or b"") for n in (CONFIG, SETTINGS_FILE)):
        own.update(name for name in names if re.fullmatch(_OWN_CODE, name))
    return [n for n in names if n not in own and not re.fullmatch(_SAVED_WITH_A_MODEL, n)]


def _is_weights(name: str) -> bool:
    return re.fullmatch(_WEIGHTS, name) is not None


def _is_tokenizer(name: str) -> bool:
    return name.rpartition("/")[2] in vocab_files.NAMES


def _module_folders(folder: Folder) -> list[str]:
    """sentence-transformers keeps its pooling and other layers in subfolders."""
    text = (folder.read_small("modules.json") or b"").decode(errors="replace")
    return [path for path in re.findall(r'"path":\s*"([^"/]+)"', text) if stays_inside(path)]


def _subfolders(folder: Folder) -> list[str]:
    return sorted(name for name in folder.subfolder_names if not name.startswith((".", "__")))


def _files_under(parent: Folder, name: str, depth: int = 0) -> Iterator[str]:
    folder = parent.subfolder(name)
    yield from (f"{name}/{file}" for file in folder.names)
    for inner in _subfolders(folder) if depth < _DEEPEST_SUBFOLDER else ():
        yield from (f"{name}/{file}" for file in _files_under(folder, inner, depth + 1))
