"""Text tables as people save and type them: each gives the clean result, or a message."""

import contextlib
import gzip

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from popinfer import UserError
from popinfer.tables import read_table
from tests.catalog.helpers import assert_rejected, catalog, write_csv

CLEAN = "a_1,lambda_1\n0.25,1500.5\n0.5,20\n1e-3,0\n"
VALUES = [[0.25, 0.5, 0.001], [1500.5, 20, 0]]
SPACED = CLEAN.replace(",", " ")
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SHARED_DIRECTORY_SETTINGS = settings(
    max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def read_columns(directory, content, columns=("a_1", "lambda_1")):
    path = directory / "événement 1.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    events = catalog(path, ignore_columns=["x*", "y", "the *"])
    return [list(values) for values in events.samples(columns).columns.values()]


def format_lines(form, text=CLEAN):
    return "".join(form.format(line, index or "") + "\n" for index, line in enumerate(text.splitlines()))


READABLE = {
    "commas": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": SPACED,
    "aligned": format_lines("  {0}  ", CLEAN.replace(",", "    ")),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "# header": "# " + SPACED,
    "# header with other separator": "# a_1, lambda_1\n" + SPACED.partition("\n")[2],
    "comments": "# run 3 of 5\n# seed 12\n" + CLEAN.replace("0.5,20", "# 0.9,9\n0.5,20"),
    "title": "Posterior samples, GW170817\n\n" + CLEAN,
    "title of as many words": "Posterior samples\n" + SPACED,
    "title with a number": "Event 17\n" + SPACED,
    "title padded by a spreadsheet": "Samples,\n,\n" + CLEAN,
    "Excel's sep line": "sep=;\n" + EUROPEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n") + ",\n \n",
    "upper case": CLEAN.upper(),
    "other spellings": CLEAN.replace("a_1,lambda_1", "a1,Lambda 1"),
    "quoted": format_lines('"{0}"', CLEAN.replace(",", '","')),
    "trailing separator": format_lines("{0},"),
    "pandas' index": format_lines("{1},{0}"),
    "text column": format_lines('"x, y{1}",{0}'),
    "quoted text among spaces": format_lines('"x y{1}" {0}', SPACED),
    "quotation marks inside a cell": format_lines('the "best"{1},{0}'),
    "spaces in a cell among tabs": format_lines("x 1{1}\t{0}", CLEAN.replace(",", "\t")).replace(
        "x 1\t", "x\t"
    ),
    "300 columns": format_lines("{0}" + "".join(f",x{index}" for index in range(298))),
    "decimal comma": EUROPEAN,
    "decimal comma among spaces": EUROPEAN.replace(";", " "),
    "quoted decimal comma": format_lines('"{0}"', EUROPEAN.replace(";", '","')),
    "Fortran exponent": SPACED.replace("1e-3", "1.0D-03"),
    "inline comment": SPACED.replace("0.5 20", "0.5 20  # checked"),
    "commented-out row": CLEAN.replace("0.5,20", "#1,9\n0.5,20"),
    "units among spaces": SPACED.replace("a_1 lambda_1", "# a_1 (-)  lambda_1 [1]"),
    "pandas' index among spaces": format_lines("{1} {0}", SPACED),
    "R's write.table": '"a_1" "lambda_1"\n"1" 0.25 1500.5\n"2" 0.5 20\n"3" 0.001 0\n',
    "R's write.csv": '"","a_1","lambda_1"\n"1",0.25,1500.5\n"2",0.5,20\n"3",0.001,0\n',
    "blank optional cells": "a_1,psi,lambda_1,phase\n0.25,,1500.5,1\n0.5,NA,20,\n1e-3,1,0,\n",
    "gzip": gzip.compress(CLEAN.encode()),
}
AMBIGUOUS = {
    "no header": (CLEAN.partition("\n")[2], "header"),
    "no rows": ("a_1,lambda_1\n", "rows of numbers"),
    "UTF-16": (CLEAN.encode("utf-16"), "UTF-8"),
    "short row": (CLEAN + "0.5\n", "line 5"),
    "long row": (CLEAN + "0,5,20\n", "line"),
    "a long row and a short one": ("a_1,lambda_1,x\n0.5,1,1\n0,5,1,1\n0.5,1\n" + "0.5,1,1\n" * 20, "line 3"),
    "256 cells too many": (CLEAN + "0.5,1\n" * 70 + "0.5,1" + ",1" * 256, "line 75"),
    "separator in a late quotation": (
        "x,y,a_1,lambda_1\n" + "x,1,0.5,1\n" * 70 + 'a "b,c",1,0.5,1\n',
        "line 72",
    ),
    "cut inside the last cell": ("a_1,lambda_1\n" + "0.5,1.25e+02\n" * 20 + "0.5,1.25", "truncated"),
    "damaged first row": (CLEAN.replace("1500.5", "x"), "line 2: lambda_1"),
    "points beside one decimal comma": ("a_1;lambda_1\n0,5;1.500\n0,25;2.500\n", "line 2: lambda_1"),
    "pandas' label of one column": ("0\n0.25\n0.5\n", "pandas"),
    "a name missing": ("lambda_1\n0.25 1500.5\n0.5 20\n", "no header"),
    "unit of another kind": (CLEAN.replace("lambda_1", "lambda_1 [km]"), "'km'"),
    "empty cell": (CLEAN + ",7\n", "line 5, event"),
    "text in a cell": (CLEAN + "0.5,high\n", "line 5: lambda_1"),
    "spreadsheet's error": (CLEAN + "#REF!,7\n", "line 5: a_1"),
    "pandas' NaN": ("event,a_1,lambda_1\nGW1,0.5,1\nGW2,,1\n", "line 3, event 'GW2', sample 1: a_1"),
    "row of units": (CLEAN.replace("\n", "\nnone,none\n", 1), "line 2"),
    "totals": (CLEAN + "Total,1520.5\n", "line 5"),
    "totals among events": ("event,a_1,lambda_1\nGW1,0.25,1\nGW1,0.5,2\nTotal,0.75,3\n", "line 4"),
    "second header": (CLEAN + CLEAN, "line 5"),
    "name twice": (CLEAN.replace("lambda_1", "a_1"), "twice"),
    "open quote": (CLEAN + '"0.5,1\n0.5,2\n', "line"),
    "thousands or decimals": ("a_1\tlambda_1\n1\t1,500\n", "thousands"),
    "thousands among decimal commas": (EUROPEAN + "0,5;1.500\n", "line 5: lambda_1"),
}


@pytest.mark.parametrize("variant", READABLE)
def test_a_variant_gives_the_clean_result(variant, tmp_path):
    assert read_columns(tmp_path, READABLE[variant]) == VALUES


@pytest.mark.parametrize("variant", AMBIGUOUS)
def test_an_ambiguous_table_is_reported_with_its_cause(variant, tmp_path):
    content, cause = AMBIGUOUS[variant]
    assert_rejected(lambda: read_columns(tmp_path, content), "événement 1.txt", cause)


def test_a_nan_in_a_table_of_one_column_is_not_an_empty_row(tmp_path):
    path = write_csv(tmp_path / "GW1.csv", {"a_1": [0.5, np.nan, 0.25]})
    assert_rejected(lambda: catalog(path).samples(["a_1"]), "GW1", "line 3,", "a_1")


@pytest.mark.parametrize("separator", [",", ",   ", " "])
def test_a_nan_is_harmless_in_a_sample_of_no_weight(separator, tmp_path):
    text = "weight,a_1\n1,0.5\n0,nan\n0,NaN\n1,0.25\n".replace(",", separator)
    assert read_columns(tmp_path, text, ["a_1"]) == [[0.5, 0.25]]


def test_events_names_stay_text(tmp_path):
    names = ["007", "7", "nan", "7.0"]
    assert catalog(write_csv(tmp_path / "all.csv", {"event": names, "a_1": [0.5] * 4})).names == names


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_long_table_is_read_completely_and_its_lines_counted(newline, tmp_path, rng):
    values = rng.random((20_000, 2))
    text = "a_1,lambda_1\n" + "".join(f"{a!r},{b!r}\n" for a, b in values.tolist())
    text = text.replace("\n", newline)
    assert np.array_equal(read_columns(tmp_path, text), values.T)
    assert_rejected(lambda: read_columns(tmp_path, text + "0.5,x\n"), "line 20002")


@SHARED_DIRECTORY_SETTINGS
@given(
    rows=st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1e4)), min_size=1, max_size=5),
    separator=st.sampled_from([",", ";", "\t", " ", "   ", ", ", "|"]),
    title=st.sampled_from(
        ["", "Samples\n", "# 2 columns\n", "GW170817 run, low spin\n", "a;b\n\n", "1 event\n"]
    ),
    is_header_commented=st.booleans(),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    byte_order_mark=st.sampled_from(["", "\ufeff"]),
)
def test_any_combination_of_conventions_is_read_exactly(
    tmp_path, rows, separator, title, is_header_commented, newline, case, byte_order_mark
):
    header = "# " * is_header_commented + case(f"a_1{separator}lambda_1")
    text = byte_order_mark + title + newline.join([header, *(separator.join(map(repr, row)) for row in rows)])
    assert read_columns(tmp_path, text) == np.transpose(rows).tolist()


