import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from kerasrl.envs import LabelledRows

TABLE = pa.table({"x": [0.5, 1.5, 2.5, 3.5], "n": [4, 3, 2, 1], "fraud": [0, 1, 1, 0]})
WORDS = pa.chunked_array([pa.array(w).dictionary_encode() for w in (["no", "yes"], ["yes", "no"])])
FEATURES = TABLE.drop_columns("fraud")


class Foreign:
    """Another library's table or column, with nothing but the Arrow interface."""

    def __init__(self, data):
        self.__arrow_c_stream__ = data.__arrow_c_stream__


FORMS = {
    "table": (TABLE, "fraud"),
    "by position": (TABLE, -1),
    "batch": (BATCH := TABLE.to_batches()[0], "fraud"),
    "chunks": (pa.concat_tables([TABLE[:1], TABLE[1:]]), "fraud"),
    "foreign": (Foreign(TABLE), "fraud"),
    "foreign labels": (FEATURES, Foreign(WORDS)),
    "dictionary labels": (FEATURES, WORDS),
    "dictionary column": (FEATURES.append_column("fraud", WORDS), "fraud"),
    "dictionary feature": (TABLE.set_column(1, "n", TABLE["n"].dictionary_encode()), "fraud"),
    "string views": (
        TABLE.cast(pa.schema(dict.fromkeys(TABLE.column_names, "string"))).cast(
            pa.schema(dict.fromkeys(TABLE.column_names, pa.string_view()))
        ),
        "fraud",
    ),
    "saved index": (pa.table(TABLE.to_pandas().set_axis([7, 2, 9, 4])), "fraud"),
    "dict of columns": ({name: TABLE[name] for name in TABLE.column_names}, "fraud"),
    "its own column": (TABLE, TABLE["fraud"]),
    "a batch's own column": (BATCH, BATCH["fraud"]),
    "a named series": (TABLE, pd.Series([0, 1, 1, 0], name="fraud")),
    "a pair": ((TABLE.to_pandas(), TABLE.to_pandas()["fraud"]), None),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_rows(form):
    table = LabelledRows(*FORMS[form])
    ((features, labels),) = table.batches()
    assert table.columns == ("x", "n")
    assert np.column_stack([features, labels]).tolist() == TABLE.to_pandas().to_numpy().tolist()


@pytest.mark.parametrize(
    ("source", "label", "said"),
    [
        (TABLE.set_column(1, "n", [[1, 2, None, 3]]), "fraud", "row 2 .*'n': the value is missing"),
        (FEATURES, pa.chunked_array([[0, 1], [None, 0]]), "row 2 .*the label is missing"),
        (FEATURES, pa.array(["no", None, "yes", "no"]).dictionary_encode(), "row 1 .*is missing"),
        (TABLE[:0], "fraud", "no rows"),
        (TABLE["x"], [0, 1, 1, 0], "but got a ChunkedArray"),
    ],
)
def test_faults_are_named(source, label, said):
    with pytest.raises((TypeError, ValueError), match=said):
        LabelledRows(source, label)


@pytest.mark.parametrize("chosen", [{"drop": [0]}, {"columns": [1]}, {"columns": -2}])
def test_features_also_go_by_position(chosen):
    assert LabelledRows(Foreign(TABLE), 2, **chosen).columns == ("n",)
