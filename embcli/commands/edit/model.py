"""A source as something to edit: its files of weights, its vocabulary and its settings.

Only plain safetensors or torch weights are accepted. Everything else is refused here, by name.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from embcli.commands.edit.model_files import SourceFiles, source_files
from embcli.commands.edit.output_file import Action
from embcli.commands.edit.plan import Plan
from embcli.commands.edit.settings import ModelSettings
from embcli.commands.edit.token_tensors import (
    TokenTensors,
    find_token_tensors,
    refuse_unknown_tensors,
)
from embcli.commands.edit.vocabulary import Vocabulary
from embcli.core import dtypes
from embcli.core.contents import Contents, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.formats.safetensors import safetensors_file, saved
from embcli.formats.tokenizer.chat_template import ChatTemplate
from embcli.formats.torch import torch_file
from embcli.sources.folders import Folder
from embcli.sources.models.chat_templates import chat_template_of
from embcli.sources.models.model import INDEX_SUFFIX, weights_in
from embcli.sources.models.shards import read_index
from embcli.sources.models.tokenizer_fit import why_foreign
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE
from embcli.sources.source import Source

if TYPE_CHECKING:
    from embcli.commands.edit.merged_folder import MergedFolder
    from embcli.commands.edit.swap_tokenizer import OtherTokenizer

_TORCH_WEIGHTS = r"pytorch_model(\.\w+)?(-\d+-of-\d+)?\.bin"
_CODE_TYPES = ("int", "uint", "float8")
_EDIT_THE_ORIGINAL = "Edit the model that it was made from, and then {} that again."


class Merge(NamedTuple):
    """How a model was made from an adapter and its base."""

    folder: "MergedFolder"
    base: str
    tensors: Mapping[str, StoredTensor]  # those that the adapter changes or brings
    changed_files: Collection[str]
    unties: bool


class Swap(NamedTuple):
    """How a model was made from one with another tokenizer."""

    original: "EditableModel"
    tokenizer: "OtherTokenizer"
    plan: Plan  # Its `kept` is -1 for a new row, and may name an old row twice.
    by_role: Mapping[int, int]  # the old ID of each special token that took its row by role
    actions: Mapping[str, Action]  # for each file that it makes
    left_out: Collection[str]


@dataclass(frozen=True, eq=False)
class EditableModel:
    source: Source
    folder: Folder | None  # None for a table that embcli saved
    weights: dict[str, Contents]  # by file name
    index: str | None  # the file that lists the shards
    merge: Merge | None = None
    swap: Swap | None = None
    keeps_tokens: bool = False  # as a merge alone does, so that its head may have other tokens

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def original(self) -> "EditableModel":
        """As it was before any swap."""
        return self.swap.original if self.swap else self

    @property
    def real_folders(self) -> list[Folder]:
        """Where its files lie."""
        if self.swap:
            other = self.swap.tokenizer.contents.folder
            return [*self.swap.original.real_folders, *filter(None, [other])]
        if self.merge:
            return [self.merge.folder.adapter, self.merge.folder.base]
        return [self.folder] if self.folder else []

    @cached_property
    def contents(self) -> Contents:
        """The tensors as the files store them, whatever view of them the source gives."""
        tensors = {
            name: tensor for file in self.weights.values() for name, tensor in file.tensors.items()
        }
        return replace(self.source.contents, tensors=tensors)

    @cached_property
    def token_tensors(self) -> TokenTensors:
        return find_token_tensors(self.contents, self.name, self.keeps_tokens)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.contents.read_vocab(self.token_tensors.rows), self.name)

    @property
    def full_rows(self) -> int:
        """Enough for every token, and as many as the longest of the tensors has."""
        rows, tokens = (
            max(each.rows for each in self.token_tensors.each),
            len(self.vocabulary.vocab),
        )
        return tokens if tokens > rows and not self.why_tokenizer_is_foreign else rows

    @cached_property
    def why_tokenizer_is_foreign(self) -> str | None:
        """The evidence, if any, that the tokenizer is another model's."""
        table = self.token_tensors.each[0].matrix
        return why_foreign(self.vocabulary.vocab, table, self.source.config)

    @property
    def weight_names(self) -> list[str]:
        return [*self.weights, *filter(None, [self.index])]

    @cached_property
    def files(self) -> SourceFiles:
        if self.folder is None:
            return SourceFiles([], [], [])
        return source_files(self.folder, self.weight_names, self.token_tensors.sizes)

    @cached_property
    def settings(self) -> ModelSettings:
        return ModelSettings(self.folder, self.token_tensors.sizes, self.files.copied)

    @cached_property
    def chat_template(self) -> ChatTemplate | None:
        return chat_template_of(self.source.table(self.token_tensors.each[0].name))

    @property
    def sample_chats(self) -> list[str]:
        """What the chat template makes of the simplest chats."""
        return [each.text for each in self.chat_template.samples] if self.chat_template else []

    @contextmanager
    def explaining_damage(self) -> Iterator[None]:
        """Report malformed JSON values as an error.

        An edit reads more of them than opening checks.
        """
        try:
            yield
        except EmbcliError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise EmbcliError(
                f"the tokenizer or the settings of {self.name} hold a value of an unexpected form: "
                f"{quoted(str(error), 200)}",
                "If transformers can load the model, save it again and edit that copy.",
            ) from error

    def require_known_tensors(self, tokens: int) -> None:
        """Call this before changing any row."""
        if self.folder:
            refuse_unknown_tensors(self.contents, self.token_tensors, tokens, self.name)
        for name in self.files.per_token:
            raise EmbcliError(
                f"{quoted(name, 200)} in {self.name} seems to hold something for each token, and "
                "embcli does not know what",
                "If the model does not need that file, move it out of the folder.",
            )

    def require_rewritable_tokens(self) -> None:
        """Call this before changing any token."""
        vocabulary = self.vocabulary
        if not len(vocabulary.vocab):
            raise EmbcliError(
                f"{self.name} has no vocabulary, so its tokens cannot be changed",
                "Save the model's tokenizer in the same folder.",
            )
        if self.settings.files.get(SETTINGS_FILE, {}).get("auto_map"):
            raise vocabulary.cannot_rewrite("it is made by the model's own code")
        if self.folder and not vocabulary.document:
            raise vocabulary.cannot_rewrite("its files do not say how text is split")
        vocabulary.check_stated_ids()
        if self.folder and len(vocabulary.vocab) > self.full_rows:
            raise EmbcliError(
                f"cannot change the tokens of {self.name}: {self.why_tokenizer_is_foreign}",
                "Save the tokenizer that these weights were trained with in the folder.",
            )


