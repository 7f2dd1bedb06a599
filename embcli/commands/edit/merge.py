"""Merge an adapter into its base. `sources.adapters` gives the values, as for any command.

This decides where each of them belongs in an ordinary model, and what its configuration must then
say. A tensor of the adapter that has no such place is a refusal.
"""

import json
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from embcli.commands.edit.merge_tokenizer import require_rows_for_tokens, with_new_end_token
from embcli.commands.edit.merged_folder import MergedFolder, VirtualSafetensors
from embcli.commands.edit.model import EditableModel, Merge, open_folder, open_model
from embcli.commands.edit.weights import safetensors_name
from embcli.core import dtypes
from embcli.core.contents import StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.messages import option
from embcli.core.wording import shape_text
from embcli.sources.adapters.overlay import Overlay
from embcli.sources.adapters.reader import AdapterFolder
from embcli.sources.memory.arrays import of_array
from embcli.sources.models import layouts, model_config
from embcli.sources.models.model import CONFIG, INDEX_SUFFIX, read_model
from embcli.sources.models.model_config import TIE
from embcli.sources.models.model_vocab import has_vocabulary
from embcli.sources.schemes import with_decoded_weights
from embcli.sources.source import Source
from embcli.storage.blob import Blob, MemoryBlob

_WITH_PEFT = "Merge it with peft's merge_and_unload(), if peft can, or serve it unmerged."
# The ending of the class that each of peft's tasks loads, where that has a new head.
_TASK_CLASSES = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}
_LABEL_LAYER = r"(?:classifier|score|classification_head)(?:\.out_proj)?\.(?:weight|bias)"


def open_merged(source: Source, keeps_tokens: bool, fix: bool) -> EditableModel:
    """The model that an adapter and its base make together. No weight is computed yet."""
    folder = source.folder
    assert isinstance(folder, AdapterFolder)
    with source.open_files.collecting():
        merger = _Merger(source, folder.overlay, _open_base(source, folder.overlay))
        files = merger.files()
        model = _open(source, merger, files, keeps_tokens)
        if not has_vocabulary(folder.own):
            return model
        with model.explaining_damage():
            require_rows_for_tokens(model, merger.base, fix)
            settings = with_new_end_token(model, merger.base)
        if settings:
            merger.changed_files.update(settings)
            model = _open(source, merger, files | _json_files(settings), keeps_tokens)
    return model


def _open(
    source: Source, merger: "_Merger", files: dict[str, Blob], keeps_tokens: bool
) -> EditableModel:
    assert isinstance(source.folder, AdapterFolder)
    assert merger.base.folder
    merged = MergedFolder(source.folder.own, merger.base.folder, files, merger.base.weight_names)
    contents = with_decoded_weights(read_model(merged, source.options, as_vocabulary=False))
    options = replace(source.options, base=None)
    model = open_model(replace(source, contents=contents, options=options))
    changed = [name for name in files if name in merger.changed_files]
    merge = Merge(merged, merger.base.name, merger.tensors, changed, merger.unties)
    return replace(model, merge=merge, keeps_tokens=keeps_tokens)


def _json_files(settings: dict[str, Any]) -> dict[str, Blob]:
    return {
        name: MemoryBlob((json.dumps(values, indent=2) + "\n").encode(), name)
        for name, values in settings.items()
    }


def _open_base(source: Source, overlay: Overlay) -> EditableModel:
    if not overlay.settings.is_known_kind:
        raise EmbcliError(
            f"cannot merge {source.name}: it is an adapter of type "
            f"{visible(overlay.settings.kind)}, and embcli merges LoRA and trainable tokens",
            _WITH_PEFT,
        )
    if overlay.no_base:
        raise overlay.no_base
    base = overlay.base
    name = base.folder.name if base.folder else "its base"
    try:
        if base.format not in ("safetensors", "torch") or not base.config:
            raise EmbcliError(f"{name} is not the folder of a transformers model")
        return replace(open_folder(replace(source, name=name, contents=base)), keeps_tokens=True)
    except EmbcliError as error:
        raise EmbcliError(
            f"cannot merge {source.name}: {error.cause}",
            f"Name the whole, unquantised model with {option('base', 'SOURCE')}.",
        ) from error


