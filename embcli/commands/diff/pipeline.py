"""How an encoder makes one vector of a text, as the files of sentence-transformers describe it.

Those files name Python classes. Nothing that they name is imported: a step is known, or refused.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError, damaged
from embcli.core.escapes import quoted
from embcli.core.messages import option
from embcli.formats.text.json_text import parse_json
from embcli.sources.adapters.reader import AdapterFolder
from embcli.sources.files import read_blob
from embcli.sources.folders import Folder, stays_inside
from embcli.sources.models import model_config
from embcli.sources.models.model import weights_in
from embcli.sources.source import Source

_MODULES = "modules.json"
# Each way to pool, with the flag that older files set for it.
_POOLING_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")


class Step(NamedTuple):
    """One that follows the pooling."""

    kind: str  # Dense, LayerNorm or Normalize
    weights: Mapping[str, Values]
    activation: str = "Identity"  # a class of torch.nn


class Pipeline(NamedTuple):
    pooling: Sequence[str] = ("mean",)
    steps: Sequence[Step] = ()
    longest: int | None = None  # in tokens
    lowercases: bool = False
    prompt: str = ""
    pools_prompt: bool = True
    width: int | None = None  # to which vectors are cut

    def prepared(self, text: str) -> str:
        return (self.prompt + text).lower() if self.lowercases else self.prompt + text


def is_sentence_model(source: Source) -> bool:
    return _folder_of(source).has(_MODULES)


def _folder_of(source: Source) -> Folder:
    folder = source.folder
    assert folder
    if isinstance(folder, AdapterFolder) and folder.base and not folder.has(_MODULES):
        return folder.base
    return folder


def pipeline_of(source: Source) -> Pipeline:
    """A model without those files takes the mean of its tokens, as that library does."""
    folder, config = _folder_of(source), source.config
    stated = folder.read_settings("tokenizer_config.json").get("model_max_length")
    if not folder.has(_MODULES):
        if model_config.generates(config) and config.get("is_encoder_decoder"):
            raise _refusal(source, "is an encoder-decoder, which needs an answer for each text")
        return Pipeline(longest=_count(stated))
    settings = folder.read_settings("sentence_bert_config.json")
    general = folder.read_settings("config_sentence_transformers.json")
    try:
        pipeline = Pipeline(
            pooling=(),
            longest=_count(settings.get("max_seq_length") or stated),
            lowercases=bool(settings.get("do_lower_case")),
            prompt=str(
                (general.get("prompts") or {}).get(general.get("default_prompt_name")) or ""
            ),
            width=_count(general.get("truncate_dim")),
        )
        for module in parse_json(folder.read_small(_MODULES) or b"", folder.path_of(_MODULES)):
            pipeline = _with_module(pipeline, source, str(module["type"]), str(module["path"]))
    except (AttributeError, KeyError, TypeError):
        raise damaged(folder.path_of(_MODULES), "it does not describe a model's steps") from None
    if not pipeline.pooling:
        raise _refusal(source, "has no pooling, so it gives a text no single vector")
    return pipeline


def _with_module(pipeline: Pipeline, source: Source, name: str, path: str) -> Pipeline:
    folder = _folder_of(source)
    kind = name.rpartition(".")[2] if name.startswith("sentence_transformers.") else None
    if kind == "Transformer" and path in ("", "."):
        return pipeline
    known = ("Dense", "LayerNorm", "Normalize", "Dropout") if pipeline.pooling else ("Pooling",)
    if kind not in known or not stays_inside(path):
        raise _refusal(source, f"has a step that embcli does not run, {quoted(name, 100)}")
    if kind == "Dropout":
        return pipeline
    settings = {} if kind == "Normalize" else folder.read_settings(f"{path}/config.json")
    if kind == "Pooling":
        flagged = [
            way for way, flag in _POOLING_FLAGS.items() if settings.get(f"pooling_mode_{flag}")
        ]
        ways = settings.get("pooling_mode") or flagged or "mean"
        ways = [ways] if isinstance(ways, str) else ways
        if not settings or not set(ways) <= _POOLING_FLAGS.keys():
            raise _refusal(source, f"does not say how it pools, in {quoted(path)}/config.json")
        return pipeline._replace(pooling=ways, pools_prompt=settings.get("include_prompt", True))
    default = "Tanh" if kind == "Dense" else "Identity"
    function = settings.get("activation_function", f"torch.nn.{default}")
    activation = function.rpartition(".")[2]
    is_plain = function.startswith("torch.nn.") and not settings.get("use_residual")
    if not is_plain or activation not in _ACTIVATIONS:
        raise _refusal(source, f"has a layer that embcli does not run, in {quoted(path)}")
    weights = {} if kind == "Normalize" else _weights(source, folder.subfolder(path))
    return pipeline._replace(steps=[*pipeline.steps, Step(str(kind), weights, activation)])


def _weights(source: Source, folder: Folder) -> dict[str, Values]:
    """`weight`, and `bias` if it has one."""
    if not (names := weights_in(folder)):
        raise EmbcliError(f"{folder.name} holds no weights", "Get the whole model again.")
    tensors = read_blob(folder.open(names[0]), source.options).tensors
    return {name.rpartition(".")[2]: tensor.to_array() for name, tensor in tensors.items()}


def _count(value: Any) -> int | None:
    """A tokenizer without a limit states a huge one."""
    return value if type(value) is int and 0 < value < 1 << 30 else None


def _refusal(source: Source, why: str) -> EmbcliError:
    return EmbcliError(
        f"{option('verify', True)} cannot run {source.name}: it {why}",
        f"Leave {option('verify', True)} out.",
    )
