import dataclasses

import numpy as np
import pytest

import embcli
from tests.commands.support import assert_same_as_command
from tests.support import save_table


@pytest.fixture
def faulty(tmp_path):
    values = np.random.default_rng(0).standard_normal((100, 32), np.float32)
    values[4, 0], values[7], values[30] = np.nan, 0, values[20]
    values[50] *= 100
    return save_table(tmp_path / "t.safetensors", values, [f"w{row}" for row in range(100)])


@pytest.mark.parametrize(
    ("keywords", "arguments"),
    [
        ({}, []),
        ({"ignore": "non-finite"}, ["--ignore", "non-finite"]),
        (
            {"ignore": ["non-finite", "zero-rows"], "strict": True},
            ["--ignore", "non-finite,zero-rows", "--strict"],
        ),
    ],
)
def test_the_function_and_the_command_agree(faulty, keywords, arguments):
    assert_same_as_command(embcli.check(faulty, **keywords), "check", faulty, *arguments)


def test_a_data_set_may_be_a_path(faulty, write):
    data = write("ids.txt", "1 2 100\n")
    assert_same_as_command(embcli.check(faulty, input=data), "check", faulty, "--input", data)


def test_findings_have_their_evidence_as_attributes(faulty):
    result = embcli.check(faulty)
    found = {finding.code: finding for finding in result.findings}
    assert (result.passed, result.errors, result.warnings) == (False, 1, 3)
    assert [group.tolist() for group in found["duplicate-rows"].groups] == [[20, 30]]
    assert found["norm-outliers"].outliers[0].token == "w50"
    assert "padding_idx=" in found["zero-rows"].advice
    assert not hasattr(found["zero-rows"], "groups")
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.passed = True


def test_an_error_names_the_keyword(faulty):
    with pytest.raises(embcli.EmbcliError, match="ignore="):
        embcli.check(faulty, ignore="zero-row")
