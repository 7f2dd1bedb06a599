"""Make a function a command: one declaration serves Python and the command line.

    @command(ItemOptions, OpenOptions, prints="rows", examples=["embcli neighbors ... king"])
    def neighbors(source: SourceArgument, *, k: Annotated[int, Option("How many.", least=1)] = 10,
                  **options): ...

Each field of the option groups becomes a keyword. A value is checked against its annotation, so
Python gets the same clear errors as the command line, which `cli/adapter.py` builds from `Command`.
"""

import inspect
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields
from functools import wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np

from embcli.core.errors import EmbcliError, reject_unused
from embcli.core.messages import option
from embcli.core.options import Option
from embcli.core.wording import listed
from embcli.storage.open_files import tracking_inputs

__all__ = ["Command", "Keyword", "Parameters", "command", "pick", "tracking_inputs"]

Parameters = ParamSpec("Parameters")
Answer = TypeVar("Answer")
# "rows" are TSV in a pipe, and an "array" can be saved as npy too. A "screen" prints no result.
Prints = Literal["report", "rows", "array", "screen"]

_PLAIN_TYPES = {
    int: (Integral, "a whole number"),
    float: (Real, "a finite number"),
    bool: (bool, "True or False"),
    str: (str, "a string"),
}


class Keyword:
    """One parameter of a function. Without an `Option`, only Python has it."""

    def __init__(self, name: str, annotation: Any, default: Any, section: str = "Options") -> None:
        is_option = get_origin(annotation) is Annotated
        self.name, self.default = name, default
        self.type: Any = get_args(annotation)[0] if is_option else annotation
        self.option: Option | None = get_args(annotation)[1] if is_option else None
        self.section = (self.option and self.option.section) or section

    @classmethod
    def all_of(cls, group: Any) -> Iterator["Keyword"]:
        """The fields of an option group, which is a dataclass."""
        return (cls(each.name, each.type, each.default, group.SECTION) for each in fields(group))

    @property
    def kinds(self) -> tuple[Any, ...]:
        """The types that it takes."""
        is_union = get_origin(self.type) in (Union, UnionType)
        return get_args(self.type) if is_union else (self.type,)


class Command:
    """What was declared of a function. It is the function's attribute `command`."""

    def __init__(
        self,
        function: Callable[..., Any],
        groups: Sequence[Any],
        examples: Sequence[str],
        prints: Prints,
        uses_metadata: bool,
    ) -> None:
        self.description, self.examples, self.prints = function.__doc__ or "", examples, prints
        written = inspect.signature(function)
        own = [each for each in written.parameters.values() if each.kind != each.VAR_KEYWORD]
        self.keywords = {
            each.name: Keyword(each.name, each.annotation, each.default) for each in own
        }
        for group in groups:
            for keyword in Keyword.all_of(group):
                self.keywords.setdefault(keyword.name, keyword)
        # Any source can be opened with metadata, but only some functions show or keep it.
        self.refused = () if uses_metadata else ("metadata", "metadata_key")
        kinds = {each.name: each.kind for each in own}
        self.signature = written.replace(
            parameters=[
                inspect.Parameter(
                    name,
                    kinds.get(name, inspect.Parameter.KEYWORD_ONLY),
                    default=keyword.default,
                    annotation=keyword.type,
                )
                for name, keyword in self.keywords.items()
            ]
        )

    def python_help(self) -> str:
        """The docstring, and a line for each keyword."""
        lines = [
            f"{name}: {keyword.option.help}"
            for name, keyword in self.keywords.items()
            if keyword.option and not keyword.option.hidden and name not in self.refused
        ]
        return "\n".join([inspect.cleandoc(self.description), "", *lines])


def command(
    *groups: Any,
    examples: Sequence[str] = (),
    prints: Prints = "report",
    uses_metadata: bool = False,
) -> Callable[[Callable[Parameters, Answer]], Callable[Parameters, Answer]]:
    """`groups` are dataclasses, whose fields the function takes as `**options`.

    The docstring is the help too, but for a last paragraph that starts with "In Python".
    """

    def decorate(function: Callable[Parameters, Answer]) -> Callable[Parameters, Answer]:
        declared = Command(function, groups, examples, prints, uses_metadata)

        @wraps(function)
        def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Answer:
            for name, value in keywords.items():
                if name not in declared.keywords:
                    raise _unknown_keyword(function.__name__, name, declared.signature)
                if value is not declared.keywords[name].default:
                    keywords[name] = _as_plain_value(name, value)
                    _check(declared.keywords[name], keywords[name])
                if name.startswith(declared.refused):
                    reject_unused({name: value}, "the answer has no place for its columns")
            with tracking_inputs(), _default_torch_modes():
                return function(*arguments, **keywords)

        call.__doc__ = declared.python_help()
        vars(call).update(__signature__=declared.signature, command=declared)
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


def _unknown_keyword(function: str, name: str, signature: inspect.Signature) -> TypeError:
    from difflib import get_close_matches

    close = get_close_matches(name, list(signature.parameters), 1)
    hint = f". Did you mean {close[0]!r}?" if close else ""
    return TypeError(f"{function}() got an unexpected keyword argument {name!r}{hint}")


def _check(keyword: Keyword, value: object) -> None:
    wanted = [_unmet_requirement(value, kind, keyword.option) for kind in keyword.kinds]
    if None not in wanted:
        raise EmbcliError(
            f"{option(keyword.name)} cannot be {value!r:.60}",
            f"Use {listed([text for text in wanted if text], last='or')}.",
        )


def _unmet_requirement(value: Any, kind: Any, bounds: Option | None) -> str | None:
    """The requirement that the value fails, in words. None if it fits, or is not checked."""
    if kind is NoneType:
        return None if value is None else ""
    if get_origin(kind) is Literal:
        choices = get_args(kind)
        fits = isinstance(value, str) and value in choices
        return None if fits else listed([f'"{choice}"' for choice in choices], 20, "or")
    if kind not in _PLAIN_TYPES:
        return None
    accepted, wording = _PLAIN_TYPES[kind]
    fits = isinstance(value, accepted) and isinstance(value, bool) == (kind is bool)
    fits = fits and (kind is not float or math.isfinite(value))
    if kind in (int, float) and bounds and bounds.least > -math.inf:
        fits = fits and bounds.least <= value <= bounds.most
        upper = "or more" if bounds.most == math.inf else f"to {bounds.most:,}"
        wording += f", {bounds.least:,} {upper}"
    return None if fits else wording
