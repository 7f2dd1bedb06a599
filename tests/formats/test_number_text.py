import random

import numpy as np
import pytest

from embcli import EmbcliError
from embcli.formats.text.number_text import (
    is_number,
    parse_rows,
    try_rows,
)
from embcli.formats.text.precision import choose_dtype, sample_ids
from tests.formats.word_support import heard
from tests.support import same_bits

both_paths = pytest.mark.parametrize("bulk", [False, True])


def parse(rows, width, bulk, dtype="float32", separator=b" "):
    return parse_rows(rows, width, lambda at: f"x.txt, line {at + 10}", separator, bulk).astype(
        dtype
    )


@both_paths
def test_every_spelling_of_a_number(bulk):
    row = b"1,+2.,-.5,1e2,1E-2,-0,NaN,-inf,+Infinity,1e-999"
    expected = np.float32([[1, 2, -0.5, 100, 0.01, -0.0, np.nan, -np.inf, np.inf, 0]])
    assert same_bits(parse([row], 10, bulk, separator=b","), expected)


@both_paths
@pytest.mark.parametrize(
    "field", ["1_0", "٣", "0x1", "1e", ".", "-", "", "nan(1)", "1\r", "\v1", "1,5", "+-1"]
)
def test_what_is_not_a_number_is_named_with_its_line(field, bulk):
    with pytest.raises(EmbcliError, match=r"x\.txt, line 11: '.*' is not a number"):
        parse([b"1 2", b"3 " + field.encode()], 2, bulk)


@both_paths
def test_widths_that_cancel_out_are_still_wrong(bulk):
    with pytest.raises(EmbcliError, match="line 10: 3 values, where the table's width is 2"):
        parse([b"1 2 3", b"4"], 2, bulk)


def test_both_paths_take_exactly_what_is_a_number():
    generator = random.Random(0)
    pieces = [*"0159+-.eE_ (x", "nan", "inf", "inity", "INF"]
    for _ in range(4000):
        field = "".join(generator.choices(pieces, k=generator.randint(1, 5))).encode()
        plain, bulk = (heard(lambda f=field, b=b: try_rows([f], 1, b",", b))[0] for b in (0, 1))
        assert (plain is not None) == (bulk is not None) == is_number(field), field
        assert plain is None or plain.tobytes() == bulk.tobytes()


@both_paths
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_long_numbers_round_as_python_rounds_them(dtype, bulk):
    generator = np.random.default_rng(0)
    values = generator.normal(size=2000) * 10.0 ** generator.integers(-46, 37, 2000)
    fields = [b"%.25g" % value for value in values]
    assert same_bits(parse([b" ".join(fields)], 2000, bulk, dtype)[0], values.astype(dtype))


def chosen(row, asked=None):
    values = parse_rows([row], len(row.split()), str)
    return choose_dtype(values, lambda at: row, lambda at: "x.txt", asked)


@pytest.mark.parametrize(
    ("row", "asked", "fault"),
    [
        (b"inf 1e60", "float32", "too large for float32"),
        (b"inf 1e999", "float64", "too large for float64"),
        (b"9007199254740993", None, "more digits than a float holds"),
    ],
)
def test_a_number_that_would_be_spoiled_is_refused(row, asked, fault):
    with pytest.raises(EmbcliError, match=fault):
        chosen(row, asked)


@pytest.mark.parametrize("style", ["%.3e", "%.6e", "%.7e", "%.8e", "%.18e", "shortest"])
def test_any_float32_printed_in_any_style_stays_float32(style):
    values = np.random.default_rng(0).integers(0, 0x7F000000, 3000, np.uint32).view(np.float32)
    texts = [str(value) if style == "shortest" else style % float(value) for value in values]
    assert chosen(" ".join(texts).encode()) == "float32"


@pytest.mark.parametrize(
    ("row", "asked", "dtype"),
    [
        (b"0.1 0.123456791 -0.00012345679e-10 16777216 1.2345679e8", None, "float32"),
        (b"0.1000000000000 1e-45 3.4028235e38 nan -inf", None, "float32"),
        *((row, None, "float64") for row in (b"16777217", b"123456790", b"16777217.0", b"1e60")),
        *(
            (row, None, "float64")
            for row in (b"0.123456789", b"1.00000001", b"200000.01", b"1e-60")
        ),
        *((row, None, "float64") for row in (b"0.30000000000000004", b"0.10000000000000001")),
        (b"1.000000014901161194e-01", None, "float32"),
        (b"1 0.1234567891", None, "float64"),
        (b"1234567891", "float16", "float64"),
        (b"0.1234567891", "float32", "float32"),
        (b"0.1", "float64", "float64"),
    ],
)
def test_the_type_follows_the_digits(row, asked, dtype):
    assert chosen(row, asked) == dtype


def test_the_sample_spans_the_table():
    assert sample_ids(3, 300) == [0, 1, 2]
    ids = sample_ids(400_000, 300, 1 << 14)
    assert (ids[0], ids[-1], len(ids)) == (0, 399_999, 54)
