"""What every library function does first: check its keywords, and track the files that it reads.

    @library_function(ItemOptions, OpenOptions)
    def neighbors(source, items, *, k: Count = 10, **options): ...

Each field of the option groups becomes a keyword. A value is checked against its annotation, so
Python gets the same clear errors that the command line's parser gives.
"""

import inspect
import math
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields
from functools import wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np

from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.messages import option
from embcli.core.wording import listed
from embcli.storage.open_files import tracking_inputs

__all__ = ["Between", "Count", "NonNegative", "Size", "library_function", "pick", "tracking_inputs"]

Parameters = ParamSpec("Parameters")
Answer = TypeVar("Answer")


class Between:
    """`Annotated[float, Between(0, 1)]` bounds a number, both ends included."""

    def __init__(self, least: float, most: float = math.inf) -> None:
        self.least, self.most = least, most


Count = Annotated[int, Between(1)]
Size = Annotated[int, Between(0)]
NonNegative = Annotated[float, Between(0)]

_PLAIN_TYPES = {
    int: (Integral, "a whole number"),
    float: (Real, "a finite number"),
    bool: (bool, "True or False"),
    str: (str, "a string"),
}


def library_function(
    *groups: Any, uses_metadata: bool = False
) -> Callable[[Callable[Parameters, Answer]], Callable[Parameters, Answer]]:
    """`groups` are dataclasses, whose fields the function takes as `**options`.

    Any source can be opened with metadata, but only some functions show or keep it. The others
    refuse those options.
    """

    def decorate(function: Callable[Parameters, Answer]) -> Callable[Parameters, Answer]:
        signature = _with_groups(inspect.signature(function), groups)

        @wraps(function)
        def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Answer:
            for name, value in keywords.items():
                if name not in signature.parameters:
                    raise _unknown_keyword(function.__name__, name, signature)
                if value is not signature.parameters[name].default:
                    keywords[name] = _as_plain_value(name, value)
                    _check(name, keywords[name], signature.parameters[name].annotation)
                if name.startswith("metadata") and not uses_metadata:
                    reject_unused({name: value}, "the answer has no place for its columns")
            with tracking_inputs(), _default_torch_modes():
                return function(*arguments, **keywords)

        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


def pick(group: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a call's options that belong to one group."""
    return {field.name: options[field.name] for field in fields(group) if field.name in options}


def _default_torch_modes() -> AbstractContextManager[None]:
    """An answer must not depend on the caller's `torch.no_grad()`, or on a block like it."""
    if "torch" not in sys.modules:
        return nullcontext()
    from embcli.nn.devices import default_modes

    return default_modes()


def _as_plain_value(name: str, value: object) -> object:
    """numpy's and torch's own objects, as the command line would give them."""
    if isinstance(value, np.bool_):
        return bool(value)
    is_from_torch = type(value).__module__ == "torch"
    if is_from_torch and name.startswith(("dtype", "device")):
        return str(value).removeprefix("torch.")
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.number)):
        return np.dtype(value).name
    return value


def _with_groups(signature: inspect.Signature, groups: tuple[Any, ...]) -> inspect.Signature:
    own = {
        name: each for name, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD
    }
    shared = [
        inspect.Parameter(
            field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type
        )
        for group in groups
        for field in fields(group)
        if field.name not in own
    ]
    return signature.replace(parameters=[*own.values(), *shared])


def _unknown_keyword(function: str, name: str, signature: inspect.Signature) -> TypeError:
    from difflib import get_close_matches

    close = get_close_matches(name, list(signature.parameters), 1)
    hint = f". Did you mean {close[0]!r}?" if close else ""
    return TypeError(f"{function}() got an unexpected keyword argument {name!r}{hint}")


def _check(name: str, value: object, annotation: Any) -> None:
    is_union = get_origin(annotation) in (Union, UnionType)
    wanted = [
        _unmet_requirement(value, kind)
        for kind in (get_args(annotation) if is_union else [annotation])
    ]
    if None not in wanted:
        raise EmbcliError(
            f"{option(name)} cannot be {value!r:.60}",
            f"Use {listed([text for text in wanted if text], last='or')}.",
        )


def _unmet_requirement(value: Any, kind: Any) -> str | None:
    """The requirement that the value fails, in words. None if it fits, or is not checked."""
    if kind is NoneType:
        return None if value is None else ""
    if get_origin(kind) is Literal:
        choices = get_args(kind)
        fits = isinstance(value, str) and value in choices
        return None if fits else listed([f'"{choice}"' for choice in choices], 20, "or")
    if get_origin(kind) is Annotated:
        kind, bounds = get_args(kind)
        if not _unmet_requirement(value, kind) and bounds.least <= value <= bounds.most:
            return None
        upper = "or more" if bounds.most == math.inf else f"to {bounds.most:,}"
        return f"{_PLAIN_TYPES[kind][1]}, {bounds.least:,} {upper}"
    if kind not in _PLAIN_TYPES:
        return None
    accepted, wording = _PLAIN_TYPES[kind]
    fits = isinstance(value, accepted) and isinstance(value, bool) == (kind is bool)
    return None if fits and (kind is not float or math.isfinite(value)) else wording
