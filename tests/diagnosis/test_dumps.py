"""Dumps as people really save and type them."""

from itertools import product
from pathlib import Path

import numpy as np
import onnx
import pytest
from stages import small_model
from support import save_picture

import prepfold
from prepfold.diagnosis.dumps import Dump

NUMBERS = [0.25, -1.5, 1234.5, 0.001]


def dumped(text):
    Path("out.txt").write_bytes(text.encode())
    return Dump.read("out.txt", None, None).readings[0].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff0.25\r\n-1.5\r\n\r\n1234.5\r\n1E-3\r\n",
        'value,other\n"0.25","-1.5"\n1234.5,.001,\n',
        "0.25;\u22121.5\t+1234.5\uff0c0.001",
        "Exported: 2021-11-27\nsize: 4\n0.25 -1.5\n1234.5 0.001\ndone in 3 ms",
        "Loading...\nindex=0, name=out, zp=-128, scale=0.0039\n0.25 -1.5 1234.5 0.001",
        "out[0]=0.25, out[1]=-1.5\nout[2] = 1234.5, out[3] = 0.001",
        "\x1b[32m[12:01:02.123] I 0:\x1b[0m 0.25 -1.5\n[12:01:02.124] I 1: 1234.5 0.001",
        "array([[0.25, -1.5],\n       [1234.5, 0.001]], dtype=float32)",
        "out: [[0.25 -1.5 1234.5 0.001 ... 9. 9.]\n [9. 9.]]",
        "index,value\n0,0.25\n1,-1.5\n2,1234.5\n3,0.001",
        "{0.25f, -1.5f, 1234.5f, 1e-3f}",
    ],
)
def test_a_dump_gives_its_numbers_alone_from_a_file_or_pasted(cli, text):
    assert dumped(text) == NUMBERS
    assert Dump.read(text.lstrip("\ufeff"), None, None).readings[0].tolist() == NUMBERS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,25;-1,5\n1234,5;7", "decimal commas"),
        ("0,25\n-1,5\n", "decimal commas"),
        ('0.25,-1.5\n"1,234.5",0.001\n2.5,3.5', "Line 2"),
        ("n/a,-1.5,2.5\n1.5,2.5,3.5", "Line 1 of out.txt has 'n/a'"),
        ("0.5,,2.5\n1.5,2.5,3.5", "Line 1 of out.txt has ''"),
        ("0.5 1.5\noutput 1\n2.5 3.5", "Line 2"),
        ('0,"1,234.5",2.5\n1,0.5,1.5\n2,0.5,1.5', "Line 1 of out.txt has '1,234.5'"),
        ("12 n/a 5\n7 8 9", "Line 1 of out.txt has 'n/a'"),
        ("0.5 nan", "NaN"),
    ],
)
def test_a_dump_that_could_be_misread_is_refused(cli, text, message):
    with pytest.raises(prepfold.InputError, match=message):
        dumped(text)


def viewed(text, shape):
    Path("out.txt").write_text(text)
    return [view.values.tolist() for view in Dump.read("out.txt", None, None).views(shape)]


def table(rows, separator, header, index):
    """As pandas, R and spreadsheets write one. `header` and `index` are the numbers that they count from."""
    lines = [[str(value) for value in row] for row in rows]
    if index is not None:
        lines = [[str(index + number), *line] for number, line in enumerate(lines)]
    if header is not None:
        corner = [] if index is None else [""]
        lines.insert(0, corner + [str(header + number) for number in range(len(rows[0]))])
    return "".join(separator.join(line) + "\n" for line in lines)


@pytest.mark.parametrize("shape", [(1, 12), (2, 6), (4, 3), (12, 1)])
@pytest.mark.parametrize("separator", [",", ";", "\t", "  "])
def test_a_tables_header_and_index_are_not_values(cli, shape, separator):
    codes = np.random.default_rng(0).integers(-128, 0, shape)
    for values, header, index in product((codes, codes / 8), (None, 0, 1), (None, 0, 1)):
        if len(values) == 1 and header is None and index is not None:
            continue  # Nothing marks that one number as an index.
        text = table(values.tolist(), separator, header, index)
        assert viewed(text, (12,)) == [values.ravel().tolist()], text
        assert viewed(text, (100,)) in ([], [values.ravel().tolist()]), text


@pytest.mark.parametrize(
    ("text", "is_certain"),
    [
        ("shape: [1, 4]\n{}", True),
        ("Output 0 Shape: 1 4\ndata: {}", True),
        ("dims=[1, 4]\n{}\nshape: (1, 4)", True),
        ("shape: (1, 4) {}", True),
        ("(1, 4)\n{}", False),
        ("4\n{}", False),
        ("output0: 1 4\n{}", False),
        ("scale: 0.5\nzp: -128\n{}\nmin: -1.5\nmax: 1234.5", False),
    ],
)
def test_numbers_in_a_title_are_not_values(cli, text, is_certain):
    text = text.format(" ".join(map(str, NUMBERS)))
    assert viewed(text, (4,)) == [NUMBERS]
    assert viewed(text, (100,)) == ([NUMBERS] if is_certain else [])


@pytest.mark.parametrize("text", ["0\n0.5\n2.5\n3", "0 1\n0.5 2.5", "0 7.5\n1 2.5", "0 1 2 3"])
def test_values_that_look_like_a_heading_stay_in_a_whole_output(cli, text):
    assert viewed(text, (4,)) == [[float(word) for word in text.split()]]


def test_a_first_column_that_happens_to_count_stays_in_a_whole_output(cli):
    assert viewed("[[0 5 7]\n [1 4 4]\n [2 9 8]]", (9,)) == [[0, 5, 7, 1, 4, 4, 2, 9, 8]]


def test_part_of_an_output_under_a_possible_heading_is_refused(cli):
    onnx.save(small_model(), "model.onnx")
    save_picture("in.png", 32, 24)
    Path("out.csv").write_text("0\n0.5\n2.5\n")
    with pytest.raises(prepfold.InputError, match="looks like a heading or an index, has 3 or 2 numbers"):
        prepfold.diagnose("model.onnx", "in.png", board_output="out.csv", divisor=255)
