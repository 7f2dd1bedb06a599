"""The errors that embcli raises for problems that a user can fix."""

from collections.abc import Mapping
from importlib import import_module
from types import ModuleType

from embcli.core.messages import as_keywords, option, options_in, with_options_renamed
from embcli.core.urls import without_credentials


class EmbcliError(Exception):
    """Bad usage or bad input. `message` names the cause, and `hint` the fix.

    Both name options as Python keywords, and `options` lists those. To quote this error in another
    message, use `cause` and `fix`, in which the options are not spelled out yet.
    """

    def __init__(self, message: str, hint: str | None = None) -> None:
        message, hint = without_credentials(message), hint and without_credentials(hint)
        self.cause, self.fix = message, hint
        self.message, self.hint = as_keywords(message), hint and as_keywords(hint)
        super().__init__(self.message, self.hint)

    @property
    def options(self) -> tuple[str, ...]:
        return options_in(f"{self.cause} {self.fix}")

    def renaming(self, **new_names: str) -> "EmbcliError":
        """The same error with its options renamed, for a second input that has its own options."""
        fix = self.fix and with_options_renamed(self.fix, new_names)
        return EmbcliError(with_options_renamed(self.cause, new_names), fix)

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message

    def __reduce__(self) -> tuple[object, ...]:
        # This makes errors picklable, for worker processes, though subclasses take other arguments.
        return Exception.__new__, (type(self), *self.args), vars(self)


class UnusedOptionError(EmbcliError):
    """An option that would have no effect. It is refused, so that it is not silently ignored."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(f"{option(name)} can have no effect: {why}", f"Leave {option(name)} out.")
        self.name, self.why = name, why


def damaged(name: str, fault: str) -> EmbcliError:
    """The error for a file that breaks its format's rules. `fault` may be a library's message."""
    from embcli.core.escapes import visible

    return EmbcliError(
        f"{name} is damaged or cut short: {visible(fault.strip()[:300])}",
        "The download or copy may be incomplete. Get the file again.",
    )


def reject_unused(options: Mapping[str, object], why: str) -> None:
    """Raise an error for the first of these options whose value is neither None nor False."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise UnusedOptionError(name, why)


def require_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    package = module.partition(".")[0]
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or package).partition(".")[0] != package:
            raise
        from embcli.core.extras import install_command

        raise EmbcliError(
            f"{purpose} needs {package}, which is not installed",
            f"Run: {install_command(extra, package)}",
        ) from None
