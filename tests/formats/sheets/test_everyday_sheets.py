"""Vectors as pandas, R and spreadsheets save them, and as people type them."""

import numpy as np
import pandas as pd
import pytest
import torch

from tests.formats.text_reading import read, refusal
from tests.formats.vocab.test_everyday_vocabularies import saved
from tests.support import run

TOKENS, VALUES = ["fig", "yam"], [[0.5, -1, 2], [3, 4, -5.5]]
ROWS = "fig,0.5,-1,2\nyam,3,4,-5.5\n"


@saved
@pytest.mark.parametrize("gap", [",", ";", "\t", " "])
@pytest.mark.parametrize(
    "header",
    [
        '"word","d0","d1","d2"',
        "word:token,a:float,b:float,c:float",
        "item_id:token,d0:float,d1:float,d2:float",
        "x,y,z",
        '"V1","V2","V3"',
        "sweet,soft,size",
        "0,1,2",
        "word,vector",
        "name,embedding",
        "token,coordinates",
        "embeddings",
    ],
)
def test_a_header_is_never_a_row(save, gap, header):
    result = read(save(f"{header}\n{ROWS}".replace(",", gap)))
    assert (result.tokens, result.values.tolist()) == (TOKENS, VALUES)
    assert "warning" not in result.said


@saved
@pytest.mark.parametrize(
    "text",
    [
        '"V1" "V2" "V3"\n"fig" 0.5 -1 2\n"yam" 3 4 -5.5\n',
        " 0 1 2\nfig 0.5 -1 2\nyam 3 4 -5.5\n",
        "iid:token\titem_emb:float_seq\nfig\t0.5 -1 2\nyam\t3 4 -5.5\n",
        "id,word,vector\n0,fig,0.5,-1,2\n1,yam,3,4,-5.5\n",
        "fig,0.5,−1,2\nyam,3,4,–5.5\n",
        "fig 0.5 −1 2\nyam 3 4 −5.5\n",
        "2 3\nfig ０．５ －１ ２\nyam ３ ４ －５．５\n",
        "fig;0,5;−1;2\nyam;3;4;−5,5\n",
        'fig,"{0.5,-1,2}"\nyam,"{3,4,-5.5}"\n',
        "fig,[ 0.5 -1.   2. ]\nyam,[ 3.   4.  -5.5]\n",
    ],
)
def test_vectors_are_read_however_they_are_spelled(save, text):
    result = read(save(text))
    assert (result.tokens, result.values.tolist()) == (TOKENS, VALUES)


def test_a_header_is_skipped_when_the_format_is_forced():
    result = read("word vector\n" + ROWS.replace(",", " "), source_format="glove")
    assert (result.tokens, result.values.tolist()) == (TOKENS, VALUES)
    assert "read as a header" in result.said


CELLS = {
    "array": lambda row: row,
    "batch of one": lambda row: row[None],
    "list of numpy numbers": list,
    "tensor": lambda row: torch.tensor(row, requires_grad=True),
}


@pytest.mark.parametrize("width", [3, 30, 900])
@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
@pytest.mark.parametrize(
    "options", [{"index": False}, {"sep": "\t"}, {"sep": ";", "lineterminator": "\r\n"}]
)
def test_arrays_that_pandas_printed_into_cells(width, cell, options):
    values = (np.random.default_rng(0).integers(-99, 99, (30, width)) / 16).astype(np.float32)
    names = [f"w{row}" for row in range(30)]
    cells = [str(cell(row)) for row in values]
    result = read(pd.DataFrame({"name": names, "embedding": cells}).to_csv(**options))
    assert result.tokens == names
    assert np.array_equal(result.values, values)


@pytest.mark.parametrize("width", [3, 30])
def test_a_lone_column_of_arrays(width):
    values = np.arange(2 * width).reshape(2, width) / 4
    text = pd.DataFrame({"embedding": list(values)}).to_csv(index=False)
    assert np.array_equal(read(text).values, values)


def test_an_array_that_numpy_shortened_is_refused():
    frame = pd.DataFrame({"name": TOKENS, "embedding": list(np.ones((2, 1536)) / 3)})
    message = refusal(frame.to_csv(index=False))
    assert "line 2: the vector was shortened" in message
    assert "to_parquet" in message


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("token,d0,d1\nfig,1.5,2\nyam,3,-4\nTotal,4.5,-2\n", "'Total', is the sum"),
        ("token;d0;d1\r\nfig;1,5;2\r\nyam;3;-4\r\n;4,5;-2\r\n", "the last row is the sum"),
        ("fig 1.5 2\nyam 3 -4\n合計 4.5 -2\n", "is the sum"),
        ("fig\t1.5\t2\nyam\t3\t-4\nAverage\t2.25\t-1\n", "is the mean"),
        ("fig 1.5 2\nyam 3 -4\ntotal 4.5 2\n", None),
        ("man 1 0\nroyal 0 1\nking 1 1\n", None),
    ],
)
def test_a_total_stays_with_a_warning(text, warns):
    result = read(text)
    assert len(result.values) == 3
    assert warns in result.said if warns else "warning" not in result.said


def test_text_that_is_forced_to_be_binary_is_refused():
    text = "2 2\nfig 1.5 2.5\nyam 3.5 4.5\n"
    result = run("info", "-", "--source-format", "word2vec-binary", stdin=text)
    result.fails("looks like text")


ITEMS = "item,idx,price,u0,u1,v0,v1\n70,1,9.5,1,2,3,4\n90,0,2.5,5,6,7,8\n"


def test_the_columns_of_a_sheet_can_be_chosen():
    result = read(ITEMS, vector_column="v*", token_column="item", id_column="idx")
    assert (result.tokens, result.values.tolist()) == (["90", "70"], [[7, 8], [3, 4]])
    assert read(ITEMS, vector_column="u1,price").values.tolist() == [[6, 2.5], [2, 9.5]]
    assert "no row has ID 0" in refusal(ITEMS, vector_column="v*", id_column="item")
    assert "no column 'w*'" in refusal(ITEMS, vector_column="w*")
    assert read("a,1,2,3\nb,4,5,6\n", vector_column="2,4").values.tolist() == [[1, 3], [4, 6]]


def test_one_of_two_columns_of_vectors_can_be_chosen():
    text = 'name,a,b\nfig,"[1, 2]","[3, 4]"\n'
    assert "--vector-column" in refusal(text)
    assert read(text, vector_column="b").values.tolist() == [[3, 4]]
