"""Turn an image into a sequence of vectors, as the input layer of a vision model does."""

from dataclasses import dataclass, field, replace
from math import ceil, isfinite, prod
from typing import Annotated, NamedTuple

from embcli.commands.patches import report as patches_report
from embcli.commands.shared.calls import command
from embcli.commands.shared.opening import SourceLike, is_stdin, source_of
from embcli.commands.shared.options import Device
from embcli.commands.shared.results import ReportResult
from embcli.commands.shared.saving import PathName, name_of_file
from embcli.commands.shared.torch_work import checked_seed, start_torch
from embcli.core import dtypes, limits
from embcli.core.dtypes import CastName, Values
from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.messages import option
from embcli.core.options import DEFAULT_DIM, Argument, NoCache, OpenOptions, Option, Seed
from embcli.core.urls import shown_name
from embcli.formats.images.image import read_image
from embcli.formats.images.preprocessor import Preparation, Size
from embcli.output.report import Report, View
from embcli.sources.schemes import open_file
from embcli.sources.vision.model import PatchWeights, VisionModel

DEFAULT_PATCH_SIZE = 16


class PatchStage(NamedTuple):
    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class PatchesResult(ReportResult):
    """`equal` says that a linear layer on each patch gave what the convolution gave.

    Sizes are (height, width).
    """

    patches: int
    dim: int
    max_abs_diff: float
    equal: bool
    tolerance: float
    wrong_order_diff: float | None  # had each patch been flattened with the channels last
    dtype: str
    device: str
    model: str | None
    tensor: str | None
    seed: int | None
    image_size: Size
    prepared_size: Size
    channels: int
    patch_size: Size
    grid: Size
    synthetic_features: bool  # random numbers stood in for the output of a backbone
    positions_interpolated: bool
    stages: tuple[PatchStage, ...]
    embeddings: Values
    _image: str = field(repr=False)
    _weights: PatchWeights = field(repr=False)

    @property
    def exit_code(self) -> int:
        return 0 if self.equal else 1

    def render(self, view: View) -> Report:
        return patches_report.report(self)