class _Merger:
    def __init__(self, source: Source, overlay: Overlay, base: EditableModel) -> None:
        self._name, self._overlay, self.base = source.name, overlay, base
        self._stored = base.contents.tensors
        self._config = deepcopy(dict(source.config))
        self._model_type = str(self._config.get("model_type"))
        self._config.pop(TIE, None)  # Opening an adapter states it where the base does not.
        self._config |= {key: value for key, value in base.source.config.items() if key == TIE}
        self._table = base.token_tensors.each[0]
        self._require_sound_layers()
        adapted, original = source.contents.tensors, overlay.base.tensors
        # Every tensor that is not the base's own, by its name in the merged model.
        self.tensors = {
            name: tensor
            for name, tensor in adapted.items()
            if name not in original or tensor is not original[name]
        }
        self.changed_files: set[str] = set()
        self._require_applicable()
        self.unties = overlay.unties
        unplaced = self.tensors.keys() - self._stored.keys() - self._place_tied_tensors()
        self._follow_new_rows()
        self._take_new_head(sorted(unplaced))

    def _refusal(self, why: str, fix: str = _WITH_PEFT) -> EmbcliError:
        return EmbcliError(f"cannot merge {self._name}: {why}", fix)

    def _require_sound_layers(self) -> None:
        if self._overlay.settings.values.get("target_parameters"):
            raise self._refusal("it has target_parameters, which embcli cannot apply")
        if self._overlay.settings.values.get("layer_replication"):
            raise self._refusal("it has layer_replication, which embcli cannot apply")
        for layer in self._overlay.unplaced:
            raise self._no_place(layer.path)
        unmergeable = _for_model_type(layouts.UNMERGEABLE_LAYERS, self._model_type)
        for layer in self._overlay.layers:
            if layer.changes and unmergeable and re.search(rf"\b(?:{unmergeable})$", layer.path):
                why = f"in this model, no weight makes {quoted(layer.path, 200)} compute what it "
                raise self._refusal(f"{why}does with the adapter", "Serve it unmerged.")
            for change in layer.changes.values():
                if not all(np.isfinite(block).all() for _, block in change.open().blocks()):
                    why = f"its weights for {quoted(layer.path, 200)} hold NaN or infinity"
                    raise self._refusal(why, "Go back to an earlier checkpoint.")

    def _require_applicable(self) -> None:
        for name, tensor in self.tensors.items():
            if prod(tensor.shape):
                tensor.open()  # It raises if the adapter's change does not fit, or is unknown.
            stored, whole = self._stored.get(name), self._overlay.base.tensors.get(name)
            if stored and whole and stored.shape != whole.shape:
                raise self._refusal(f"its base stores {quoted(name, 200)} as several tensors")

    def _no_place(self, name: str) -> EmbcliError:
        if name.endswith(".bias") and self._overlay.settings.values.get("lora_bias"):
            why = f"it has lora_bias, and {self.base.name} has no {quoted(name, 200)} to hold that"
            return self._refusal(why, "Serve it unmerged.")
        return self._refusal(
            f"it changes {quoted(name, 200)}, and {self.base.name} stores no tensor of that name",
            f"Name the model that it was trained on with {option('base', 'SOURCE')}. If that is "
            f"the one, transformers renames its tensors as it loads them. {_WITH_PEFT}",
        )

    def _place_tied_tensors(self) -> set[str]:
        """A tied model stores one name of each shared tensor. Untied, it needs all of them."""
        overlay, stored = self._overlay, self._stored
        shared = {name for name in self.tensors if name not in stored and overlay.is_shared(name)}
        biases = {name: _other_bias(name) for name in (*stored, *self.tensors) if _other_bias(name)}
        biases = {} if re.fullmatch(layouts.ONE_HEAD_BIAS, self._model_type) else biases
        for name, other in biases.items():
            if other in self.tensors and name in stored and name not in self.tensors:
                self.tensors[name] = self.tensors[other]
        aliases = shared | {name for name, other in biases.items() if other in stored}
        if not self.unties:
            self._require_one_table()
            for name in aliases.difference(stored) if overlay.base_is_tied else ():
                self.tensors.pop(name, None)
            return aliases
        return aliases | self._untie(biases)

    def _require_one_table(self) -> None:
        """Beside an untied head or a task's, peft passes a change of a shared table on unevenly."""
        layer = self._overlay.table_layer
        has_a_task = re.search(layouts.TASK_CLASSES, model_config.architecture(self._config) or "")
        if (
            (self._overlay.base_is_tied and not has_a_task)
            or not layer
            or not (layer.changes or layer.copies)
        ):
            return
        for name in self._tables_of_stacks():
            if name not in self._stored:
                why = f"it changes {quoted(layer.path, 200)}, which is also {quoted(name, 200)}"
                raise self._refusal(f"{why} in the base, and need not be under peft")

    def _untie(self, biases: dict[str, str]) -> set[str]:
        """Store the head, and whatever else the flag ties. Returns their names."""
        overlay, stored = self._overlay, self._stored
        for name in stored:
            if re.search(layouts.TIED_WITH_THE_HEAD, name):
                raise self._refusal(f"untying its head would also untie {quoted(name, 200)}")
        head = overlay.head or self._usual_head()
        if not overlay.head:
            self.tensors.pop(overlay.default_head, None)
        for name in filter(None, (head, *self._tables_of_stacks())):
            if name not in stored:
                self.tensors.setdefault(name, overlay.tied_weight(name))
        for name, other in biases.items():
            if name in stored and other not in stored and head == other[: -len("bias")] + "weight":
                self.tensors.setdefault(other, self.tensors.get(name, stored[name]))
        self._untie_config()
        return {*biases.values(), *self._tables_of_stacks(), head or ""}

    def _usual_head(self) -> str | None:
        """The name of a tied head, which neither the base nor the adapter holds."""
        config = self._config
        biases = [each.name for each in self.base.token_tensors.each if each.kind == "bias"]
        if not self._overlay.settings.may_have_head:
            return None
        if not biases and not model_config.has_language_head(config):
            name = model_config.architecture(config)
            is_inner = re.search(layouts.INNER_LANGUAGE_MODEL, self._overlay.table or "")
            if not is_inner and re.search(layouts.CLASSES_WITHOUT_A_HEAD, name or "Model"):
                return None
            raise self._refusal("it changes a table that this class may use as its head too")
        if name := _for_model_type(layouts.TIED_HEAD_NAMES, self._model_type):
            return name
        for bias in (name for name in biases if name.endswith(".bias")):
            module = bias.removesuffix(".bias").removesuffix(".decoder")
            has_layers = any(
                name.startswith(f"{module}.") and name.count(".") > module.count(".") + 1
                for name in self._stored
            )
            return f"{module}.decoder.weight" if has_layers else f"{module}.weight"
        return self._overlay.default_head

    def _tables_of_stacks(self) -> list[str]:
        """An encoder and a decoder that share a table each have their own name for it."""
        prefix, is_shared, _ = (self._overlay.table or "").rpartition("shared.weight")
        sides = ("encoder", "decoder", "text_encoder", "text_decoder") if is_shared else ()
        stacks = (f"{prefix}{side}." for side in sides)
        return [
            f"{stack}embed_tokens.weight"
            for stack in stacks
            if any(name.startswith(stack) for name in self._stored)
        ]

    def _untie_config(self) -> None:
        config: Any = self._config
        if re.fullmatch(layouts.CANNOT_BE_UNTIED, self._model_type):
            raise self._refusal(
                "the adapter gives its tied table and head different values, and this model ties "
                "more than those two",
                "Train with ensure_weight_tying=True, or serve it unmerged.",
            )
        if model_config.setting(config, layouts.SCALES_IF_TIED_KEY, int) is not None:
            config.setdefault("scale_decoder_outputs", config.get(TIE, True))
        for section in model_config.text_sections(config):
            section[TIE] = False  # type: ignore[index]

    def _follow_new_rows(self) -> None:
        """If the adapter's table was resized, every tensor with a row for each token must be."""
        known = {each.name: each for each in self.base.token_tensors.each}
        for name, tensor in self.tensors.items():
            was = self._stored[name].shape if name in self._stored else tensor.shape
            is_resized = name in known or re.fullmatch(_LABEL_LAYER, name)
            if was != tensor.shape and not (is_resized and was[1:] == tensor.shape[1:]):
                why = f"{quoted(name, 200)} is {shape_text(tensor.shape)} in it, and "
                why += f"{shape_text(was)} in {self.base.name}"
                fix = f"Name the model that it was trained on with {option('base', 'SOURCE')}."
                raise self._refusal(why, fix)
        rows = self.tensors.get(self._table.name, self._table.stored).shape[0]
        for name, old in known.items():
            new = replace(old, stored=self.tensors.get(name, old.stored))
            if new.rows == rows or new.rows - old.rows == rows - self._table.rows:
                continue
            if name != "final_logits_bias":
                raise self._refusal(
                    f"its table has {rows:,} rows, and {quoted(name, 200)} has {new.rows:,}",
                    "Save the adapter with save_embedding_layers=True.",
                )
            # A constant, which transformers fills up with zeros as it resizes the table.
            padded = np.pad(old.stored.to_array(), [(0, 0), (0, max(0, rows - old.rows))])
            self.tensors[name] = of_array(padded[:, :rows], name)

    def _take_new_head(self, new: list[str]) -> None:
        """An adapter for another task brings that task's head, and so changes the model's class."""
        config, settings = self._config, self._overlay.settings
        old_class = model_config.architecture(config) or ""
        new_class = settings.model_class or old_class
        if ending := _TASK_CLASSES.get(settings.task or ""):
            new_class = (
                re.sub(r"(?:For[A-Z]\w*|(?:With)?LMHeadModel|Model)$", "", old_class) + ending
            )
        for name in new:
            is_whole = settings.trains_whole(name.rpartition(".")[0])
            if new_class == old_class or not is_whole or re.search(r"\.\d+\.\w+\.", name):
                raise self._no_place(name)
        if new:
            config["architectures"] = [new_class]
        for name, tensor in self.tensors.items():
            labels = tensor.shape[0] if re.fullmatch(_LABEL_LAYER, name) else 0
            if labels and labels != len(config.get("id2label") or ()):
                names = [f"LABEL_{number}" for number in range(labels)]
                config["id2label"] = dict(enumerate(names))
                config["label2id"] = {label: number for number, label in enumerate(names)}
                config.pop("num_labels", None)

    def files(self) -> dict[str, Blob]:
        """The weights, in the base's shards and types, with their index and the configuration."""
        files: dict[str, Blob] = {}
        homes, sizes, values = dict[str, str](), 0, 0
        for shard, tensors, metadata in self._shards():
            files[shard] = VirtualSafetensors(f"{self._name} ({shard})", tensors, metadata)
            homes |= dict.fromkeys(tensors, shard)
            counts = [(prod(each.shape), dtype) for each, dtype in tensors.values()]
            values += sum(count for count, _ in counts)
            sizes += sum(count * dtypes.STORAGE[dtype].itemsize for count, dtype in counts)
            if not self.tensors.keys().isdisjoint(tensors) or shard not in self.base.weights:
                self.changed_files.add(shard)
        settings = {}
        if self.base.index:
            totals = {"total_parameters": values, "total_size": sizes}
            settings[f"model.safetensors{INDEX_SUFFIX}"] = {"metadata": totals, "weight_map": homes}
        if self._config != self.base.source.config:
            settings[CONFIG] = self._config
        self.changed_files.update(settings)
        return files | _json_files(settings)

    def _shards(self) -> Iterator[tuple[str, dict[str, tuple[StoredTensor, str]], Any]]:
        """New tensors go into the last shard, in the type of the token table."""
        last = [*self.base.weights][-1]
        usual = self._table.stored.dtype
        for shard, contents in self.base.weights.items():
            tensors = {
                name: (self.tensors.get(name, old), old.dtype)
                for name, old in contents.tensors.items()
            }
            for name, new in self.tensors.items() if shard == last else ():
                if name not in self._stored:
                    tensors[name] = new, (usual if "float" in new.dtype else new.dtype)
            yield safetensors_name(shard), tensors, contents.metadata or {"format": "pt"}


def _for_model_type(by_pattern: dict[str, str], model_type: str) -> str | None:
    return next((by_pattern[each] for each in by_pattern if re.fullmatch(each, model_type)), None)


def _other_bias(name: str) -> str:
    """A head such as BERT's has two names for its bias, one inside `decoder`. "" for any other."""
    found = re.fullmatch(r"(.*(?:predictions|lm_head)\.)(decoder\.)?bias", name)
    return "" if not found else f"{found[1]}bias" if found[2] else f"{found[1]}decoder.bias"
