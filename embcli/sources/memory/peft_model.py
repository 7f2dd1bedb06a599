"""A live model that peft has adapted: the weights that its layers compute with.

peft replaces a module by a wrapper that holds it, and each wrapper's state decides what it does:
which adapters are active, and whether they are merged or disabled. Reading that state also covers
what no saved configuration records, such as a scale that was changed after loading.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from peft.tuners import lora
from peft.tuners.trainable_tokens import TrainableTokensLayer
from peft.tuners.tuners_utils import BaseTuner, BaseTunerLayer
from peft.utils import ModulesToSaveWrapper
from torch import nn

from embcli.core.contents import StoredTensor
from embcli.sources.adapters.layers import AdaptedLayer
from embcli.sources.adapters.recipes import Recipes
from embcli.sources.adapters.settings import AdapterSettings
from embcli.sources.memory.arrays import of_tensor

# The variants of LoRA whose layers compute W + s B A, or DoRA's scaling of that.
_KNOWN_VARIANTS = ("Dora", "MiCA", "Velora")


def base_model(model: Any) -> Any:
    """The model inside a PeftModel, whose tensors have the names that a checkpoint gives them."""
    if hasattr(type(model), "get_base_model"):
        return model.get_base_model()
    tuner = getattr(model, "base_model", None)  # of a PeftMixedModel
    return next((each.model for each in (model, tuner) if isinstance(each, BaseTuner)), model)


def is_wrapper(module: nn.Module) -> bool:
    return _wrapped(module) is not None


def modules_in_use(module: nn.Module, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Like `named_modules`, except that a wrapper and the module that it calls share a path."""
    yield path, module
    if (inner := _wrapped(module)) is not None:
        yield from modules_in_use(inner, path)
        return
    for name, child in module._modules.items():
        if child is not None:
            yield from modules_in_use(child, _joined(path, name))


def unadapted_weights(model: nn.Module) -> dict[str, Any]:
    """The state dict without the adapters' own tensors, and with no wrapper in its names."""
    return {
        _joined(path, key): value
        for path, module in modules_in_use(model)
        if not is_wrapper(module)
        for key, value in module.state_dict().items()
        if "." not in key
    }


def adapted(
    model: nn.Module, tensors: Mapping[str, StoredTensor], name: str
) -> dict[str, StoredTensor]:
    """`tensors` with the active adapters applied. Nothing is computed until a tensor is read."""
    result = dict(tensors)
    for path, layer in reversed(list(modules_in_use(model))):  # inner wrappers act first
        if not isinstance(layer, BaseTunerLayer):
            continue
        if problem := _why_unsupported(layer):
            recipes, prefix = _recipes(name), _joined(path, "")
            for key in [key for key in result if key.startswith(prefix)]:
                result[key] = recipes.refused(result[key], AdaptedLayer(path), problem)
            continue
        for adapter in _acting_adapters(layer):
            _apply(layer, adapter, path, result, name)
    return result


def unties_head(model: Any) -> bool:
    """Whether the adapters give the token table and the head different values."""
    try:
        ends = model.get_input_embeddings(), model.get_output_embeddings()
    except (AttributeError, NotImplementedError):
        return False
    if any(end is None for end in ends):
        return False
    return _weight_identity(ends[0]) != _weight_identity(ends[1])


def _wrapped(module: Any) -> Any:
    if isinstance(module, BaseTunerLayer):
        return getattr(module, "base_layer", None)
    if isinstance(module, ModulesToSaveWrapper):
        active, copies = module.active_adapters, module.modules_to_save
        has_copy = active and not module.disable_adapters and all(each in copies for each in active)
        return copies[active[0]] if has_copy else module.original_module
    tokens = module._modules.get("token_adapter")
    return tokens if isinstance(tokens, TrainableTokensLayer) else None


def _acting_adapters(layer: Any) -> list[str]:
    """The adapters that a layer adds to its stored weight. A merged one is in that weight."""
    if layer.disable_adapters or layer.merged:
        return []
    stores = [getattr(layer, store) for store in layer.adapter_layer_names]
    return [each for each in layer.active_adapters if any(each in store for store in stores)]


def _why_unsupported(layer: Any) -> str | None:
    if layer.disable_adapters and layer.merged:
        return "an adapter that is both merged and disabled"
    adapters = _acting_adapters(layer)
    if not adapters or isinstance(layer, TrainableTokensLayer):
        return None
    if not isinstance(layer, lora.Linear | lora.Embedding):
        return f"a layer of type {type(layer).__module__}.{type(layer).__name__}"
    for adapter in adapters:
        variant = getattr(layer, "lora_variant", {}).get(adapter)
        if variant and not type(variant).__name__.startswith(_KNOWN_VARIANTS):
            return type(variant).__name__
        if layer.use_dora.get(adapter) and len(adapters) > 1:
            return "DoRA and another adapter at once"
    return None


def _changes(layer: Any, adapter: str) -> dict[str, Any]:
    """An adapter's parameters in one layer, by their names in `Layer.changes`."""
    if isinstance(layer, TrainableTokensLayer):
        return {"tokens": layer.trainable_tokens_delta[adapter]}
    if isinstance(layer, lora.Embedding):
        a, b = layer.lora_embedding_A[adapter], layer.lora_embedding_B[adapter]
        changes = {"table_a": a, "table_b": b}
    else:
        a, b = layer.lora_A[adapter], layer.lora_B[adapter]
        changes = {"linear_a": a.weight, "linear_b": b.weight, "linear_bias": b.bias}
    if layer.use_dora.get(adapter):
        changes["magnitude"] = layer.lora_magnitude_vector[adapter].weight
    return {kind: value for kind, value in changes.items() if value is not None}


def _apply(
    layer: Any, adapter: str, path: str, tensors: dict[str, StoredTensor], name: str
) -> None:
    weight, bias = _joined(path, "weight"), _joined(path, "bias")
    changes = {
        kind: of_tensor(value, f"the adapter of {weight} in {name}")
        for kind, value in _changes(layer, adapter).items()
    }
    described = AdaptedLayer(path, changes=changes)
    if "tokens" in changes:
        recipes = _recipes(name, token_indices=list(map(int, layer.token_indices[adapter])))
        tensors[weight] = recipes.with_tokens(tensors[weight], described)
        return
    rank = layer.r[adapter]
    recipes = _recipes(name, r=rank, lora_alpha=float(layer.scaling[adapter]) * rank)
    is_conv1d = type(layer.get_base_layer()).__name__ == "Conv1D"
    tensors[weight] = recipes.with_lora(tensors[weight], described, lambda: is_conv1d)
    if "linear_bias" in changes:
        tensors[bias] = recipes.with_lora_bias(tensors.get(bias), described)


def _weight_identity(module: Any) -> object:
    """A key that is equal for two modules only if their weights come from the same memory."""
    if (inner := _wrapped(module)) is None:
        return module.weight.data_ptr() if hasattr(module, "weight") else None
    found = _weight_identity(inner)
    if isinstance(module, BaseTunerLayer):
        if _why_unsupported(module):
            return id(module)
        for adapter in _acting_adapters(module):
            changes = _changes(module, adapter)
            changes.pop("linear_bias", None)
            if "magnitude" in changes:  # DoRA scales the table's columns, and the head's rows
                return id(module)
            memory = {value.data_ptr() for value in changes.values()}
            found = (found, memory, getattr(module, "scaling", {}).get(adapter))
    return found


def _recipes(name: str, **settings: Any) -> Recipes:
    return Recipes(name, AdapterSettings(settings, f"the adapter of {name}"), no_cache=True)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
