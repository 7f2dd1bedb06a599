"""embcli patches"""

from typing import Annotated

import typer

from embcli.cli.flags.declare import flag, value, whole_number
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import Seed
from embcli.cli.flags.torch_flags import Device
from embcli.commands.patches.command import DEFAULT_PATCH_SIZE, patches
from embcli.core.dtypes import CastName
from embcli.core.options import DEFAULT_DIM
from embcli.output.emit import emit


def command(
    image: Annotated[
        str, typer.Argument(metavar="IMAGE", help="A PNG, JPEG or other image, or -.")
    ],
    model: Annotated[
        str | None, value("--model", "SOURCE", "A vision model: hf:ORG/NAME, a folder or a file.")
    ] = None,
    tensor: Annotated[
        str | None, value("--tensor", "NAME", "The model's projection, if it has several.")
    ] = None,
    patch_size: Annotated[
        int | None,
        whole_number(
            "--patch-size", f"A patch's side, without --model. Default: {DEFAULT_PATCH_SIZE}."
        ),
    ] = None,
    dim: Annotated[
        int | None,
        whole_number("--dim", f"A vector's width, without --model. Default: {DEFAULT_DIM}."),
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
    --model the weights are random, from --seed. Exits with 1 if the two results differ.

    \b
    Examples:
      embcli patches sample:shapes
      embcli patches sample:shapes --model hf:google/vit-base-patch16-224
    """
    to = output.for_report()
    result = patches(
        image,
        model=model,
        tensor=tensor,
        patch_size=patch_size,
        dim=dim,
        seed=seed,
        size=size,
        dtype=dtype,
        device=device,
        no_cache=no_cache,
    )
    emit(result, to)
    return 0 if result.equal else 1