@command(
    examples=[
        "embcli patches sample:shapes",
        "embcli patches sample:shapes --model hf:google/vit-base-patch16-224",
    ],
)
def patches(
    image: Annotated[PathName, Argument("A PNG, JPEG or other image, or -.", "IMAGE")],
    *,
    model: Annotated[
        "SourceLike | None", Option("A vision model: hf:ORG/NAME, a folder or a file.", "SOURCE")
    ] = None,
    tensor: Annotated[str | None, Option("The model's projection, if it has several.")] = None,
    patch_size: Annotated[
        int | None,
        Option(f"A patch's side, without `model`. Default: {DEFAULT_PATCH_SIZE}.", least=1),
    ] = None,
    dim: Annotated[
        int | None, Option(f"A vector's width, without `model`. Default: {DEFAULT_DIM}.", least=1)
    ] = None,
    seed: Seed = None,
    size: Annotated[int | None, Option("Resize the image to N x N.", least=1)] = None,
    dtype: Annotated[
        CastName | None, Option("Compute in float64, float32, float16 or bfloat16.", "TYPE")
    ] = None,
    device: Device = "cpu",
    no_cache: NoCache = False,
) -> PatchesResult:
    """Turn an image into vectors, as ViT does.

    Cuts the image into patches, projects them with a linear layer, and checks that this equals the
    strided convolution in the model. Then it adds the class token and the positions. Without
    `model` the weights are random, from `seed`. Exits with 1 if the two results differ.

    In Python, `model` may be a live module.
    """
    image = name_of_file(image, "the image")
    if is_stdin(image) and is_stdin(model):
        raise EmbcliError("the image and the model cannot both be standard input", "Name a file.")
    picture = read_image(open_file(image, OpenOptions()))
    if model is None:
        reject_unused({"tensor": tensor}, f"there is no {option('model')}")
        vision, preparation = None, Preparation()
        kernel: tuple[int, ...] = (dim or DEFAULT_DIM, 3, *[patch_size or DEFAULT_PATCH_SIZE] * 2)
    else:
        vision = VisionModel.of(source_of(model, {"no_cache": no_cache}), tensor)
        unused = {"patch_size": patch_size, "dim": dim}
        unused |= {} if vision.takes_features else {"seed": seed}
        reject_unused(unused, f"{vision.source} has its own weights")
        preparation, kernel = vision.preparation(), vision.kernel_shape
    if size:
        preparation = replace(preparation, size=(size, size), crop=None)
    prepared, (dim, channels, height, width) = preparation.final_size(picture), kernel
    grid, seed = _checked_grid(prepared, kernel, vision), checked_seed(seed)
    synthetic = vision is not None and vision.takes_features
    dtype_name = dtype or dtypes.computing_dtype(vision.dtype if vision else "float32")

    where = start_torch(device)
    from embcli.commands.patches import embedding

    weights = vision.weights() if vision else embedding.seeded_weights(seed, dim, height, grid)
    if synthetic:
        inputs = embedding.synthetic_features(seed, channels, grid)
    else:
        inputs = preparation.apply(picture, channels)
    embedded = embedding.embed(inputs, weights, dtype_name, where)
    return PatchesResult(
        patches=prod(grid),
        dim=dim,
        max_abs_diff=embedded.max_abs_diff,
        equal=isfinite(embedded.max_abs_diff) and embedded.max_abs_diff <= embedded.tolerance,
        tolerance=embedded.tolerance,
        wrong_order_diff=None if synthetic else embedded.wrong_order_diff,
        dtype=dtype_name,
        device=device,
        model=vision.source if vision else None,
        tensor=vision.projection if vision else None,
        seed=seed if vision is None or synthetic else None,
        image_size=(picture.height, picture.width),
        prepared_size=prepared,
        channels=channels,
        patch_size=(height, width),
        grid=grid,
        synthetic_features=synthetic,
        positions_interpolated=weights.stored_grid not in (None, grid),
        stages=(
            PatchStage("features" if synthetic else "pixels", inputs.shape),
            *_later_stages(prod(grid), weights),
        ),
        embeddings=embedded.final,
        _image=shown_name(image),
        _weights=weights,
    )


def _later_stages(count: int, weights: PatchWeights) -> list[PatchStage]:
    dim, leading, registers = len(weights.kernel), len(weights.leading), len(weights.registers)
    shapes = {
        "patches": (count, weights.kernel[0].size),
        "linear": (count, dim),
        "class_token": (count + leading, dim) if leading else None,
        "positions": (count + leading, dim) if weights.positions else None,
        "registers": (count + leading + registers, dim) if registers else None,
    }
    return [PatchStage(name, shape) for name, shape in shapes.items() if shape]


def _checked_grid(prepared: Size, kernel: tuple[int, ...], model: VisionModel | None) -> Size:
    """The rows and columns of patches. Refuses an image that is too small or too large."""
    (height, width), (dim, channels, *patch) = prepared, kernel
    where = f"an image of {width:,} x {height:,}"
    synthetic = model is not None and model.takes_features
    if model and synthetic:
        grid = (ceil(height / model.backbone_stride), ceil(width / model.backbone_stride))
    else:
        grid = (height // patch[0], width // patch[1])
    size, patch_size = option("size", "N"), option("patch_size")
    if not prod(grid):
        raise EmbcliError(
            f"{where} is smaller than one patch of {patch[1]:,} x {patch[0]:,}",
            f"Enlarge it with {size}" + ("." if model else f", or use a smaller {patch_size}."),
        )
    values = channels * prod(grid if synthetic else prepared)
    limits.TORCH_VALUES.check(values, where, f"Scale it down with {size}.")
    limits.TORCH_VALUES.check(
        prod(grid) * dim,
        f"{prod(grid):,} patches x {dim:,} columns",
        f"Use a smaller {option('size')} or {option('dim')}.",
    )
    limits.LAYER_VALUES.check(
        prod(kernel), "the projection", f"Use a smaller {option('dim')} or {patch_size}."
    )
    return grid
