"""preprocessor_config.json: how a model wants its image resized, cropped and normalised.

Followed by hand, because transformers takes seconds to import and is only an extra. The arithmetic
is that of its pillow backend, and the tests compare the two.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from embcli.core import limits
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted

if TYPE_CHECKING:
    from PIL.Image import Image

Size = tuple[int, int]  # height and width

_BILINEAR = 2  # pillow's number for that filter
_STEPS = ("do_resize", "do_center_crop", "do_rescale", "do_normalize", "do_convert_rgb")
# These concern labels only.
_IDLE_STEPS = ("do_convert_annotations", "do_reduce_labels")


@dataclass(frozen=True)
class Preparation:
    """With no arguments: the image at its own size, with values from 0 to 1."""

    size: Size | None = None
    shortest_edge: int | None = None
    longest_edge: int | None = None
    resample: int = _BILINEAR
    crop: Size | None = None
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0.0,)
    spread: tuple[float, ...] = (1.0,)

    def resized(self, height: int, width: int) -> Size:
        if self.size or not self.shortest_edge:
            return self.size or (height, width)
        short, long = sorted((height, width))
        edge: float = self.shortest_edge
        if self.longest_edge and long / short * edge > self.longest_edge:
            edge = self.longest_edge * short / long
        if short == round(edge):
            return height, width
        short, long = max(1, round(edge)), int(edge * long / short)
        return (long, short) if width < height else (short, long)

    def final_size(self, image: Image) -> Size:
        return self.crop or self.resized(image.height, image.width)

    def apply(self, image: Image, channels: int) -> Values:
        """channels x height x width, in float32."""
        height, width = self.resized(image.height, image.width)
        limits.IMAGE_PIXELS.check(
            height * width, f"the image, resized to {width:,} x {height:,}", "Crop it first."
        )
        image = image.convert("L" if channels == 1 else "RGB").resize(
            (width, height), self.resample
        )
        if self.crop:
            top, left = (height - self.crop[0]) // 2, (width - self.crop[1]) // 2
            image = image.crop((left, top, left + self.crop[1], top + self.crop[0]))
        levels = (np.arange(256) * self.scale).astype(np.float32)
        pixels = levels[np.atleast_3d(np.asarray(image))]
        pixels -= np.array(self.mean[:channels], np.float32)
        pixels /= np.array(self.spread[:channels], np.float32)
        return np.ascontiguousarray(pixels.transpose(2, 0, 1))


def read_preparation(stated: Any, usual: Mapping[str, Any], name: str) -> Preparation:
    """`usual` holds what the model's kind of preprocessor does where its file is silent."""
    if not isinstance(stated, dict):
        raise EmbcliError(f"{name} is not a JSON object", "Get the file again.")
    settings = {**usual, **{key: value for key, value in stated.items() if value is not None}}
    for key, value in settings.items():
        is_other_step = key.startswith("do_") and key not in (*_STEPS, *_IDLE_STEPS)
        if value and (is_other_step or key == "crop_pct") and usual.get(key) != value:
            raise EmbcliError(
                f"{name} asks for {quoted(key)}, a step that embcli cannot follow",
                "Do that step to the image first, and take the setting out of a copy of the model.",
            )
    fields: dict[str, Any] = {}
    try:
        if settings["do_resize"]:
            fields |= _resizing(settings["size"], settings["default_to_square"])
            fields["resample"] = _whole(settings["resample"], 0, 5)
        if settings["do_center_crop"]:
            fields["crop"] = _resizing(settings["crop_size"], square=True)["size"]
        fields["scale"] = _numbers(settings["rescale_factor"])[0] if settings["do_rescale"] else 1
        if settings["do_normalize"]:
            fields["mean"] = _numbers(settings["image_mean"], least=-1e6)
            fields["spread"] = _numbers(settings["image_std"])
    except (KeyError, TypeError, ValueError):
        raise EmbcliError(
            f"{name} has a size, a filter or a normalisation that embcli cannot follow",
            "Check its size, crop_size, resample, rescale_factor, image_mean and image_std.",
        ) from None
    return Preparation(**fields)


def _resizing(size: Any, square: bool) -> dict[str, Any]:
    match size:
        case {"height": int(height), "width": int(width)} | [height, width]:
            return {"size": (_whole(height), _whole(width))}
        case {"shortest_edge": shortest}:
            longest = size.get("longest_edge")
            return {"shortest_edge": _whole(shortest), "longest_edge": longest and _whole(longest)}
    return {"size": (_whole(size),) * 2} if square else {"shortest_edge": _whole(size)}


def _whole(value: Any, least: int = 1, most: int = 1 << 20) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(value)
    return value


def _numbers(value: Any, least: float = 1e-12) -> tuple[float, ...]:
    """One for all channels, or one for each."""
    values = value if isinstance(value, list) else [value]
    if len(values) not in (1, 3) or not all(least <= number <= 1e6 for number in values):
        raise ValueError(value)
    return tuple(map(float, values))
