"""FP8 with scales, and compressed-tensors. Both keep `weight_scale` beside a weight's codes."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

from embcli.core.contents import StoredTensor
from embcli.core.wording import shape_text
from embcli.formats.quantised.matrix import (
    Recipe,
    UndecodableError,
    float8_levels,
    integer_levels,
    small_float_levels,
)

Settings = Mapping[str, Any]
_FLOATS = ("float16", "bfloat16", "float32")
# Each packed float format: the type of its scales, the values in a group, and the bits of a value.
_PACKED_FLOATS = {
    "nvfp4": ("float8_e4m3fn", 16, 4),
    "mxfp4": ("uint8", 32, 4),
    "mxfp6": ("uint8", 32, 6),
}


def recipe_for(parts: Mapping[str, StoredTensor], settings: Settings) -> Recipe:
    """`parts` has one module's tensors, by the last part of their names."""
    # Despite its name, weight_scale_inv is multiplied too.
    scales = parts.get("weight_scale") or parts.get("weight_scale_inv")
    codes = parts.get("weight_packed") or parts["weight"]
    if scales is None:
        raise UndecodableError("they have no weight_scale")
    if not (scales.dtype in (*_FLOATS, "uint8") or scales.dtype.startswith("float8")):
        raise UndecodableError(f"their scales are {scales.dtype}")
    if len(codes.shape) != 2 or 0 in codes.shape:
        raise UndecodableError("they are not a matrix")
    if "weight_packed" not in parts:
        recipe = _unpacked(codes, scales, settings)
    elif codes.dtype == "int32" and "weight_shape" in parts:
        recipe = _packed_integers(codes, scales, parts["weight_shape"], settings)
    else:
        recipe = _packed_floats(codes, scales)
    recipe = recipe._replace(
        block=_block(recipe.shape, scales.shape, settings),
        # A scale of one byte is a power of two.
        scale_levels=float8_levels("float8_e8m0fnu") if scales.dtype == "uint8" else None,
        zero_points=parts.get("weight_zero_point"),
        global_scale=parts.get("weight_global_scale"),
    )
    _check_optional_parts(recipe)
    return recipe


def _unpacked(codes: StoredTensor, scales: StoredTensor, settings: Settings) -> Recipe:
    # Other libraries store int8 under the same names, but transposed, packed or to be divided.
    is_int8 = codes.dtype == "int8" and settings.get("quant_method") == "compressed-tensors"
    if not (is_int8 or codes.dtype.startswith("float8")):
        raise UndecodableError(
            "they are neither FP8 nor compressed-tensors"
            if settings.get("quant_method")
            else "no config.json says which library wrote them"
        )
    return Recipe(f"scaled-{codes.dtype}", codes.shape, codes, scales)


def _packed_integers(
    codes: StoredTensor, scales: StoredTensor, stated_shape: StoredTensor, settings: Settings
) -> Recipe:
    rows, words = codes.shape
    width = _width_from_groups(words, scales.shape, settings) or _read_width(stated_shape, rows)
    fitting = [bits for bits in range(1, 9) if _blocks_in(width * bits, 32) == words]
    # Several bit widths may fit: in a row of under 32 values, or in files from older versions,
    # which left the end of each word unused if the bits did not divide 32.
    if stated := [scheme.get("num_bits") for scheme in _schemes(settings)]:
        fitting = [bits for bits in fitting if bits in stated]
    if len(fitting) != 1:
        raise UndecodableError("their shape does not show how many bits each has")
    levels = integer_levels(fitting[0], signed=True)
    return Recipe(f"scaled-int{fitting[0]}", (rows, width), codes, scales, levels=levels)


def _width_from_groups(words: int, scales_shape: tuple[int, ...], settings: Settings) -> int | None:
    """The width, from the scales' shape. Reading `weight_shape` would cost a request on the hub."""
    schemes = _schemes(settings)
    if len(schemes) != 1 or len(scales_shape) != 2:
        return None
    bits, group_size = schemes[0].get("num_bits"), schemes[0].get("group_size")
    if type(bits) is not int or type(group_size) is not int or group_size < 1:
        return None
    width = scales_shape[1] * group_size
    return width if width * bits == 32 * words else None


