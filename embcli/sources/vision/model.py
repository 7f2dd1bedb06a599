"""The input layer of a vision model: the few tensors it needs, and how it prepares an image."""

import re
from dataclasses import dataclass
from math import isqrt, prod
from typing import Any, NamedTuple

import numpy as np

from embcli.core import limits
from embcli.core.contents import Contents
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.core.notices import note, note_guess, warn
from embcli.core.wording import shape_text
from embcli.formats.images.preprocessor import Preparation, read_preparation
from embcli.formats.text.json_text import parse_json
from embcli.sources.models.choose import NoChoiceError, choose_tensor
from embcli.sources.models.roles import TensorRoles, module_path
from embcli.sources.source import Source
from embcli.sources.vision import layouts

_PREPROCESSOR = "preprocessor_config.json"


class Positions(NamedTuple):
    leading: Values  # for the leading tokens: no rows, or one for each
    grid: Values  # rows x columns x dim
    antialias: bool = False  # whether to smooth the grid when it is resized


class PatchWeights(NamedTuple):
    kernel: Values  # dim x channels x patch height x patch width
    bias: Values | None
    leading: Values  # the class token, and any others that go before the patches
    registers: Values  # tokens that join after the positions are added
    positions: Positions | None

    @property
    def stored_grid(self) -> tuple[int, ...] | None:
        """The rows and columns of patches that the positions were learned for."""
        return self.positions.grid.shape[:2] if self.positions else None


@dataclass(frozen=True)
class VisionModel:
    source: str
    contents: Contents
    projection: str  # the name of the convolution's kernel

    @classmethod
    def of(cls, opened: Source, tensor: str | None) -> "VisionModel":
        source, contents = opened.name, opened.contents
        if tensor is None and not TensorRoles(contents).named("patch"):
            raise NoChoiceError(
                f"{source} has no patch projection",
                "Name a vision model, such as hf:google/vit-base-patch16-224, or pass "
                f"{option('tensor')}.",
            )
        model = cls(source, contents, choose_tensor(source, contents, tensor or "patch").tensor)
        shape = model.kernel_shape
        if len(shape) != 4 or not all(shape) or not (model.takes_features or shape[1] in (1, 3)):
            raise EmbcliError(
                f"{quoted(model.projection, 200)} in {source} is {shape_text(shape)}, which is no "
                "convolution over a grey or an RGB image",
                "`patches` needs a kernel of dim x channels x height x width. Pass it as "
                f"{option('tensor')}.",
            )
        limits.LAYER_VALUES.check(prod(shape), source)
        return model

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        return self.contents.tensors[self.projection].shape

    @property
    def dtype(self) -> str:
        return self.contents.tensors[self.projection].dtype

    @property
    def takes_features(self) -> bool:
        """Whether the projection follows a backbone, and so never sees pixels."""
        return self.kernel_shape[2:] == (1, 1) and self.kernel_shape[1] > 3

    @property
    def backbone_stride(self) -> int:
        dilated = self.contents.config.get("dilation")
        return layouts.DILATED_BACKBONE_STRIDE if dilated else layouts.BACKBONE_STRIDE

    def weights(self) -> PatchWeights:
        tensors, dim = self.contents.tensors, self.kernel_shape[0]
        kernel = tensors[self.projection].to_array()
        bias = tensors.get(self.projection.removesuffix("weight") + "bias")
        if bias and bias.shape != (dim,):
            raise EmbcliError(
                f"the projection's bias is {shape_text(bias.shape)}, not [{dim}]",
                f"{self.source} is damaged. Get it again.",
            )
        offsets = bias.to_array() if bias else None
        if self.takes_features:
            return PatchWeights(kernel, offsets, self._rows([]), self._rows([]), None)
        if self._model_type not in layouts.FOLLOWED_TYPES:
            note("the steps after the projection are ViT's; this model's may differ", self.source)
        leading = np.concatenate([self._tokens(pattern) for pattern in layouts.LEADING_TOKENS])
        registers = self._tokens(layouts.REGISTER_TOKENS)
        return PatchWeights(kernel, offsets, leading, registers, self._positions(len(leading)))

    def preparation(self) -> Preparation:
        name, folder = f"{self.source}/{_PREPROCESSOR}", self.contents.folder
        data = folder.read_small(_PREPROCESSOR) if folder else None
        stated = {} if data is None else parse_json(data, name)
        usual = dict(layouts.USUAL_PREPARATION)
        kinds: list[Any] = [self._model_type]
        if isinstance(stated, dict):
            kinds[:0] = [stated.get("image_processor_type"), stated.get("feature_extractor_type")]
        kind = str(next(filter(None, kinds), "")).lower()
        for pattern, changes in layouts.PREPARATIONS.items():
            usual |= changes if re.match(pattern, kind) else {}
        if data is None:
            note_guess(f"it has no {_PREPROCESSOR}, so the usual steps are assumed", self.source)
            if size := self._vision_setting("image_size"):
                usual |= {"size": size, "crop_size": size}
        return read_preparation(stated, usual, name)

    @property
    def _model_type(self) -> str:
        return str(self.contents.config.get("model_type", ""))

    def _vision_setting(self, key: str) -> Any:
        section = self.contents.config.get("vision_config")
        return (section if isinstance(section, dict) else self.contents.config).get(key)

    def _tokens(self, pattern: str) -> Values:
        names = self.contents.tensors
        return self._rows([name for name in names if re.fullmatch(pattern, _last_part(name))])

    def _rows(self, names: list[str]) -> Values:
        """Read the tensor of the right width whose name is closest to the kernel's."""
        tensors, dim = self.contents.tensors, self.kernel_shape[0]
        names = sorted(names, key=lambda name: -_shared_parts(name, self.projection))
        name = next((name for name in names if tensors[name].shape[-1:] == (dim,)), None)
        if name is None:
            return np.zeros((0, dim), np.float32)
        limits.TORCH_VALUES.check(prod(tensors[name].shape), f"{quoted(name)} in {self.source}")
        return tensors[name].to_array().reshape(-1, dim)

    def _positions(self, leading: int) -> Positions | None:
        rows = self._rows(TensorRoles(self.contents).named("position", loose=True))
        if not len(rows):
            return None
        # Most models store positions for their leading tokens too.
        for skipped in (leading, 0):
            if grid := self._grid_of(len(rows) - skipped):
                antialias = self._model_type in layouts.ANTIALIASED_POSITIONS
                return Positions(rows[:skipped], rows[skipped:].reshape(*grid, -1), antialias)
        warn(f"its {len(rows):,} positions form no known grid, and are left out", self.source)
        return None

    def _grid_of(self, count: int) -> tuple[int, int] | None:
        match self._vision_setting("image_size"):
            case [int(height), int(width)] if height > 0 and width > 0:
                grid = (height // self.kernel_shape[2], width // self.kernel_shape[3])
            case _:
                grid = (isqrt(max(count, 0)),) * 2
        return grid if 0 < prod(grid) == count else None


def _shared_parts(first: str, second: str) -> int:
    return len(set(first.split(".")[:-1]) & set(second.split(".")[:-1]))


def _last_part(name: str) -> str:
    return module_path(name).rpartition(".")[2]
