import tracemalloc
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from manyshot import InputError
from manyshot.inputs.tables import values
from manyshot.inputs.tables.reading import read_table, stream_table
from manyshot.inputs.tables.writing import WRITTEN_SUFFIXES, write_table


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(values, "BATCH_ROWS", 100)


@pytest.mark.parametrize("suffix", [one for one in WRITTEN_SUFFIXES if one != ".xlsx"])
def test_a_long_table_is_written_and_read_without_being_held(tmp_path, suffix):
    def round_trip(count):
        path = tmp_path / f"labels{suffix}"
        write_table(path, ["image", "label"], ([f"{n:0400}.png", "cat"] for n in range(count)))
        return sum(row["label"] == "cat" for _, row in stream_table(path)[1])

    round_trip(1)  # Imports what it needs.
    tracemalloc.start()
    try:
        assert round_trip(10_000) == 10_000
        assert tracemalloc.get_traced_memory()[1] < 10_000 * 400 / 2
    finally:
        tracemalloc.stop()


def test_rows_come_with_their_lines_until_a_faulty_one(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("Pets\n\nFile;Class\n" + "a.png;cat\n" * 1000 + "b.png;cat;dog\n")
    heading, rows = stream_table(path)
    assert heading.columns == ("image", "label")
    assert next(rows) == (4, {"image": "a.png", "label": "cat"})
    with pytest.raises(InputError, match="line 1004: 3 cells"):
        list(rows)


@pytest.mark.parametrize("suffix", WRITTEN_SUFFIXES)
def test_a_path_need_only_open_itself(tmp_path, suffix):
    write_table(path := tmp_path / f"labels{suffix}", ["image"], [["a.png"]])
    remote = SimpleNamespace(open=path.open, suffix=suffix, parent=tmp_path)
    assert read_table(remote).rows == [{"image": "a.png"}]


def test_parquet_keeps_a_type_through_batches_with_no_values(tmp_path):
    confidences = [None] * 100 + [0.5] * 100 + [None] * 50
    path = tmp_path / "labels.parquet"
    write_table(path, ["image", "confidence"], (["a.png", value] for value in confidences))
    assert pq.ParquetFile(path).num_row_groups == 3
    assert pq.read_table(path)["confidence"].to_pylist() == confidences


def test_parquet_with_no_rows_keeps_its_columns(tmp_path):
    write_table(path := tmp_path / "labels.parquet", ["image", "label"], [])
    assert read_table(path).columns == ("image", "label")
