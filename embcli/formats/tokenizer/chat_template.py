"""Render chats as transformers' `apply_chat_template` does, with limits on time and output."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import visible

if TYPE_CHECKING:
    from subprocess import Popen

# A template's variables: `messages`, and perhaps `tools` or `add_generation_prompt`.
Chat = Mapping[str, Any]

# The words of the sample chats. No filter that a template may apply to a message changes them.
QUESTION, ANSWER, NEXT_QUESTION = "7001", "7002", "7003"


class Rendering(NamedTuple):
    """A template has "refused" a chat on purpose, or "failed" on it, or is "unusable" for any."""

    text: str
    fault: Literal["refused", "failed", "unusable"] | None = None
    message: str = ""


class Samples(NamedTuple):
    one_turn: Rendering  # QUESTION and ANSWER
    two_turns: Rendering  # then NEXT_QUESTION, with the prompt for its answer
    with_system: Rendering


class ChatTemplate(NamedTuple):
    file: str
    text: str
    special_tokens: tuple[tuple[str, str], ...] = ()  # such as ("eos_token", "</s>")
    tool_use: str | None = None  # a second template, for chats that have tools

    def render(self, chats: Sequence[Chat]) -> list[Rendering]:
        with Renderer(self) as renderer:
            return renderer.render(chats)

    @property
    def samples(self) -> Samples:
        """What the template makes of the simplest chats."""
        return _samples(self._replace(file=""))


class Renderer:
    """Renders batch after batch in one sandbox, which starts on first use."""

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._sandbox: Popen[str] | None = None
        self._unusable = None if template.text else Rendering("", "unusable", "it is empty")

    def __enter__(self) -> "Renderer":
        return self

    def __exit__(self, *error: object) -> None:
        if self._sandbox:
            self._sandbox.kill()
            with suppress(BrokenPipeError):
                self._sandbox.__exit__(None, None, None)

    def render(self, chats: Sequence[Chat]) -> list[Rendering]:
        if chats and not self._unusable:
            if not self._sandbox:
                self._start()
            self._send(chats)
        return [self._unusable or self._next_answer() for _ in chats]

    def _start(self) -> None:
        from subprocess import DEVNULL, PIPE, Popen

        # By its path: `-m` would let a file in the working folder stand in for a module.
        command = [sys.executable, str(Path(__file__).with_name("chat_sandbox.py"))]
        self._sandbox = Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, encoding="ascii")
        self._send(
            {
                "default": self._template.text,
                "tool_use": self._template.tool_use or self._template.text,
                "tokens": dict(self._template.special_tokens),
                "seconds": limits.TEMPLATE_TIME.most,
                "bytes": limits.TEMPLATE_MEMORY.most,
                "characters": limits.TEMPLATE_OUTPUT.most,
            }
        )
        if not self._receive():
            raise EmbcliError(
                f"{sys.executable} could not start the sandbox for the chat template",
                "Check that it can import jinja2.",
            )

    def _send(self, value: object) -> None:
        assert self._sandbox is not None
        assert self._sandbox.stdin is not None
        # Of an image or any other object, a template sees only that it is there.
        line = json.dumps(value, default=lambda other: f"<{type(other).__name__}>")
        with suppress(BrokenPipeError):  # The missing answer will say that it has ended.
            self._sandbox.stdin.write(line + "\n")
            self._sandbox.stdin.flush()

    def _receive(self) -> str:
        assert self._sandbox is not None
        assert self._sandbox.stdout is not None
        return self._sandbox.stdout.readline()

    def _next_answer(self) -> Rendering:
        late = f"it is past the limit on time, {limits.TEMPLATE_TIME.most} seconds for one chat"
        line = self._receive()
        answer = json.loads(line) if line.endswith("\n") else None
        text, fault, message = answer or Rendering("", "unusable", late)
        rendering = Rendering(text, fault, visible(message))
        if fault == "unusable":  # Every further chat might take as long.
            self._unusable = rendering
        return rendering


@lru_cache(maxsize=16)
def _samples(template: ChatTemplate) -> Samples:
    """Most templates take a message's text as a string. Some want a list of parts, or a system."""
    with Renderer(template) as renderer:
        as_strings = Samples(*renderer.render(_sample_chats(False)))
        if not as_strings.one_turn.fault and ANSWER in as_strings.one_turn.text:
            return as_strings
        as_parts = Samples(*renderer.render(_sample_chats(True)))
    for samples in (as_strings, as_parts):
        for working in (samples.one_turn, samples.with_system):
            if ANSWER in working.text:
                return samples._replace(one_turn=working)
    return as_strings


def _sample_chats(as_parts: bool) -> list[Chat]:
    roles = ("system", "user", "assistant", "user")
    messages = [
        {"role": role, "content": [{"type": "text", "text": text}] if as_parts else text}
        for role, text in zip(roles, ("7000", QUESTION, ANSWER, NEXT_QUESTION), strict=True)
    ]
    return [
        {"messages": messages[1:3]},
        {"messages": messages[1:], "add_generation_prompt": True},
        {"messages": messages[:3]},
    ]
