"""Folders that ONNX exporters, Keras and spaCy write, and those of formats that are not read."""

import re

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import visible
from embcli.core.messages import option
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.wording import listed
from embcli.formats import registry
from embcli.sources.files import read_blob
from embcli.sources.folders import Folder
from embcli.sources.models import model
from embcli.sources.models.model_vocab import has_vocabulary
from embcli.sources.reading import has_model_config

# In order of preference. Each holds the whole model, whatever variants lie beside it.
_USUAL_NAMES = ("model.onnx", "onnx/model.onnx", "model.weights.h5", "tf_model.h5")
USUAL_FILES = (*_USUAL_NAMES, "vocab/vectors")
_SUFFIXES = (".onnx", ".keras", ".h5")


def read_spacy(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> Contents | None:
    """A pipeline's folder, or its `vocab` folder."""
    for inside in ("", "vocab/"):
        if folder.has(f"{inside}key2row") and folder.has(f"{inside}vectors"):
            return registry.by_name("spacy").read(folder.open(f"{inside}vectors"), options)
    return None


def read_exported(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> Contents | None:
    """A folder whose only weights are ONNX or Keras files."""
    if model.weights_in(folder):
        return None
    names = [name for name in _USUAL_NAMES if folder.has(name)][:1] or _exported_in(folder)
    if len(names) > 1:
        raise EmbcliError(
            f"{folder.name} holds several files of weights: {listed([*map(visible, names)])}",
            f"Name one, as in {visible(folder.path_of(names[0]))}",
        )
    if not names:
        return None
    weights = read_blob(folder.open(names[0]), options)
    home = folder.subfolder("onnx") if names[0].startswith("onnx/") else folder
    return with_model_files(weights, home, names[0].rpartition("/")[2], options)


def _exported_in(folder: Folder) -> list[str]:
    inner = folder.subfolder("onnx").names if "onnx" in folder.subfolder_names else ()
    names = [name for name in folder.names if name.endswith(_SUFFIXES)]
    return names or [f"onnx/{name}" for name in inner if name.endswith(".onnx")]


def with_model_files(
    weights: Contents, folder: Folder, name: str, options: OpenOptions
) -> Contents:
    """Add the configuration and the tokenizer of the transformers model that it was exported from.

    A repository keeps them at its top, and the exports in a folder called `onnx`.
    """
    if weights.format == "keras" and name != "tf_model.h5":
        return weights
    is_apart = folder.own_name == "onnx" and not has_vocabulary(folder)
    home = (folder.parent() if is_apart else None) or folder
    if has_model_config(home):
        return model.with_model_files(weights, home, options)
    has_usual_name = re.fullmatch(r"model(?:[_.]\w+)?\.onnx|tf_model\.h5", name)
    if not has_usual_name or not has_vocabulary(home):
        return weights
    if options.vocab is None:
        message = f"using the vocabulary in {home.name}; {option('vocab')} names another"
        note(message, folder.path_of(name))
    return model.with_model_files(weights, home, options)


def refuse_unread(folder: Folder, options: OpenOptions, as_vocabulary: bool) -> None:
    """Name the format of a folder that has no weights in any format that embcli reads."""
    if model.weights_in(folder):
        return
    from embcli.formats import unread

    marks = (
        (r"saved_model\.pb", unread.TF_SAVED_MODEL),
        (r".*\.data-\d{5}-of-\d{5}", unread.TF_CHECKPOINT),
        (r"flax_model\.msgpack", unread.FLAX),
        (r"_CHECKPOINT_METADATA|_METADATA|manifest\.ocdbt", unread.ORBAX),
        (r"zarr\.json|\.zarray", unread.ZARR),
        (r"_versions", unread.LANCE),
    )
    for pattern, kind in marks:
        if any(re.fullmatch(pattern, name) for name in (*folder.names, *folder.subfolder_names)):
            raise kind.error(folder.name)
    # LangChain's store, whose error depends on the kind of index.
    if folder.has("index.faiss"):
        read_blob(folder.open("index.faiss"), options)
