"""Help in plain text: `-h` fits on one screen, and `--help` has every option."""

import re
from typing import Any

from typer.core import TyperCommand, TyperGroup

CONTEXT_SETTINGS = {"help_option_names": ["--help"], "max_content_width": 100}
# Where a command finds its arguments in the order in which they were typed.
TYPED_ARGUMENTS = "embcli.arguments"

_SHORT_HELP_LINES = 30
# The shared options that -h adds to a command's own, as far as there is room.
_USUAL_OPTIONS = ("--text", "--dim", "--padding-idx", "--tensor", "--format", "--output", "--seed")


class HelpfulCommand(TyperCommand):
    """Groups its options under headings, and has a short help too."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[TYPED_ARGUMENTS] = list(args)
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        # typer writes {SOURCE}, which reads as a choice.
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                sections.setdefault(_section_of(parameter), []).append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records, col_max=24)

    def short_help_page(self, ctx: Any) -> str:
        """The purpose, the examples, and as many options as fit. Its own come first."""
        options = [each for each in self.params if each.get_help_record(ctx)]
        own = [each for each in options if _section_of(each) == "Options" and "-h" not in each.opts]
        usual = [each for flag in _USUAL_OPTIONS for each in options if flag in each.opts]
        usual = [each for each in usual if each not in own]
        while (page := self._page(ctx, own + usual)).count(
            "\n"
        ) >= _SHORT_HELP_LINES and own + usual:
            # --text and --dim matter more than the last of a long list of its own.
            (usual if len(usual) > 2 or (len(own) < 6 and usual) else own).pop()
        return page

    def _page(self, ctx: Any, options: list[Any]) -> str:
        formatter, text = ctx.make_formatter(), self.help or ""
        self.format_usage(ctx, formatter)
        formatter.write_paragraph()
        formatter.write_text(text.partition("\n\n")[0])
        if examples := re.search(r"^Examples?:\n.*", text, re.MULTILINE | re.DOTALL):
            formatter.write(f"\n{examples[0].rstrip()}\n")
        with formatter.section("Options"):
            formatter.write_dl([each.get_help_record(ctx) for each in options], col_max=24)
        formatter.write(f"\n`{ctx.command_path} --help` explains more, and has every option.")
        return str(formatter.getvalue())


def grouped_by_job(jobs: dict[str, tuple[str, ...]]) -> type[TyperGroup]:
    """The class of a main command whose help lists each job, with its commands."""

    class GroupedCommands(TyperGroup):
        def format_commands(self, ctx: Any, formatter: Any) -> None:
            width = max(map(len, self.commands), default=0)
            for job, names in jobs.items():
                commands = [self.commands[name] for name in names if name in self.commands]
                with formatter.section(job):
                    formatter.write_dl(
                        [
                            (f"{each.name:{width}}", each.get_short_help_str(200))
                            for each in commands
                        ]
                    )

        def format_options(self, ctx: Any, formatter: Any) -> None:
            self.format_commands(ctx, formatter)
            records = [parameter.get_help_record(ctx) for parameter in self.get_params(ctx)]
            with formatter.section("Options"):
                formatter.write_dl([record for record in records if record], col_max=24)

    return GroupedCommands


def _section_of(parameter: Any) -> str:
    usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
    return getattr(parameter, "rich_help_panel", None) or usual
