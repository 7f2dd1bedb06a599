"""The tensors and the configuration of a base model once an adapter is loaded into it.

Most of this is about tying. In a tied model the table and the head are one parameter, so values
that the adapter saved for either are the base of both. After that they part ways: LoRA and
`modules_to_save` act on one module, while trainable tokens act on both.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from embcli.core.contents import Contents, LazyTensors, StoredTensor
from embcli.sources.adapters.layers import AdaptedLayer, BaseNames, layers_of, targeted_layers
from embcli.sources.adapters.recipes import Recipes
from embcli.sources.adapters.settings import NUMBERED_LAYER
from embcli.sources.folders import UnavailableError
from embcli.sources.models.inventory import loads_tied, table_roles
from embcli.sources.models.layouts import ROLES
from embcli.sources.models.roles import has_part, rule_for

FORMAT = "peft-adapter"
Maker = Callable[[], StoredTensor]

# Default names for the table and the head, where neither the adapter nor the base names them.
_TABLE, _HEAD = "embed_tokens.weight", "lm_head.weight"
_SIDE = "encoder|decoder"


class Overlay:
    """`base` may be the error to raise when a tensor of the base turns out to be needed."""

    default_head = _HEAD

    def __init__(
        self,
        tensors: Mapping[str, StoredTensor],
        recipes: Recipes,
        base: Contents | UnavailableError,
    ) -> None:
        self._recipes, self.settings = recipes, recipes.settings
        self.no_base = base if isinstance(base, UnavailableError) else None
        self.base = base if isinstance(base, Contents) else Contents(FORMAT)
        self._roles = table_roles(self.base)
        self._names = BaseNames(self.base.tensors)
        self._unstored_heads: set[str] = set()
        self._layers = layers_of(tensors, self.settings, self._is_module, self._names)
        if not self.settings.is_known_kind:
            weights = [name for name in self.base.tensors if name.endswith(".weight")]
            weights += [_HEAD] * (not self._named("head")) + [_TABLE] * (not self._named("token"))
            # A target that is no table or head stands for many modules, which are among the base's.
            weights += [
                f"{name}.weight"
                for name in self.settings.target_names
                if self._role(f"{name}.weight") in ("token", "head") or name == "decoder"
            ]
            modules = [name.removesuffix(".weight") for name in weights]
            self._layers = targeted_layers(self._layers, self.settings, modules)
        self._unstored_heads = set(filter(self._is_unstored_head, self._layers))
        # The layer that acts on each weight, by the weight's name in the result.
        self._acting: dict[str, AdaptedLayer] = {}
        for layer in self._layers.values():
            self._acting.setdefault(self._weight_name(layer), layer).absorb(layer)
        self.table, self.head = self._first("token"), self._first("head")

    def contents(self) -> Contents:
        makers: dict[str, Maker] = {
            name: partial(self._untouched, name) for name in self.base.tensors
        }
        for name, layer in self._acting.items():
            for parameter, tensor in (layer.saved | layer.copies).items():
                sibling = _sibling(name, parameter)
                makers[self._names.find(sibling) or sibling] = partial(_itself, tensor)
            bias = (layer.saved | layer.copies).get("bias")
            if bias and self._role(name) == "head" and _outer_bias(name) in makers:
                makers[_outer_bias(name)] = partial(_itself, bias)
            if "linear_bias" in layer.changes:
                makers[_sibling(name, "bias")] = partial(self._lora_bias, name, layer)
            if layer.changes or layer.unknown_key:
                makers[name] = partial(self._weight, name)
        config = dict(self.base.config)
        if self.no_base:
            makers.setdefault(self.table or _TABLE, partial(self._stored, _TABLE))
        if self.base_is_tied and self.table:
            makers |= {name: partial(self._weight, name) for name in makers if self.is_shared(name)}
            config["tie_word_embeddings"] = self._stays_tied
        needs_head = self.no_base or (self.base_is_tied and not self._stays_tied)
        if needs_head and self.settings.may_have_head and not self.head:
            makers[_HEAD] = partial(self._weight, _HEAD)
        adapted = LazyTensors(makers)
        return replace(
            self.base, format=FORMAT, tensors=adapted, config=self._resized(config, adapted)
        )

    @property
    def layers(self) -> Iterable[AdaptedLayer]:
        return self._acting.values()

    @property
    def table_layer(self) -> AdaptedLayer | None:
        return self._acting.get(self.table or "")

    @cached_property
    def unties(self) -> bool:
        """Whether modules that share the base's table now have different values."""
        if not self.base_is_tied or not self.table:
            return False
        # An encoder and a decoder may each use the table under a name of their own.
        sides = [
            layer
            for name, layer in self._acting.items()
            if name != self.table and self._role(name) == "token" and self.is_shared(name)
        ]
        return not self._stays_tied or any(each.has_lora or each.copies for each in sides)

    def tied_weight(self, name: str) -> StoredTensor:
        """The weight of a module that shares the base's table, and that the base does not store."""
        return self._weight(name if self.is_shared(name) else _HEAD)

    def _untouched(self, name: str) -> StoredTensor:
        """A tensor of the base that no layer of the adapter names, though one may still mean it."""
        tensor, is_table = self._stored(name), name in self._roles
        if self.settings.values.get("layer_replication") and re.search(NUMBERED_LAYER, name):
            return self._recipes.refused(tensor, AdaptedLayer(name), "layer_replication")
        for layer in self.unplaced if len(tensor.shape) > 1 else ():
            if not is_table or layer.shape in (tensor.shape, tensor.shape[::-1]):
                return self._recipes.in_doubt(tensor, name, layer)
        return tensor

    @cached_property
    def unplaced(self) -> list[AdaptedLayer]:
        """The layers that change a weight which the base has under no name that embcli knows."""
        return [
            layer
            for name, layer in self._acting.items()
            if layer.changes
            and name not in self.base.tensors
            and self._role(name) not in ("token", "head")
            and "weight" not in layer.saved | layer.copies
        ]

    def _is_unstored_head(self, path: str) -> bool:
        """A tied head is not in the checkpoint, and only its shape may show what it is."""
        shape, table = self._layers[path].shape, next(iter(self._named("token")), None)
        if self._is_module(path) or self._named("head") or re.search(NUMBERED_LAYER, path):
            return False
        if path.rpartition(".")[2] == "decoder" and self._layers[path].affects_weight:
            return True
        if not shape or not table or "table_a" in self._layers[path].changes:
            return False
        saved = [each.shape for other, each in self._layers.items() if other != path]
        with suppress(UnavailableError):
            rows, *width = self._stored(table).shape
            return [*shape[1:]] == width and (
                shape[0] == rows or (shape[0] > rows and shape in saved)
            )
        return False

    def _weight(self, name: str) -> StoredTensor:
        layer, is_head = self._acting.get(name) or AdaptedLayer(name), self._role(name) == "head"
        tensor = layer.copies.get("weight") or self._unadapted(name)
        sharing = self._sharing if self.is_shared(name) else [layer]
        if layer.unknown_key:
            return self._recipes.refused(tensor, layer, f"an adapter of type {self.settings.kind}")
        if (init := self.settings.rewriting_init) and "weight" not in layer.copies:
            rewritten = next((each for each in sharing if "linear_a" in each.changes), None)
            if rewritten and not any("weight" in each.saved for each in sharing):
                how = f"{init}, and did not save the base weight that results"
                return self._recipes.refused(tensor, rewritten, how)
        if tokens := self._tokens_for(name, layer):
            tensor = self._recipes.with_tokens(tensor, tokens)
        if not layer.has_lora:
            return tensor
        return self._recipes.with_lora(tensor, layer, lambda: not is_head and self._is_conv1d(name))

    def _is_conv1d(self, name: str) -> bool:
        """Whether an inner layer is stored as [inputs, outputs], as in GPT-2.

        peft resets its own setting when it meets a head, so go by the base: in the same block, a
        layer that is not square shows which of its axes the bias follows.
        """
        block = re.match(rf".*?{NUMBERED_LAYER}", name)
        for other in (each for each in self.base.tensors if block and each.startswith(block[0])):
            if other.endswith("weight") and (bias := _sibling(other, "bias")) in self.base.tensors:
                shape = self._stored(other).shape
                if len(set(shape)) == len(shape) == 2:
                    return self._stored(bias).shape == shape[1:]
        is_task_head = block is None and "model_type" in self.base.config
        return self.settings.stores_transposed and not is_task_head

    def _unadapted(self, name: str) -> StoredTensor:
        layers = [self._acting.get(name), *(self._sharing if self.is_shared(name) else ())]
        if saved := next((each for each in layers if each and "weight" in each.saved), None):
            return saved.saved["weight"]
        if name not in self.base.tensors and (self.is_shared(name) or self._role(name) == "token"):
            # A checkpoint holds one of the names of a shared parameter.
            name = next(iter(self._named("token")), name)
        return self._stored(name)

    def _lora_bias(self, name: str, layer: AdaptedLayer) -> StoredTensor:
        bias = _sibling(name, "bias")
        if "bias" not in layer.saved and bias not in self.base.tensors:
            bias = _outer_bias(name)
        if "bias" in layer.saved or bias in self.base.tensors:
            return self._recipes.with_lora_bias(
                layer.saved.get("bias") or self._stored(bias), layer
            )
        return self._recipes.with_lora_bias(None, layer)

    def _stored(self, name: str) -> StoredTensor:
        if name in self.base.tensors:
            return self.base.tensors[name]
        raise self.no_base or self._recipes.lacking(name)

    def _tokens_for(self, name: str, layer: AdaptedLayer) -> AdaptedLayer | None:
        """The layer whose trainable tokens replace rows of this weight."""
        if "tokens" in layer.changes and not self._repeats_table_tokens(name):
            return layer
        table = self.table_layer
        follows = self.is_shared(name) or layer.has_token_wrapper
        return table if table and follows and "tokens" in table.changes else None

    def _repeats_table_tokens(self, name: str) -> bool:
        """In a tied model, peft may save the table's trainable tokens again under the head."""
        table, layer = self.table_layer, self._acting[name]
        if not table or table is layer or "tokens" not in table.changes:
            return False
        ids, table_ids = (self.settings.token_ids(each.path) for each in (layer, table))
        return ids is None or (ids == table_ids and self.is_shared(name))

    @cached_property
    def base_is_tied(self) -> bool:
        tables = [name for name, role in self._roles.items() if role == "token"]
        tied = loads_tied(self.base, tables[0]) if tables else None
        if tied is not None or self.no_base:
            return bool(tied)
        has_head = self.head is not None or self.base.format == "gguf"
        return has_head and not self._named("head")

    @cached_property
    def _stays_tied(self) -> bool:
        table, head = (
            self._acting.get(name or "") or AdaptedLayer("") for name in (self.table, self.head)
        )
        if self._tokens_for(self.head or _HEAD, head) not in (None, table):
            return False
        own = [
            each.has_lora or each.unknown_key or "weight" in each.copies for each in (table, head)
        ]
        if not any(own):
            return True
        if self.settings.keeps_tying and "weight" in table.copies and not head.has_lora:
            return head.affects_weight  # peft saves the one copy under both names
        # DoRA scales the table's columns and the head's rows, so it cannot keep them equal.
        return all(own) and self.settings.keeps_tying and "magnitude" not in table.changes

    @cached_property
    def _sharing(self) -> list[AdaptedLayer]:
        return [layer for name, layer in self._acting.items() if self.is_shared(name)]

    def is_shared(self, name: str) -> bool:
        """Whether this weight is the base's tied parameter, before the adapter acts on it."""
        if not self.base_is_tied:
            return False
        if name in (self.table, self.head or _HEAD):
            return True
        return self._role(name) == "token" and name not in self.base.tensors

    def _resized(self, config: dict[str, Any], tensors: Mapping[str, StoredTensor]) -> Any:
        """The live model's configuration has the size of a table that the adapter resized."""
        with suppress(UnavailableError):
            if self.table and self.table in self.base.tensors:
                old, new = self._stored(self.table).shape[:1], tensors[self.table].shape[:1]
                return _with_size(config, *old, *new) if old and new and old != new else config
        return config

    def _weight_name(self, layer: AdaptedLayer) -> str:
        """The base's name for a layer's weight. Checkpoints and live models differ in prefixes."""
        name = f"{layer.path}.weight" if layer.path else "weight"
        if found := self._names.find(name):
            return found
        role = self._role(name)
        if role not in ROLES or not layer.affects_weight or len(self._named(role)) != 1:
            return name
        # Another spelling of the base's one table of that role, unless it is only the encoder's or
        # the decoder's use of a table that they share.
        [only] = self._named(role)
        is_one_side = role == "token" and has_part(name, _SIDE) and not has_part(only, _SIDE)
        rivals = [
            path
            for path, other in self._layers.items()
            if other.shape and self._role(f"{path}.weight") == role
        ]
        return name if is_one_side or len(rivals) > 1 else only

    def _is_module(self, path: str) -> bool:
        name = f"{path}.weight"
        return bool(self._names.find(name)) or self._role(name) in ROLES

    def _role(self, name: str) -> str | None:
        if name.removesuffix(".weight") in self._unstored_heads:
            return "head"
        rule = rule_for(name)
        return self._roles.get(name) or (rule.role if rule else None)

    def _named(self, role: str | None) -> list[str]:
        return [name for name, its_role in self._roles.items() if its_role == role]

    def _first(self, role: str) -> str | None:
        adapted = (name for name, layer in self._acting.items() if layer.affects_weight)
        names = [*self._named(role), *(name for name in adapted if self._role(name) == role)]
        return next(iter(names), None)


def _sibling(weight: str, parameter: str) -> str:
    return ".".join([*weight.split(".")[:-1], parameter])


def _outer_bias(weight: str) -> str:
    """BERT stores its head's bias one level up from the head."""
    return ".".join([*weight.split(".")[:-2], "bias"])


def _itself(tensor: StoredTensor) -> StoredTensor:
    return tensor


def _with_size(section: Mapping[str, Any], old: int, new: int) -> dict[str, Any]:
    return {
        key: _with_size(value, old, new)
        if isinstance(value, dict)
        else (new if (key, value) == ("vocab_size", old) else value)
        for key, value in section.items()
    }
