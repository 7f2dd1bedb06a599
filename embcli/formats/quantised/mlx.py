"""MLX: `weight` holds codes packed into uint32, and `scales` has a number for each group of them.

In the affine mode a value is code x scale + bias. The float modes have no biases, and each of
their scales is one byte.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from embcli.core.contents import StoredTensor
from embcli.core.wording import shape_text
from embcli.formats.quantised.matrix import (
    Recipe,
    UndecodableError,
    float8_levels,
    integer_levels,
    small_float_levels,
)


class _Layout(NamedTuple):
    mode: str
    bits: int
    group_size: int


_AFFINE = [
    _Layout("affine", bits, size) for bits in (1, 2, 3, 4, 5, 6, 8) for size in (32, 64, 128)
]
# Each float mode, with the type that its scales encode.
_FLOAT = {
    _Layout("mxfp4", 4, 32): "float8_e8m0fnu",
    _Layout("mxfp8", 8, 32): "float8_e8m0fnu",
    _Layout("nvfp4", 4, 16): "float8_e4m3fn",
}


def recipe_for(
    module: str, parts: Mapping[str, StoredTensor], settings: Mapping[str, Any]
) -> Recipe:
    """`parts` has the module's tensors, by the last part of their names."""
    codes, scales, biases = parts["weight"], parts["scales"], parts.get("biases")
    is_affine = biases is not None and scales.dtype in ("float16", "bfloat16", "float32")
    if codes.dtype != "uint32" or not (is_affine or (scales.dtype == "uint8" and not biases)):
        raise UndecodableError("their types are not those that MLX writes")
    same_rows = len(codes.shape) > 1 and codes.shape[:-1] == scales.shape[:-1]
    if not same_rows or 0 in codes.shape or (biases and biases.shape != scales.shape):
        raise UndecodableError(f"the scales' shape, {shape_text(scales.shape)}, does not fit them")
    groups, row_bits = scales.shape[-1], 32 * codes.shape[-1]
    layouts = _AFFINE if is_affine else list(_FLOAT)
    fitting = [each for each in layouts if each.bits * each.group_size * groups == row_bits]
    mode, bits, group_size = layout = _stated_layout(fitting, settings, module)
    shape, block = (*codes.shape[:-1], groups * group_size), (1, group_size)
    if is_affine:
        levels = integer_levels(bits, signed=False)
        return Recipe(f"mlx-int{bits}", shape, codes, scales, block, levels, biases=biases)
    levels = small_float_levels(4) if bits == 4 else float8_levels("float8_e4m3fn")
    return Recipe(f"mlx-{mode}", shape, codes, scales, block, levels, float8_levels(_FLOAT[layout]))


def _stated_layout(fitting: list[_Layout], settings: Mapping[str, Any], module: str) -> _Layout:
    """Shapes alone may not tell: 4 bits in groups of 64 look like 8 bits in groups of 32."""
    own = settings.get(module)
    stated = own if isinstance(own, dict) else settings
    agreeing = [
        layout
        for layout in fitting
        if all(stated.get(key) in (None, value) for key, value in layout._asdict().items())
    ]
    if len(agreeing) == 1:
        return agreeing[0]
    if agreeing:
        raise UndecodableError(
            "MLX gives their bits and group size in config.json, which must be beside "
            "model.safetensors"
        )
    against = "the MLX settings in config.json" if fitting else "any of MLX's modes"
    raise UndecodableError(f"their shape does not fit {against}")
