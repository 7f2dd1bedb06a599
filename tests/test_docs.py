"""The manual says what the product does."""

import re

import pytest
import typer

from embcli.cli.app import COMMANDS, make_app
from embcli.core import limits
from embcli.formats import registry
from tests import examples
from tests.support import ROOT
from tests.trust import promises

DOCS = ROOT / "docs"
REFERENCE = DOCS / "reference"


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def prose_of(*pages):
    return re.sub(r"```.*?```", "", "\n".join(map(text_of, pages)), flags=re.DOTALL)


@pytest.mark.filterwarnings("ignore::embcli.EmbcliWarning")
@pytest.mark.parametrize(
    "page", [page for page in examples.PAGES if page not in examples.GUIDES], ids=name_of
)
def test_each_example_prints_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert examples.with_real_output(text_of(page)) == text_of(page)


def test_the_comparison_of_examples_can_fail():
    assert examples.matches("a\n...\nd\n", "a\nb\nc\nd\n")
    assert not examples.matches("a\n...\nd\n", "a\nb\nc\n")
    assert not examples.matches("0.1234\n", "0.1235\n")
    for command in ("embcli info absent.txt", "embcli info absent.txt | cat"):
        assert "error: " in examples.with_real_output(f"```console\n$ {command}\n...\n```")


@pytest.mark.parametrize(
    "block", ["sh\nembcli info absent.txt", "sh\nfalse | cat", "python\nassert 0", "yaml\na: 1"]
)
def test_a_block_that_fails_or_cannot_be_run_is_noticed(block):
    with pytest.raises(AssertionError):
        examples.with_real_output(f"```{block}\n```")


def test_the_manual_stays_short():
    pages = list(DOCS.rglob("*.md"))
    assert len(pages) <= 30
    assert sum(len(text_of(page).split()) for page in pages) <= 26_000


@pytest.mark.parametrize("page", examples.PAGES, ids=name_of)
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


def declared_options(name):
    command = typer.main.get_command(make_app([name])).commands[name]
    return [option for option in command.params if option.param_type_name == "option"]


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_its_section_and_its_help_explains_every_option(name):
    assert re.search(f"^#+ {name}$", prose_of(*REFERENCE.glob("*.md")), re.MULTILINE)
    visible = [option for option in declared_options(name) if not option.hidden]
    assert [option.opts for option in visible if not option.help] == []


def test_the_manual_names_no_option_that_does_not_exist():
    flags = {flag for name in COMMANDS for option in declared_options(name) for flag in option.opts}
    pages = [DOCS / "tutorial.md", *REFERENCE.glob("*.md"), *examples.GUIDES]
    assert options_in(prose_of(*pages)) - flags - {"--help", "--install-completion"} == set()


def test_every_json_field_and_python_name_is_documented():
    promised = promises.recorded()
    for subject, paths in promised.items():
        if subject.endswith(" json"):
            heading = re.compile(f"^#+ {subject.split()[0]}$", re.MULTILINE)
            pages = [page for page in REFERENCE.glob("*.md") if heading.search(text_of(page))]
            prose = prose_of(*pages, REFERENCE / "options.md")
            fields = {path.rpartition(".")[2] for path in paths}
            assert {field for field in fields if f"`{field}`" not in prose} == set(), subject
    prose = prose_of(REFERENCE / "python.md")
    assert [name for name in promised["python"] if f"`{name}`" not in prose] == []


def test_every_format_and_limit_is_documented():
    page = prose_of(*REFERENCE.glob("*-formats.md"), REFERENCE / "sources.md")
    assert [format_.name for format_ in registry.FORMATS if f"`{format_.name}`" not in page] == []
    for limit in vars(limits).values():
        if isinstance(limit, limits.Limit):
            assert f"| {limit.name} | {limit.most:,} {limit.unit} |".lower() in page.lower()


def test_every_extra_is_documented():
    declared = text_of(ROOT / "pyproject.toml").partition("optional-dependencies]")[2]
    extras = re.findall(r"^(\w+) = \[", declared.partition("\n\n")[0], re.MULTILINE)
    section = text_of(REFERENCE / "options.md").partition("## Extras")[2]
    documented = re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)
    assert {*documented, "all"} == set(extras)


def test_the_architecture_page_names_files_that_exist():
    paths = re.findall(r"`([a-z_/]+\.py)`", text_of(DOCS / "architecture.md"))
    assert len(paths) > 15
    assert [p for p in paths if not ((ROOT / p).exists() or (ROOT / "embcli" / p).exists())] == []
