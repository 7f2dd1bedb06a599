"""The manual says what the product does."""

import re

import pytest
import typer

from embcli.cli.app import COMMANDS, make_app
from embcli.core import limits
from embcli.formats import registry
from tests import examples
from tests.support import ROOT

DOCS = ROOT / "docs"
REFERENCE = DOCS / "reference"


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page", [*filter(examples.steps, examples.PAGES)], ids=lambda page: page.name
)
def test_each_example_prints_what_the_page_shows(page, tmp_path):
    examples.prepare(tmp_path, page)
    for command, shown in examples.steps(page):
        actual = examples.output_of(command, tmp_path)
        assert examples.matches(shown, actual), f"$ {command}\n{actual}"


def test_the_comparison_of_examples_can_fail():
    assert examples.matches("a\n...\nd\n", "a\nb\nc\nd\n")
    assert not examples.matches("a\n...\nd\n", "a\nb\nc\n")
    assert not examples.matches("0.1234\n", "0.1235\n")


@pytest.mark.parametrize("page", examples.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text_of(page), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(linked), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", name).lower().replace(" ", "-") for name in headings
            ]


def test_every_page_is_listed():
    lists = text_of(ROOT / "README.md").replace("(docs/", "(") + text_of(DOCS / "README.md")
    pages = [page.relative_to(DOCS).as_posix() for page in DOCS.rglob("*.md")]
    assert [page for page in pages if f"({page})" not in lists] == ["README.md"]


def options_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z]", text))


def declared_options():
    commands = typer.main.get_command(make_app()).commands
    return {
        name: options_in(" ".join(" ".join(option.opts) for option in command.params))
        for name, command in commands.items()
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_page_has_all_its_options(name):
    visible = {option for option in declared_options()[name] if not option.endswith(("-a", "-b"))}
    pages = text_of(REFERENCE / "options.md") + text_of(REFERENCE / f"{name}.md")
    assert visible - options_in(pages) == set()


def test_the_reference_names_no_option_that_does_not_exist():
    everywhere = {"--help", "--install-completion"}.union(*declared_options().values())
    for name in ("options", *COMMANDS):
        prose = re.sub(r"```.*?```", "", text_of(REFERENCE / f"{name}.md"), flags=re.DOTALL)
        assert options_in(prose) - everywhere == set(), name


def test_every_format_and_limit_is_documented():
    page = text_of(REFERENCE / "sources.md")
    assert [format_.name for format_ in registry.FORMATS if f"`{format_.name}`" not in page] == []
    for limit in vars(limits).values():
        if isinstance(limit, limits.Limit):
            assert f"| {limit.name} | {limit.most:,} {limit.unit} |".lower() in page.lower()


def test_every_extra_is_documented():
    declared = text_of(ROOT / "pyproject.toml").partition("optional-dependencies]")[2]
    extras = re.findall(r"^(\w+) = \[", declared.partition("\n\n")[0], re.MULTILINE)
    documented = re.findall(r"^\| `(\w+)` \|", text_of(REFERENCE / "extras.md"), re.MULTILINE)
    assert {*documented, "all"} == set(extras)


def test_the_architecture_page_names_files_that_exist():
    paths = re.findall(r"`([a-z_/]+\.py)`", text_of(DOCS / "architecture.md"))
    assert len(paths) > 20
    assert [p for p in paths if not ((ROOT / p).exists() or (ROOT / "embcli" / p).exists())] == []


@pytest.mark.filterwarnings("ignore::embcli.EmbcliWarning")
def test_the_python_examples_run(monkeypatch, tmp_path):
    scripts = re.findall(r"```python\n(.*?)```", text_of(REFERENCE / "python.md"), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    names = {}
    for script in scripts:
        exec(script, names)
    assert names["layer"].padding_idx == 0