def _read_width(stated_shape: StoredTensor, rows: int) -> int:
    is_pair = stated_shape.shape == (2,) and stated_shape.dtype in ("int32", "int64")
    stated_rows, width = stated_shape.to_array().tolist() if is_pair else (0, 0)
    if stated_rows != rows or width < 1:
        raise UndecodableError("weight_shape does not fit them")
    return int(width)


def _packed_floats(codes: StoredTensor, scales: StoredTensor) -> Recipe:
    rows, row_bytes = codes.shape
    for name, (scale_dtype, group_size, bits) in _PACKED_FLOATS.items():
        groups, rest = divmod(8 * row_bytes, bits * group_size)
        fits = not rest and (scales.shape, scales.dtype) == ((rows, groups), scale_dtype)
        if fits and codes.dtype == "uint8":
            shape = (rows, groups * group_size)
            return Recipe(name, shape, codes, scales, levels=small_float_levels(bits))
    raise UndecodableError("they are packed, but not as integers, NVFP4, MXFP4 or MXFP6")


def _block(
    shape: tuple[int, ...], scales_shape: tuple[int, ...], settings: Settings
) -> tuple[int, int]:
    """The rows and columns that share one scale. Blocks at the edges may be smaller."""
    rows, width = shape
    grid = (*scales_shape, 1, 1)[: max(2, len(scales_shape))]
    is_flat_but_not_by_row = len(scales_shape) == 1 and grid[0] not in (1, rows)
    if len(grid) == 2 and 0 not in grid and not is_flat_but_not_by_row:
        for height, length in _stated_blocks(settings):
            if (_blocks_in(rows, height), _blocks_in(width, length)) == grid:
                return height, length
        # Without a stated size, 192 rows in 2 blocks could be 96 and 96, or 128 and 64.
        if all(map(_divides_plainly, shape, grid)) or (grid[0] == rows and not width % grid[1]):
            return rows // grid[0], width // grid[1]
    raise UndecodableError(
        f"no block size in config.json fits {shape_text(shape)} values to "
        f"{shape_text(scales_shape)} scales"
    )


def _divides_plainly(size: int, blocks: int) -> bool:
    """True for one block, or for equal blocks whose size is a power of two."""
    return blocks == 1 or (size % blocks == 0 and (size // blocks).bit_count() == 1)


def _stated_blocks(settings: Settings) -> Iterator[tuple[int, int]]:
    schemes = _schemes(settings)
    for block in (settings.get("weight_block_size"), *(s.get("block_structure") for s in schemes)):
        match block:
            case [int(height), int(length)] if all(0 < size < 1 << 20 for size in block):
                yield height, length


def _schemes(settings: Settings) -> list[Settings]:
    """compressed-tensors' settings for each group of weights."""
    groups = settings.get("config_groups")
    values = groups.values() if isinstance(groups, dict) else ()
    schemes = [group.get("weights") for group in values if isinstance(group, dict)]
    return [scheme for scheme in schemes if isinstance(scheme, dict)]


def _check_optional_parts(recipe: Recipe) -> None:
    if recipe.global_scale and prod(recipe.global_scale.shape) != 1:
        raise UndecodableError("weight_global_scale is not one number")
    if recipe.dtype == "nvfp4" and not recipe.global_scale:
        raise UndecodableError("they have no weight_global_scale")
    if recipe.zero_points is None:
        return
    expected = recipe.scales.shape
    if recipe.zero_points.dtype == "int32" and recipe.levels is not None:
        bits = len(recipe.levels).bit_length() - 1
        is_by_row = len(expected) == 2 and expected[0] == recipe.shape[0]
        expected = (_blocks_in(expected[0] * bits, 32), expected[1]) if is_by_row else (-1,)
    if recipe.zero_points.shape != expected:
        raise UndecodableError("weight_zero_point does not fit their scales")


def _blocks_in(size: int, block_size: int) -> int:
    return -(-size // block_size)
