import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinatex.io.csv import write_csv


def write_and_read(*cells):
    file = io.StringIO(newline="")
    write_csv(file, ["h"] * len(cells), [cells])
    _, row = csv.reader(io.StringIO(file.getvalue(), newline=""))
    return row


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t1", "\r=1", "  =1", np.str_("=1")])
def test_formula_is_prefixed_with_an_apostrophe(text):
    assert write_and_read(text) == [f"'{text}"]


def test_numbers_and_plain_text_are_unchanged():
    cells = [-1, -0.25, -1e-9, np.float32(-0.1), "-3", "01", "NA", "a=b", None]
    assert write_and_read(*cells) == ["-1", "-0.25", "-1e-09", "-0.1", "-3", "01", "NA", "a=b", ""]


@given(st.lists(st.text('a,"\r\n=é '), min_size=1))
def test_delimiters_and_line_breaks_stay_in_their_cell(cells):
    assert [cell.removeprefix("'") for cell in write_and_read(*cells)] == cells


def test_rows_are_streamed():
    file = io.StringIO()

    def generate_rows():
        yield [1]
        assert file.getvalue() == "n\n1\n"
        yield [2]

    write_csv(file, ["n"], generate_rows())
    assert file.getvalue() == "n\n1\n2\n"
