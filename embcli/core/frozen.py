"""A frozen dataclass that is quick to define, for the classes that every command imports.

`@dataclass(frozen=True)` writes and compiles six methods for each class. For the classes that a
lookup needs, that came to a tenth of its whole time. `@frozen` compiles none: all its classes
share the six methods here.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar

Class = TypeVar("Class", bound=type)


def _initialise(self: Any, *arguments: Any, **keywords: Any) -> None:
    declared = self.__dataclass_fields__
    given = dict(zip(self.__match_args__, arguments, strict=False), **keywords)
    if len(given) < len(arguments) + len(keywords) or not given.keys() <= declared.keys():
        raise TypeError(f"{type(self).__name__}() got an unknown or repeated argument")
    values = self.__dict__
    for name, each in declared.items():
        if name in given:
            values[name] = given[name]
        elif each.default is not MISSING:
            values[name] = each.default
        elif each.default_factory is not MISSING:
            values[name] = each.default_factory()
        else:
            raise TypeError(f"{type(self).__name__}() is missing the argument {name!r}")
    if hasattr(self, "__post_init__"):
        self.__post_init__()


def _refuse_assignment(self: Any, name: str, value: object) -> None:
    raise FrozenInstanceError(f"cannot assign to field {name!r}")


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
    "__init__": _initialise,
    "__setattr__": _refuse_assignment,
    "__delattr__": _refuse_deletion,
    "__eq__": _equals,
    "__hash__": _hash,
    "__repr__": _repr,
}

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    @dataclass_transform(frozen_default=True, field_specifiers=(field,))
    def frozen(cls: Class) -> Class: ...

    @dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
    def frozen_by_identity(cls: Class) -> Class: ...

else:

    def frozen(cls: Class) -> Class:
        # Without a docstring, dataclass makes one from the signature, which is slow too.
        cls.__doc__ = cls.__doc__ or cls.__name__
        for name, method in _METHODS.items():
            if name not in vars(cls):
                setattr(cls, name, method)
        return dataclass(init=False, repr=False, eq=False)(cls)

    def frozen_by_identity(cls: Class) -> Class:
        """The same, but an instance equals only itself, and keeps the `repr` that it inherits."""
        for name in ("__eq__", "__hash__", "__repr__"):
            setattr(cls, name, getattr(cls, name))
        return frozen(cls)
