"""An adapter's tensors, grouped by the module of the model that they belong to.

A key is `base_model.model.`, a module's path and a suffix. peft wraps the modules that it adapts,
and the wrappers' names show in the keys: `lm_head.base_layer.weight`.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from embcli.core.contents import StoredTensor
from embcli.sources.adapters.settings import AdapterSettings

_PREFIX = "base_model.model."
_WRAPPERS = frozenset({"base_layer", "token_adapter", "modules_to_save", "original_module"})
# Checkpoints and live models differ in these parts of a name, and in the names of a norm's tensors.
_CONTAINERS = frozenset({"model", "vision_model", "transformer"})
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}
# Each suffix that embcli can apply, and its name in `Layer.changes`.
_CHANGES = {
    "lora_embedding_A": "table_a",
    "lora_embedding_B": "table_b",
    "lora_A.weight": "linear_a",
    "lora_B.weight": "linear_b",
    "lora_B.bias": "linear_bias",
    "lora_magnitude_vector": "magnitude",
    "lora_magnitude_vector.weight": "magnitude",
    "trainable_tokens_delta": "tokens",
}


@dataclass(eq=False)
class AdaptedLayer:
    path: str
    # By parameter name: the model's own values, saved along with the adapter.
    saved: dict[str, StoredTensor] = field(default_factory=dict)
    # By parameter name: the adapter's private copy, from `modules_to_save`.
    copies: dict[str, StoredTensor] = field(default_factory=dict)
    changes: dict[str, StoredTensor] = field(default_factory=dict)
    has_token_wrapper: bool = False
    unknown_key: str | None = None  # a tensor of this module that embcli cannot apply

    @property
    def has_lora(self) -> bool:
        return bool(self.changes.keys() - {"tokens"})

    @property
    def affects_weight(self) -> bool:
        return bool(self.changes or self.unknown_key or "weight" in self.saved | self.copies)

    @property
    def shape(self) -> tuple[int, ...] | None:
        """Of its weight, if its tensors show that. LoRA gives [outputs, inputs]."""
        if weight := (self.saved | self.copies).get("weight"):
            return weight.shape
        for kind in ("linear", "table"):
            if (a := self.changes.get(f"{kind}_a")) and (b := self.changes.get(f"{kind}_b")):
                return (*b.shape[:1], *a.shape[1:])
        return None

    def absorb(self, other: "AdaptedLayer") -> None:
        """Take in another name of the same module. Two changes to one weight are refused."""
        if other is not self:
            clash = other.path if self.changes and other.changes else None
            self.unknown_key = self.unknown_key or other.unknown_key or clash
            self.saved, self.copies = other.saved | self.saved, other.copies | self.copies
            if other.changes:
                self.path, self.changes = other.path, other.changes


class BaseNames:
    """Finds the name under which a checkpoint stores a tensor of the live model."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def find(self, name: str) -> str | None:
        if name in self._names:
            return name
        plain = _plain(name)
        # One of the two may lack the prefix of the model inside the task's model, such as `bert`.
        matches = self._by_plain_name.get(plain) or self._by_plain_name.get(("", *plain))
        if not matches and len(plain) > 2:
            matches = self._by_plain_name.get(plain[1:])
        return matches[0] if matches and len(matches) == 1 else None

    @cached_property
    def _by_plain_name(self) -> dict[tuple[str, ...], list[str]]:
        found: dict[tuple[str, ...], list[str]] = {}
        for name in self._names:
            plain = _plain(name)
            for key in (plain, ("", *plain[1:]))[: 2 if len(plain) > 2 else 1]:
                found.setdefault(key, []).append(name)
        return found


def _plain(name: str) -> tuple[str, ...]:
    return tuple(_OLD_NAMES.get(part, part) for part in name.split(".") if part not in _CONTAINERS)


def layers_of(
    tensors: Mapping[str, StoredTensor],
    settings: AdapterSettings,
    is_module: Callable[[str], bool],
    base: BaseNames,
) -> dict[str, AdaptedLayer]:
    """`is_module` says whether a path is known to be a module with a weight."""
    layers: dict[str, AdaptedLayer] = {}
    is_known_kind = settings.is_known_kind

    def layer(path: str) -> AdaptedLayer:
        return layers.setdefault(path, AdaptedLayer(path))

    for key, tensor in tensors.items():
        parts = key.removeprefix(_PREFIX).split(".")
        wrappers = _WRAPPERS.intersection(parts)
        name = ".".join(part for part in parts if part not in _WRAPPERS)
        path, _, parameter = name.rpartition(".")
        suffix = next((suffix for suffix in _CHANGES if name.endswith(f".{suffix}")), None)
        is_whole = "modules_to_save" in wrappers or settings.trains_whole(path)
        is_plain = "lora_" not in name and (parameter in ("weight", "bias") or base.find(name))
        if suffix and (is_known_kind or _CHANGES[suffix] == "tokens"):
            layer(name.removesuffix(f".{suffix}")).changes[_CHANGES[suffix]] = tensor
        elif not (is_plain and (is_known_kind or is_whole or wrappers or is_module(path))) and (
            owner := _owner(path, is_module)
        ):
            layer(owner).unknown_key = key
        else:
            is_copy = is_whole and "original_module" not in wrappers
            (layer(path).copies if is_copy else layer(path).saved)[parameter] = tensor
            layer(path).has_token_wrapper |= "token_adapter" in wrappers
    return layers


def targeted_layers(
    layers: dict[str, AdaptedLayer], settings: AdapterSettings, modules: Iterable[str]
) -> dict[str, AdaptedLayer]:
    """`layers`, and every module that an unknown kind of adapter acts on.

    Some kinds share their tensors among modules, so only the settings say which those are.
    """
    layers = dict(layers)
    for path in modules:
        if settings.targets(path):
            layer = layers.setdefault(path, AdaptedLayer(path))
            layer.unknown_key = layer.unknown_key or "target_modules"
    return layers


def _owner(path: str, is_module: Callable[[str], bool]) -> str | None:
    """The innermost module that a path lies in."""
    while path and not is_module(path):
        path = path.rpartition(".")[0]
    return path or None