@SHARED_DIRECTORY_SETTINGS
@given(st.lists(st.sampled_from([*'\n\n\n,;\t "#|\r\0-é', "a_1", "event", "weight", "0.5", "1", "nan"])))
def test_arbitrary_text_raises_only_user_errors(tmp_path, pieces):
    with contextlib.suppress(UserError):
        assert all(0 <= value <= 1 for value in read_columns(tmp_path, "".join(pieces), ["a_1"])[0])


@SHARED_DIRECTORY_SETTINGS
@given(
    st.sampled_from(list(READABLE.values())),
    st.integers(0, 60),
    st.integers(0, 3),
    st.binary(max_size=3),
)
def test_corrupt_text_raises_only_user_errors(tmp_path, content, start, cut, noise):
    content = content.encode() if isinstance(content, str) else content
    with contextlib.suppress(UserError):
        assert np.isfinite(read_columns(tmp_path, content[:start] + noise + content[start + cut :])).all()


@pytest.mark.parametrize(
    ("text", "preamble"), [("3\n1 2 3\n4 5 6\n7 8 9\n", [3]), ("1\t\t2\t3\n4\t\t5\t6\n7\t\t8\t9\n", [])]
)
def test_only_a_shorter_first_row_is_a_preamble(text, preamble, tmp_path):
    (tmp_path / "eos").write_text(text)
    table = read_table(tmp_path / "eos", allow_preamble=True)
    assert (table.attrs["preamble"], table[0].tolist()) == (preamble, [1, 4, 7])
