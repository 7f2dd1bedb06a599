"""No cast turns a finite value into infinity."""

import numpy as np
import pytest

from tests.support import run, save_table


@pytest.mark.parametrize(
    ("value", "dtype", "wider"),
    [
        (70000, "float16", "bfloat16"),
        (-65520, "float16", "bfloat16"),
        (1e39, "float32", "float64"),
        (3.4e38, "bfloat16", "float64"),
    ],
)
def test_an_overflow_is_refused_and_nothing_is_written(tmp_path, value, dtype, wider):
    source = save_table(tmp_path / "t.safetensors", np.array([[1.0, value]]), ["cat"])
    out = ["-o", tmp_path / "out.safetensors"]
    for command in (
        ["convert", source, *out],
        ["build", source, *out],
        ["build", "sample:vocab", "--init-from", source, *out],
        ["lookup", source, 0],
    ):
        run(*command, "--dtype", dtype).fails(f"too large for {dtype}", f"--dtype {wider}")
    assert not out[1].exists()
    run("convert", source, *out, "--dtype", wider).ok()


def test_the_largest_value_and_a_stored_infinity_are_cast(tmp_path):
    source = save_table(tmp_path / "t.safetensors", np.float32([[65519, np.inf]]), ["cat"])
    found = run("lookup", source, 0, "--dtype", "float16", "--format", "json").ok().json()
    assert found[0]["vector"] == [65504, "Infinity"]
