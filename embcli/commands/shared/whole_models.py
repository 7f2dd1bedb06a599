"""What the functions that run a whole transformers model check before they do."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from embcli.core.errors import EmbcliError
from embcli.core.escapes import visible
from embcli.core.messages import option
from embcli.sources.source import Source

if TYPE_CHECKING:
    import torch

# Keys of config.json that name other files for transformers to load.
_REDIRECTIONS = ("transformers_weights", "configuration_files")


def checked_location(source: Source, otherwise: str) -> tuple[str, str | None]:
    """Where transformers can load the model, if that is safe. `otherwise` ends the advice."""
    _require_runnable(source, otherwise)
    assert source.folder
    return source.folder.for_transformers()


def require_runnable_adapter(source: Source, otherwise: str) -> None:
    """An adapter is run as the weights that it makes with its base, so it must be no more."""
    from embcli.sources.adapters.reader import AdapterFolder

    folder = source.folder
    assert isinstance(folder, AdapterFolder)
    settings = folder.overlay.settings
    if not folder.base:
        raise folder.overlay.no_base or EmbcliError(
            f"{source.name} is an adapter, which cannot run without its whole base",
            f"Name the base's folder with {option('base', 'SOURCE')}.",
        )
    if not settings.is_known_kind or settings.values.get("target_parameters"):
        what = "with target_parameters" if settings.is_known_kind else f"of type {settings.kind}"
        raise EmbcliError(
            f"{source.name} is an adapter {visible(what)}, which embcli cannot apply",
            f"Merge it with peft's merge_and_unload(), and name that folder. {otherwise}",
        )
    _require_runnable(source, otherwise)


def _require_runnable(source: Source, otherwise: str) -> None:
    config, name = source.config, source.name
    if source.format in ("onnx", "keras"):
        raise EmbcliError(
            f"{name} is read as {source.format}, and transformers cannot run such a model",
            f"Name the model that it was exported from. {otherwise}",
        )
    if "model_type" not in config or source.format == "gguf" or not source.folder:
        raise EmbcliError(
            f"{name} is not a transformers model: it has no config.json with a model_type",
            f"Name a model folder or hf:ORG/NAME. {otherwise}",
        )
    if _is_quantised(config):
        raise EmbcliError(
            f"{name} is quantised, and loading it may fetch and run other code",
            "Name the model that it was made from.",
        )
    for key in _REDIRECTIONS:
        if key in config:
            raise EmbcliError(
                f"{name} sends transformers to a file that embcli has not checked",
                f"Remove {key} from a copy of its config.json.",
            )


def check_device_of_live(model: Any, name: str, wanted: "torch.device | None") -> None:
    if wanted and model.device.type != wanted.type:
        raise EmbcliError(
            f"{name} is on {model.device}, and embcli does not move it",
            f"Leave {option('device')} out, or move the model first.",
        )


def _is_quantised(config: Mapping[str, Any]) -> bool:
    sections = (section for section in config.values() if isinstance(section, dict))
    has_settings = config.get("quantization_config") or config.get("quantization")  # MLX's key
    return bool(has_settings) or any(map(_is_quantised, sections))
