"""embcli patches"""

from dataclasses import replace
from math import ceil, prod
from typing import Annotated

import typer

from embcli.cli.flags.declare import flag, value, whole_number
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import Seed
from embcli.cli.flags.torch_flags import Device, running_torch
from embcli.core import dtypes, limits
from embcli.core.dtypes import CastName
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.options import DEFAULT_DIM, seed_or_default
from embcli.formats.images.image import read_image
from embcli.formats.images.preprocessor import Preparation, Size
from embcli.output.emit import emit_report
from embcli.reports.patches_report import Geometry, PatchReport
from embcli.sources.files import STDIN, open_blob
from embcli.sources.vision.model import VisionModel

_USUAL_PATCH_SIZE = 16


def command(
    image: Annotated[
        str, typer.Argument(metavar="IMAGE", help="A PNG, JPEG or other image, or -.")
    ],
    source: Annotated[
        str | None, value("--model", "SOURCE", "A vision model: hf:ORG/NAME, a folder or a file.")
    ] = None,
    tensor: Annotated[
        str | None, value("--tensor", "NAME", "The model's projection, if it has several.")
    ] = None,
    patch_size: Annotated[
        int | None,
        whole_number("--patch-size", f"Without --model.  [default: {_USUAL_PATCH_SIZE}]"),
    ] = None,
    dim: Annotated[
        int | None, whole_number("--dim", f"Without --model.  [default: {DEFAULT_DIM}]")
    ] = None,
    seed: Seed = None,
    size: Annotated[int | None, whole_number("--size", "Resize the image to N x N.")] = None,
    dtype: Annotated[
        CastName | None,
        value("--dtype", "TYPE", "Compute in float64, float32, float16 or bfloat16."),
    ] = None,
    device: Device = "cpu",
    no_cache: Annotated[bool, flag("--no-cache", "Neither read nor write embcli's cache.")] = False,
    *,
    output: OutputFlags,
) -> int:
    """Turn an image into vectors, as ViT does.

    Cuts the image into patches, projects them with a linear layer, and checks that this equals the
    strided convolution in the model. Then it adds the class token and the positions. Without
    --model the weights are drawn from --seed. Exits with 1 if the two results differ.

    \b
    Examples:
      embcli patches samples/shapes.png
      embcli patches photo.jpg --model hf:google/vit-base-patch16-224
    """
    if image == source == STDIN:
        raise EmbcliError("the image and the model cannot both be standard input", "Name a file.")
    picture = read_image(open_blob(image))
    if source is None:
        reject_unused({"tensor": tensor}, "there is no --model")
        model, preparation = None, Preparation()
        kernel: tuple[int, ...] = (dim or DEFAULT_DIM, 3, *[patch_size or _USUAL_PATCH_SIZE] * 2)
    else:
        model = VisionModel.open(source, tensor, no_cache)
        unused = {"patch_size": patch_size, "dim": dim}
        reject_unused(
            unused if model.takes_features else {**unused, "seed": seed},
            f"{source} has its own weights",
        )
        preparation, kernel = model.preparation(), model.kernel_shape
    to = output.for_report()
    if size:
        preparation = replace(preparation, size=(size, size), crop=None)
    geometry = _geometry(
        (picture.height, picture.width), preparation.final_size(picture), kernel, model
    )
    dtype_name = dtype or dtypes.computing_dtype(model.dtype if model else "float32")
    seed = seed_or_default(seed)
    with running_torch():
        from embcli.nn import patches
        from embcli.nn.devices import resolve_device

        where = resolve_device(device)
    if model is None:
        weights = patches.seeded_weights(seed, kernel[0], kernel[2], geometry.grid)
    else:
        weights = model.weights()
    if geometry.synthetic:
        inputs = patches.synthetic_features(seed, kernel[1], geometry.grid)
    else:
        inputs = preparation.apply(picture, kernel[1])
    embedded = patches.embed(inputs, weights, dtype_name, where)
    answer = PatchReport(image, model, seed, geometry, weights, embedded, dtype_name, device)
    emit_report(answer.report(), to)
    return 0 if answer.equal else 1


def _geometry(
    original: Size, prepared: Size, kernel: tuple[int, ...], model: VisionModel | None
) -> Geometry:
    """How the image divides into patches, once that is known to fit in memory."""
    (height, width), (dim, channels, *patch) = prepared, kernel
    where = f"an image of {width:,} x {height:,}"
    synthetic = model is not None and model.takes_features
    if model and synthetic:
        grid = (ceil(height / model.backbone_stride), ceil(width / model.backbone_stride))
    else:
        grid = (height // patch[0], width // patch[1])
    if not prod(grid):
        raise EmbcliError(
            f"{where} is smaller than one patch of {patch[1]:,} x {patch[0]:,}",
            "Enlarge it with --size N" + ("." if model else ", or use a smaller --patch-size."),
        )
    values = channels * prod(grid if synthetic else prepared)
    limits.TORCH_VALUES.check(values, where, "Scale it down with --size N.")
    limits.TORCH_VALUES.check(
        prod(grid) * dim,
        f"{prod(grid):,} patches x {dim:,} columns",
        "Use a smaller --size or --dim.",
    )
    limits.LAYER_VALUES.check(
        prod(kernel), "the projection", "Use a smaller --dim or --patch-size."
    )
    return Geometry(original, prepared, grid, synthetic)
