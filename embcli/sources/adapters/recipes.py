"""How one tensor of the adapted model is computed from a base tensor and a layer's changes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from embcli.core import dtypes
from embcli.core.contents import StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted, visible
from embcli.core.matrix import Matrix
from embcli.core.messages import option
from embcli.core.wording import shape_text
from embcli.sources.adapters import matrices
from embcli.sources.adapters.layers import AdaptedLayer
from embcli.sources.adapters.settings import NUMBERED_LAYER, AdapterSettings
from embcli.sources.folders import UnavailableError
from embcli.sources.memory.arrays import MemoryMatrix

_MERGE = "Merge it with peft's merge_and_unload(), save that model, and open its folder."


@dataclass(frozen=True)
class Recipes:
    """Each method gives a new tensor. Its checks and its reads wait until it is opened."""

    source: str
    settings: AdapterSettings
    no_cache: bool

    def with_tokens(self, base: StoredTensor, layer: AdaptedLayer) -> StoredTensor:
        rows = layer.changes["tokens"]
        dtype = base.dtype if base.dtype == rows.dtype else _sum_type(base, rows)

        def build() -> Matrix:
            ids = self.settings.token_ids(layer.path) or []
            self._require_real_values(base, layer)
            if not ids or rows.shape[:1] != (len(ids),):
                raise self.settings.damaged("does not list one ID for each trained token")
            if rows.shape[1:] != base.shape[1:] or not all(0 <= i < base.shape[0] for i in ids):
                raise self._misfit(base, layer, (max(ids) + 1, *rows.shape[1:]))
            return matrices.ReplacedRows(base.open(), np.array(ids), rows.open(), dtype)

        return _computed(base, dtype, build)

    def with_lora(
        self, base: StoredTensor, layer: AdaptedLayer, is_conv1d: Callable[[], bool]
    ) -> StoredTensor:
        dtype = _sum_type(base, *layer.changes.values())
        build = partial(self._lora, base, layer, is_conv1d, dtype)
        # Only a table is kept open. A merge opens every layer, and must not hold them all.
        return _computed(base, dtype, cache(build) if "table_a" in layer.changes else build)

    def with_lora_bias(self, base: StoredTensor | None, layer: AdaptedLayer) -> StoredTensor:
        added = layer.changes["linear_bias"]
        dtype = _sum_type(base or added, added)

        def build() -> Matrix:
            if base and added.shape != base.shape:
                raise self._misfit(base, layer, added.shape)
            scale = self.settings.scale(layer.path, self._factors(layer)[0].shape[0])
            bias = scale * added.open().to_array() + (base.open().to_array() if base else 0)
            return MemoryMatrix(bias.astype(dtype), dtype)

        return _computed(added, dtype, build)

    def lacking(self, name: str) -> UnavailableError:
        return UnavailableError(
            f"{self.source} changes {quoted(name, 200)}, and its base has no such tensor",
            f"Name the model that it was trained on with {option('base', 'SOURCE')}.",
        )

    def refused(self, base: StoredTensor, layer: AdaptedLayer, how: str) -> StoredTensor:
        def build() -> Matrix:
            raise self._unsupported(layer, how)

        return _computed(base, base.dtype, build)

    def in_doubt(self, base: StoredTensor, name: str, layer: AdaptedLayer) -> StoredTensor:
        def build() -> Matrix:
            raise EmbcliError(
                f"{self.source} changes {quoted(layer.path, 200)}, which its base has under no "
                f"name that embcli knows, so it may be {quoted(name, 200)}",
                f"If {option('base')} is right: {_MERGE}",
            )

        return _computed(base, base.dtype, build)

    def _lora(
        self, base: StoredTensor, layer: AdaptedLayer, is_conv1d: Callable[[], bool], dtype: str
    ) -> Matrix:
        self._require_real_values(base, layer)
        is_table = "table_a" in layer.changes
        if not is_table and self.settings.other_formula:
            raise self._unsupported(layer, self.settings.other_formula)
        if self.settings.targets_parameter_of(layer.path):
            raise self._unsupported(layer, "target_parameters")
        a, b = self._factors(layer)
        scale, shape = self.settings.scale(layer.path, a.shape[0]), (b.shape[0], a.shape[1])
        # B A is [outputs, inputs]. A table is stored the other way round, as is GPT-2's Conv1D.
        is_transposed = is_table or (base.shape == shape[::-1] and is_conv1d())
        if base.shape != (shape[::-1] if is_transposed else shape):
            raise self._misfit(base, layer, shape[::-1] if is_table else shape)
        left = matrices.transposed(a, self.no_cache) if is_transposed else b.open()
        right = (b.to_array().T if is_transposed else a.to_array()).astype(np.float64)
        # float64 keeps a row's rounding independent of which rows are read with it. An inner
        # layer of 16 bits is read whole, by a merge, for which float32 is fine enough and faster.
        is_narrow = base.dtype in ("float16", "bfloat16") and re.search(NUMBERED_LAYER, layer.path)
        right = (scale * right).astype(np.float32 if is_narrow and not is_table else np.float64)
        summed = matrices.LowRankSum(base.open(), left, right, dtype)
        magnitude = layer.changes.get("magnitude")
        if magnitude is None:
            if self.settings.values.get("use_dora"):
                raise self.settings.damaged("sets use_dora, and the weights hold no magnitudes")
            return summed
        if magnitude.shape != shape[:1]:
            raise self._misfit(base, layer, magnitude.shape)
        if not is_transposed:
            return matrices.RowsToLength(summed, magnitude.to_array())
        identity = None if self.no_cache else _identity(scale, base, a, b)
        return matrices.ColumnsToLength(summed, magnitude.to_array(), self.source, identity)

    def _factors(self, layer: AdaptedLayer) -> tuple[StoredTensor, StoredTensor]:
        kind = "table" if "table_a" in layer.changes else "linear"
        a, b = layer.changes.get(f"{kind}_a"), layer.changes.get(f"{kind}_b")
        if a and b and (len(a.shape), len(b.shape)) != (2, 2):
            raise self._unsupported(layer, "LoRA on a convolution")
        if not a or not b or a.shape[0] != b.shape[1] or not all((*a.shape, *b.shape)):
            raise EmbcliError(
                f"{self.source} has no matching LoRA matrices A and B for "
                f"{quoted(layer.path, 200)}",
                "If it was trained with DeepSpeed ZeRO-3 or FSDP, gather the weights and save it "
                "again.",
            )
        return a, b

    def _require_real_values(self, base: StoredTensor, layer: AdaptedLayer) -> None:
        if base.dtype.startswith(("int", "uint", "float8")):
            raise EmbcliError(
                f"the base of {self.source} holds {quoted(layer.path, 200)} as {base.dtype} codes",
                f"Name an unquantised or GGUF copy with {option('base', 'SOURCE')}.",
            )

    def _misfit(
        self, base: StoredTensor, layer: AdaptedLayer, shape: tuple[int, ...]
    ) -> EmbcliError:
        return EmbcliError(
            f"{self.source} does not fit its base: {quoted(layer.path, 200)} needs "
            f"{shape_text(shape)}, and the base has {shape_text(base.shape)}",
            f"Name the model that it was trained on with {option('base', 'SOURCE')}. If tokens "
            "were added, that is the model after its table was resized.",
        )

    def _unsupported(self, layer: AdaptedLayer, how: str) -> EmbcliError:
        return EmbcliError(
            f"{self.source} changes {quoted(layer.path, 200)} with {visible(how)}, which embcli "
            "cannot apply",
            _MERGE,
        )


def _computed(base: StoredTensor, dtype: str, build: Callable[[], Matrix]) -> StoredTensor:
    return StoredTensor(base.shape, dtype, base.stored_bytes, build)


def _sum_type(*tensors: StoredTensor) -> str:
    return np.result_type(*(dtypes.value_type(tensor.dtype) for tensor in tensors)).name


def _identity(scale: float, *tensors: StoredTensor) -> str | None:
    """Changes whenever the sum of the base and the LoRA product may have. None if unknown."""
    parts = [tensor.open_bytes and tensor.open_bytes().identity for tensor in tensors]
    return repr((scale, parts)) if all(parts) else None