def open_model(source: Source) -> EditableModel:
    _refuse_other_formats(source)
    if saved.VERSION_KEY in source.contents.metadata:
        return EditableModel(source, None, {"model.safetensors": source.contents}, None)
    return open_folder(source)


def open_folder(source: Source) -> EditableModel:
    folder = source.folder
    if folder is None:
        raise EmbcliError(
            f"{source.name} is a file of weights on its own, with no tokenizer or settings",
            "Name the model's folder. To edit a single table, save it with `embcli convert` first.",
        )
    if not folder.has_listing:
        raise EmbcliError(
            f"the server does not list the files of {folder.name}, so an edit could lose some",
            "Download the whole folder, and edit that copy.",
        )
    name = _weights_name(source, folder)
    index = name if name.endswith(INDEX_SUFFIX) else None
    names = sorted(set(read_index(folder, index).values())) if index else [name]
    model = EditableModel(source, folder, {each: _read(source, each) for each in names}, index)
    _refuse_quantised(model)
    return model


def _refuse_other_formats(source: Source) -> None:
    if source.format == "gguf":
        raise EmbcliError(
            f"{source.name} is GGUF, which embcli cannot edit", _EDIT_THE_ORIGINAL.format("convert")
        )
    has_adapter = source.folder and source.folder.has("adapter_config.json")
    if source.format == "peft-adapter" or has_adapter:
        raise EmbcliError(
            f"{source.name} goes with an adapter, which fits only the vocabulary of its base",
            "Name the adapter's folder to `embcli edit`, which merges the two.",
        )
    if source.format == "memory":
        raise EmbcliError(
            f"{source.name} is in memory, and edit works on files",
            "Save a model with save_pretrained(), or a table with convert(), and edit that.",
        )
    if source.format not in ("safetensors", "torch"):
        raise EmbcliError(
            f"{source.name} is read as {source.format}, which embcli cannot edit",
            "Name a model folder in safetensors or torch files. To edit a single table, save it "
            "with `embcli convert` first.",
        )


def _weights_name(source: Source, folder: Folder) -> str:
    """The file that the source names, such as a half-precision variant, or the folder's own."""
    named = re.split(r"[/\\]", source.name)[-1].partition("@")[0]
    if named.endswith((".safetensors", ".bin", INDEX_SUFFIX)) and folder.has(named):
        index = re.sub(r"-\d+-of-\d+(?=\.\w+$)", "", named) + INDEX_SUFFIX
        return index if folder.has(index) else named
    names = weights_in(folder)
    if len(names) != 1:
        raise _unusual_weights(folder.name)
    return names[0]


def _read(source: Source, name: str) -> Contents:
    folder = source.folder
    assert folder
    if not folder.has(name):
        raise EmbcliError(
            f"{folder.path_of(name)} is missing", "Get that shard: an edit copies all of them."
        )
    if name.endswith(".safetensors"):
        return safetensors_file.read_as_stored(folder.open(name))
    # Other torch files may hold more than tensors, and the rest would be lost.
    if not re.fullmatch(_TORCH_WEIGHTS, name):
        raise _unusual_weights(folder.path_of(name))
    return torch_file.read(folder.open(name), source.options)


def _unusual_weights(name: str) -> EmbcliError:
    return EmbcliError(
        f"{name} is not laid out as transformers saves a model, so embcli cannot edit it",
        "Load the model and save it with save_pretrained(), and edit that folder.",
    )


def _refuse_quantised(model: EditableModel) -> None:
    config, tensors = model.source.config, model.contents.tensors
    signs = [
        *(f"config.json has {key}" for key in config if "quantization" in key and config[key]),
        *(f"{quoted(n, 200)} holds {t.dtype} codes" for n, t in tensors.items() if _is_codes(n, t)),
    ]
    if signs:
        raise EmbcliError(
            f"{model.name} is quantised ({signs[0]}), and embcli cannot edit quantised weights",
            _EDIT_THE_ORIGINAL.format("quantise"),
        )
    for name, tensor in tensors.items():
        dtypes.storage_type(tensor.dtype, f"{quoted(name, 200)} in {model.name}")
        if tensor.open_bytes is None:
            tensor.open()  # A sparse or meta tensor raises its own error.


def _is_codes(name: str, tensor: StoredTensor) -> bool:
    is_weight = re.search(r"weight(_packed)?$|_blocks$", name) is not None
    return is_weight and tensor.dtype.startswith(_CODE_TYPES)
