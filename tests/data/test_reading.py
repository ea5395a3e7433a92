"""Tables as people save them give the clean file's rows, or an error that says where and why."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest

from kerasrl.data.delimited import LONGEST_LINE
from kerasrl.data.part import MOST_COLUMNS
from kerasrl.envs import LabelledRows

CLEAN = """\
id,amount,größe,ratio,is_fraud
Köln,1234.5,3,0.25,0
Café,12.75,4,-0.5,1
Oslo,0.5,2,1e-3,0
"""
FEATURES = np.float32([[1234.5, 3, 0.25], [12.75, 4, -0.5], [0.5, 2, 0.001]])
LABELS = [0, 1, 0]
SEMICOLONS = CLEAN.replace(",", ";")
GERMAN = SEMICOLONS.replace(".", ",")


def labelled(no, yes, text=CLEAN):
    return re.sub("(?m)[01]$", lambda found: yes if found[0] == "1" else no, text)


FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": "".join(f'"{x}"\n' for x in GERMAN.replace(";", '","').split()),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16, big-endian": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "no last newline": CLEAN.strip(),
    "empty lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("\n", "\n,,,,\n  \n"),
    "title": "Payments, 2024\n\n" + CLEAN,
    "padded title": "Payments;;;;\n;;;;\n" + GERMAN,
    "title that is the label": "is_fraud\n" + CLEAN,
    "letter case": CLEAN.replace("is_fraud", "IS_FRAUD").replace("id,", "Id,"),
    "spaces in a name": CLEAN.replace("is_fraud", " Is Fraud "),
    "spaces around cells": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "a saved index": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.split())),
    "a cell of two lines": CLEAN.replace("Café", '"Café,\nParis"'),
    "TRUE": labelled("FALSE", "TRUE"),
    "yes": labelled("No", "yes"),
    "1.0": labelled("0.0", "1.0"),
    "-1": labelled("-1", "+1"),
    "all at once": ("Bericht\n\n" + labelled("no", "YES", GERMAN).replace("is_fraud", "Is Fraud"))
    .replace("\n", "\r\n")
    .encode("utf-16"),
}


@pytest.fixture
def save(tmp_path):
    def write(content, name="payments.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def read(source, **options):
    return LabelledRows(source, **{"label": "is_fraud", "drop": ["id"]} | options)


def assert_rows(table, features=FEATURES, labels=LABELS):
    found = [np.concatenate(parts) for parts in zip(*table.batches(), strict=True)]
    np.testing.assert_array_equal(found[0], features, strict=True)
    assert found[1].tolist() == list(labels)


@pytest.mark.parametrize("form", FORMS)
def test_each_saved_form_gives_the_clean_rows(form, save):
    table = read(save(FORMS[form]))
    assert_rows(table)
    assert table.columns == ("amount", "größe", "ratio")


def test_every_kind_of_source_gives_the_same_rows(save, tmp_path):
    frame = pd.read_csv(save(CLEAN))
    frame.set_index(pd.Index([7, 3, 5])).to_parquet(tmp_path / "indexed.parquet")
    zipped = save(gzip.compress(CLEAN.encode()), "payments.csv.gz")
    for source in (frame, frame.astype(object), tmp_path / "indexed.parquet", zipped):
        assert_rows(read(source))
    assert_rows(LabelledRows(FEATURES, LABELS))
    assert_rows(LabelledRows((FEATURES, np.array(LABELS, bool))))
    assert_rows(LabelledRows(np.column_stack([FEATURES, LABELS]), -1))


def test_a_glob_joins_files_in_order_of_name_and_columns_by_name(save, tmp_path):
    save("RATIO;Is Fraud;amount;größe;id\n7,5;no;8;9;x\n", "2.csv")
    save(CLEAN, "1.csv")
    table = read(str(tmp_path / "*.csv"))
    assert_rows(table, np.float32([*FEATURES, [8, 9, 7.5]]), [*LABELS, 0])
    assert (table.num_rows, table.base_rate) == (4, 0.25)


def test_columns_are_chosen_in_the_order_given(save):
    assert_rows(read(save(CLEAN), columns=["Ratio", "amount"], drop=()), FEATURES[:, [2, 0]])


def test_any_class_can_be_the_positive_one(save):
    assert_rows(read(save(labelled("ham", "Spam")), positive="spam"))
    assert_rows(read(save(CLEAN), positive=0), labels=[1, 0, 1])


def test_a_row_whose_label_is_the_name_of_its_column_is_not_taken_for_the_header(save):
    path = save(",amount,fraud\n0,5,ok\n1,6,fraud\n2,7,ok\n3,8,fraud\n")
    table = LabelledRows(path, "fraud", positive="fraud")
    assert_rows(table, np.float32([[5], [6], [7], [8]]), [0, 1, 0, 1])


def test_labels_taken_from_a_data_frame_are_not_among_its_features(save):
    frame = pd.read_csv(save(CLEAN))
    assert_rows(read(frame, label=frame["is_fraud"]))


def test_an_ambiguous_number_is_read_as_told(save):
    path = save("id;x;is_fraud\na;1,234;0\nb;5;1\n")
    assert_rows(read(path, decimal=","), np.float32([[1.234], [5]]), [0, 1])
    assert_rows(read(path, decimal="."), np.float32([[1234], [5]]), [0, 1])


FAULTS = {
    "bad cell": (CLEAN.replace("12.75", "12.7x"), "line 3, column 'amount'.*not a number.*Write"),
    "empty cell": (CLEAN.replace(",4,", ",,"), "line 3, column 'größe'.*missing.*Fill it in"),
    "NaN": (CLEAN.replace("1e-3", "NaN"), "line 4, column 'ratio'.*missing"),
    "huge": (CLEAN.replace("1e-3", "1e39"), "line 4, column 'ratio'.*float32.*rescale"),
    "a word among amounts": (CLEAN.replace("12.75", "no"), "line 3, column 'amount'.*not a num"),
    "lines are the file's": (
        "Title\n\n" + CLEAN.replace("Köln", '"K\nöln"').replace("\nOslo,0.5", "\n\nOslo,?"),
        "line 8, column 'amount'",
    ),
    "text column": ("id,city,is_fraud\n1,Rom,0\n2,Bern,1\n", "line 2, column 'city'.*`drop`"),
    "missing label": (CLEAN.replace(",1\n", ",\n"), "line 3, column 'is_fraud'.*missing.*Fill"),
    "third class": (CLEAN + "Rom,1,1,1,2\n", "line 5, column 'is_fraud'.*third class"),
    "unknown labels": (labelled("ham", "spam"), "line 2, column 'is_fraud'.*`positive`"),
    "one class": (labelled("0", "0"), "column 'is_fraud': every label is '0'.*add some"),
    "short row": (CLEAN.replace(",4,", ","), "line 3: this row has 4 cells.*correct it"),
    "bare decimal commas": (CLEAN.replace(".", ","), "line 2: this row has 7 cells.*quotes"),
    "open quote": (CLEAN.replace("Café", '"Café'), "line 3: a quoted cell.*Close the quote"),
    "1,234": ("id;x;is_fraud\na;5;0\nb;1,234;1\n", "line 3, column 'x'.*1.234 or 1234.*`decimal"),
    "1.234": ("id;x;is_fraud\na;1.234;0\nb;5;1\n", "line 2, column 'x'.*1.234 or 1234.*`decimal"),
    "two marks": (GERMAN.replace("12,75", "12.75"), "line 3, column 'amount'.*line 2.*`decimal"),
    "thousands": (GERMAN.replace("1234", "1.234"), "line 2, column 'amount'.*thousands.*`decimal"),
    "two separators": ("is_fraud,id;is_fraud\n0,1;0\n", "line 1: both.*`separator`"),
    "a name twice": (CLEAN.replace("ratio", "amount"), "2 columns named 'amount'.*of its own"),
    "no name": (CLEAN.replace("ratio", ""), "line 2: column 4 has a value, but no name.*Name it"),
    "misspelt label": (CLEAN.replace("is_fraud", "is_frod"), "Did you mean 'is_frod'"),
    "no rows": (CLEAN.split()[0], "no rows. Add"),
    "empty": ("", "is empty"),
    "a workbook": (b"PK\x03\x04" + bytes(range(256)) * 4, "Save the table as CSV or Parquet"),
    "long line": (CLEAN + "x" * LONGEST_LINE + ",1,1,1,1\n", "line 5: the limit.*1,000,000"),
    "endless line": ("x" * 9 * LONGEST_LINE, "line 1: the limit.*1,000,000"),
    "too wide": ("is_fraud" + ",x" * MOST_COLUMNS, "20,001 columns, and the limit is 20,000"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_with_its_place_and_its_fix(fault, save):
    content, message = FAULTS[fault]
    with pytest.raises(ValueError, match=f"payments.csv.*{message}"):
        read(save(content))


def test_files_whose_columns_differ_are_both_named(save):
    paths = [save(CLEAN, "a.csv"), save(CLEAN.replace("ratio", "share"), "b.csv")]
    with pytest.raises(ValueError, match="a.csv has 'ratio', and .*b.csv does not.*`columns`"):
        read(paths)
    assert read(paths, columns=["amount"]).num_rows == 6


def test_faults_in_other_sources_name_the_row(save, tmp_path):
    frame = pd.read_csv(save(CLEAN))
    with pytest.raises(ValueError, match="column 'day'.*not numbers.*`drop`"):
        read(frame.assign(day=pd.Timestamp("2024-01-02")))
    with pytest.raises(ValueError, match="3 rows, but the labels have shape"):
        LabelledRows(FEATURES, [0, 1])
    frame.loc[1, "ratio"] = np.nan
    with pytest.raises(ValueError, match=r"row 1 \(counted from 0\), column 'ratio'.*missing"):
        read(frame)
    frame.to_parquet(path := tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="a.parquet, row 2, column 'ratio'.*missing"):
        read(path)
    with pytest.raises(FileNotFoundError, match="No file matches"):
        read(tmp_path / "*.tsv")


@pytest.mark.parametrize("where", ["rows", "footer"])
def test_a_damaged_parquet_file_is_named(where, save, tmp_path):
    pd.read_csv(save(CLEAN)).drop(columns="id").to_parquet(tmp_path / "a.parquet")
    good = (tmp_path / "a.parquet").read_bytes()
    damaged = good[:-20] if where == "footer" else good[:4] + b"\xff" * 60 + good[64:]
    with pytest.raises(ValueError, match="a.parquet is damaged.*Save"):
        read(save(damaged, "a.parquet"), drop=())


def test_a_compressed_file_that_is_cut_short_is_named(save):
    with pytest.raises(ValueError, match="a.csv.gz is damaged"):
        read(save(gzip.compress(CLEAN.encode())[:-30], "a.csv.gz"))


def test_what_lies_far_down_a_file_counts_as_what_is_at_its_top(save):
    start = "id;x;is_fraud\n" + f"{'a' * 200};1;0\n" * 30_000  # more than one of Arrow's blocks
    table = read(save(f"{start}Köln;2,5;1\n".encode("cp1252")))
    assert_rows(table, np.float32([[1]] * 30_000 + [[2.5]]), [0] * 30_000 + [1])
    with pytest.raises(ValueError, match="line 30002, column 'x'"):
        read(save(f"{start}b;?;1\n"))


@pytest.mark.parametrize("padding", ["", "x"])
def test_utf_8_is_recognised_wherever_the_sample_of_it_ends(padding, save):
    path = save(f"id,größe,is_fraud\n{padding}{'ö' * 150_000},1,0\nb,2,1\n")
    assert read(path).columns == ("größe",)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("coût", "cp1252"),
        ("prix €", "cp1252"),
        ("’s", "cp1252"),
        ("‰", "cp1252"),
        ("цена", "utf-8"),
    ],
)
def test_a_short_file_is_not_taken_for_another_encoding(name, encoding, save):
    path = save(f"{name};x\n-0.5;0\n2;1\n".encode(encoding))
    assert LabelledRows(path, "x").columns == (name,)
