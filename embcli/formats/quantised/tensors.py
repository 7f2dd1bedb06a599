"""A checkpoint's tensors, with each quantised weight and its scales shown as one tensor."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from embcli.core.contents import StoredTensor, Undecoded
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.formats.quantised import mlx, scaled
from embcli.formats.quantised.matrix import Recipe, UndecodableError, decoded_tensor

# The last parts of the names of a quantised weight's tensors.
_CODES = ("weight_packed", "weight")
_SCALES = ("scales", "weight_scale", "weight_scale_inv")
_KNOWN = (*_CODES, *_SCALES, "biases", "weight_shape", "weight_zero_point", "weight_global_scale")
# Any other tensor whose name starts like this changes the values in a way that is not known here.
_AFFECTS_WEIGHT = ("weight_", "global_scale", "g_idx", "zeros", "qzeros")
_CODE_TYPES = ("int", "uint", "float8", "f4", "float4")
_NOT_YET_QUANTISED = "it was saved before it was quantised, and the model rounds it as it runs"


class DecodedTensors(Mapping[str, StoredTensor]):
    """A quantised weight is listed once, as `MODULE.weight`, with the shape of its values.

    Its scales and other parts are not listed, but can still be had by their own names.
    """

    def __init__(self, stored: Mapping[str, StoredTensor], config: Mapping[str, Any]) -> None:
        self._stored, self._settings = stored, _settings_in(config)
        self._decoded: dict[str, StoredTensor] = {}
        by_module: dict[str, dict[str, str]] = {}
        for name in stored:
            part = name.rpartition(".")[2]
            if part in _KNOWN or part.startswith(_AFFECTS_WEIGHT):
                by_module.setdefault(name.removesuffix(part), {})[part] = name
        # For each quantised weight, the full names of its parts.
        self._weights = {
            f"{module}weight": parts
            for module, parts in by_module.items()
            if self._is_quantised(parts)
        }

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._weights or name in self._stored

    def __getitem__(self, name: str) -> StoredTensor:
        if name not in self._weights:
            return self._stored[name]
        if name not in self._decoded:
            self._decoded[name] = self._decode(name)
        return self._decoded[name]

    @cached_property
    def _names(self) -> list[str]:
        listed_as = {part: name for name, parts in self._weights.items() for part in parts.values()}
        return list(dict.fromkeys(listed_as.get(name, name) for name in self._stored))

    def _is_quantised(self, parts: dict[str, str]) -> bool:
        if "weight_packed" in parts:
            return True
        if "weight" not in parts or not any(part in parts for part in _SCALES):
            return False
        # Asking for a type opens its shard, so do that only if the configuration does not say.
        if self._settings:
            return True
        try:
            return self._stored[parts["weight"]].dtype.startswith(_CODE_TYPES)
        except EmbcliError:
            return True  # A missing shard is an error only when its tensor is asked for.

    def _decode(self, name: str) -> StoredTensor:
        """What cannot be decoded is given as its codes, marked so that it is refused if chosen."""
        names = self._weights[name]
        codes = self._stored[next(names[part] for part in _CODES if part in names)]
        if not codes.dtype.startswith(_CODE_TYPES):
            return replace(codes, undecoded=Undecoded(None, _NOT_YET_QUANTISED))
        try:
            return decoded_tensor(self._recipe(name, names))
        except UndecodableError as error:
            scale = next((names[part] for part in _SCALES if part in names), None)
            return replace(codes, undecoded=Undecoded(scale, str(error)))

    def _recipe(self, name: str, names: dict[str, str]) -> Recipe:
        for part, full_name in names.items():
            if part not in _KNOWN:
                raise UndecodableError(f"they also depend on {quoted(full_name, 200)}")
        parts = {part: self._stored[full_name] for part, full_name in names.items()}
        if "scales" in parts and "weight" in parts:
            return mlx.recipe_for(name.removesuffix(".weight"), parts, self._settings)
        return scaled.recipe_for(parts, self._settings)


def _settings_in(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The part of config.json that describes the quantisation. MLX has its own key for it."""
    for section in (config, config.get("text_config")):
        for key in ("quantization", "quantization_config", "compression_config"):
            if isinstance(section, dict) and isinstance(found := section.get(key), dict) and found:
                return found
    return {}
