"""An image file as upright 8-bit RGB."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np

from embcli.core import limits
from embcli.core.errors import EmbcliError, damaged, require_extra
from embcli.core.notices import note
from embcli.storage.blob import Blob

if TYPE_CHECKING:
    from PIL.Image import Image

# Raster formats only: pillow would hand an EPS file to Ghostscript, which runs it as a program.
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP", "PPM")
_SHRINK = "Scale the image down first."


def read_image(file: Blob) -> Image:
    pillow = require_extra("PIL.Image", "image", "reading an image")
    from PIL import ImageOps

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Opening reads only the header, so the size is known before any pixel is decoded.
            image = pillow.open(file.stream(), formats=_FORMATS)
            where = f"{file.name} is {image.width:,} x {image.height:,}"
            limits.IMAGE_PIXELS.check(image.width * image.height, where, _SHRINK)
            if getattr(image, "is_animated", False):
                note("using the first of its frames", file.name)
            return _as_rgb(ImageOps.exif_transpose(image), file.name)
    except pillow.DecompressionBombError:
        raise limits.IMAGE_PIXELS.error(file.name, _SHRINK) from None
    except pillow.UnidentifiedImageError:
        raise EmbcliError(
            f"{file.name} is not an image that embcli reads, or its start is damaged",
            "Give a PNG, JPEG, GIF, BMP, TIFF, WebP or PPM file.",
        ) from None
    except (EmbcliError, MemoryError):
        raise
    except Exception as error:  # pillow's decoders raise a dozen kinds
        raise damaged(file.name, str(error)) from error


def _as_rgb(image: Image, name: str) -> Image:
    from PIL.Image import alpha_composite, fromarray, new

    if image.mode.startswith(("I", "F")):
        # pillow would clip these at 255, and turn most of a 16-bit image white.
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise EmbcliError(
                f"{name} has values outside 0 to {white:,}, so its white is unknown",
                "Save it with 8 or 16 bits a channel.",
            )
        image = fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        # On white, as transformers does. The colours under a clear pixel are arbitrary.
        image = alpha_composite(new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
