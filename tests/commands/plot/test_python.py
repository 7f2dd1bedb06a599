import pytest

import embcli
from tests.commands.support import assert_same_as_command

pytest.importorskip("matplotlib", reason="the plot extra is not installed")


@pytest.mark.parametrize(
    ("keywords", "arguments"),
    [
        ({"items": ["king"], "neighbors": 2}, ["king", "--neighbors", 2]),
        ({"kind": "norms", "rows": range(5)}, ["--kind", "norms", "--rows", "0:5"]),
    ],
)
def test_the_function_and_the_command_agree(tmp_path, keywords, arguments):
    path = tmp_path / "picture.svg"
    result = embcli.plot("sample:vectors", output=path, **keywords)
    assert_same_as_command(result, "plot", "sample:vectors", *arguments, "-o", path, "--force")
    assert result.image == path.read_bytes()


def test_a_notebook_shows_the_picture_and_a_random_table_is_called_random():
    result = embcli.plot("sample:tiny")
    assert result.output is None
    assert '<img src="data:image/png;base64,iVBOR' in result._repr_html_()
    assert "means nothing" in str(result)
    assert "nothing" not in result.to_json()
