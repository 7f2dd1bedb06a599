"""Load and run a whole transformers model, without running any of its repository's code."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from embcli.core.errors import EmbcliError
from embcli.core.escapes import visible
from embcli.core.wording import byte_size, counted, listed
from embcli.nn.devices import memory_bytes

# Fix the attention too: a configuration could otherwise name a kernel to download and run.
_OWN_CODE_ONLY = {"trust_remote_code": False, "attn_implementation": "eager"}


def load(
    transformers: Any, kind: Any, name: str, location: str, commit: str | None
) -> tuple[Any, set[str]]:
    """The model in float32, and the weights that its files lack. `kind` is an Auto class."""
    with explained(transformers, f"transformers cannot load {name}"):
        config = _from_pretrained(transformers.AutoConfig, location, commit, **_OWN_CODE_ONLY)
        _check_memory(kind, name, config)
        model, loading = _from_pretrained(
            kind,
            location,
            commit,
            weights_only=True,
            dtype=torch.float32,
            output_loading_info=True,
            **_OWN_CODE_ONLY,
        )
    return model, set(loading["missing_keys"])


def load_causal_model(transformers: Any, name: str, location: str, commit: str | None) -> Any:
    model, missing = load(transformers, transformers.AutoModelForCausalLM, name, location, commit)
    refuse_missing_weights(name, sorted(missing))
    return model


def refuse_missing_weights(name: str, missing: Sequence[str]) -> None:
    """transformers fills a missing weight with random numbers, and the results look plausible."""
    if missing:
        raise EmbcliError(
            f"{name} lacks {counted(len(missing), 'weight')} of its model: {listed(missing, 2)}",
            "Name a complete model, with the config.json that belongs to it.",
        )


def _check_memory(kind: Any, name: str, config: Any) -> None:
    """Runs before any weight is fetched. On the meta device a model has shapes but no values."""
    with torch.device("meta"):
        outline = kind.from_config(config, **_OWN_CODE_ONLY)
    needed, memory = 4 * sum(weight.numel() for weight in outline.parameters()), memory_bytes()
    if memory and needed > memory:
        raise EmbcliError(
            f"{name} takes {byte_size(needed)} in float32, "
            f"and this machine has {byte_size(memory)} of memory",
            "Name a smaller model. Other commands read only its table.",
        )


def _from_pretrained(kind: Any, location: str, commit: str | None, **options: Any) -> Any:
    try:
        return kind.from_pretrained(location, revision=commit, local_files_only=True, **options)
    except OSError:
        if commit is None:
            raise
        return kind.from_pretrained(location, revision=commit, **options)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn dropout off, then restore each module's mode: the caller may be training this model."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, was_training in modes:
            module.training = was_training


@contextmanager
def explained(transformers: Any, failure: str) -> Iterator[None]:
    """Silence transformers' logs and bars, and put its many kinds of exception in embcli's form."""
    logging = transformers.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception as error:
        if isinstance(error, EmbcliError | MemoryError) or "allocate memory" in str(error):
            raise
        if "trust_remote_code" in str(error):
            raise EmbcliError(
                f"{failure}: it needs the repository's own code, which embcli never runs",
                "Name a model whose architecture is built into transformers.",
            ) from error
        cause = visible(str(error).strip().partition("\n")[0][:200]) or type(error).__name__
        raise EmbcliError(
            f"{failure}: {cause}", "Name a whole model that transformers knows."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
