import embcli
from tests.commands.support import assert_same_as_command


def test_the_function_and_the_command_agree():
    files = ["sample:pairs", "sample:analogies"]
    result = embcli.evaluate("sample:vectors", files, ignore_case=True)
    assert_same_as_command(result, "evaluate", "sample:vectors", *files, "--ignore-case")
    assert [scores.kind for scores in result.files] == ["pairs", "analogies"]


def test_one_file_needs_no_list(tmp_path):
    (tmp_path / "analogies.txt").write_text("man king woman queen\n")
    assert embcli.evaluate("sample:vectors", tmp_path / "analogies.txt").files[0].correct == 1
