"""A frozen dataclass that is quick to define, for the classes that every command imports.

`@dataclass(frozen=True)` writes and compiles six methods for each class. For the classes that a
lookup needs, that came to a tenth of its whole time. `@frozen` compiles only `__init__`, and all
its classes share the other five.
"""

from dataclasses import FrozenInstanceError, dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar

Class = TypeVar("Class", bound=type)


def _set_once(self: Any, name: str, value: object) -> None:
    """The `__setattr__` of a frozen class: `__init__` sets each field, and a later write fails."""
    if name in self.__dict__ or name not in self.__dataclass_fields__:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")
    self.__dict__[name] = value


def _refuse_deletion(self: Any, name: str) -> None:
    raise FrozenInstanceError(f"cannot delete field {name!r}")


def _compared(self: Any) -> tuple[Any, ...]:
    return tuple(getattr(self, each.name) for each in fields(self) if each.compare)


def _equals(self: Any, other: object) -> Any:
    return _compared(self) == _compared(other) if type(other) is type(self) else NotImplemented


def _hash(self: Any) -> int:
    return hash(_compared(self))


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


_METHODS = {
    "__setattr__": _set_once,
    "__delattr__": _refuse_deletion,
    "__eq__": _equals,
    "__hash__": _hash,
    "__repr__": _repr,
}

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    @dataclass_transform(frozen_default=True, field_specifiers=(field,))
    def frozen(cls: Class) -> Class: ...

else:

    def frozen(cls: Class) -> Class:
        # Without a docstring, dataclass makes one from the signature, which is slow too.
        cls.__doc__ = cls.__doc__ or cls.__name__
        for name, method in _METHODS.items():
            if name not in vars(cls):
                setattr(cls, name, method)
        return dataclass(repr=False, eq=False)(cls)
