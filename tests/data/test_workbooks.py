import datetime

import openpyxl
import pytest

from manyshot import InputError
from manyshot.inputs.class_names import read_classes
from manyshot.inputs.sources import read_labelled
from manyshot.inputs.tables.reading import read_table

LABELS = [["File name", "Class"], ["a.png", "cat"]]
NOTES = [["Column", "Meaning"], ["image", "the name of the photo"]]


@pytest.fixture
def book(tmp_path):
    def book(change=None, **sheets):
        workbook = openpyxl.Workbook()  # Its first sheet stays empty.
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        if change:
            change(workbook)
        workbook.save(path := tmp_path / "book.XLSX")
        return path

    return book


def labels(path):
    return [row.names for row in read_labelled(path)[0].rows]


def test_cells_are_read_as_they_were_typed(book):
    typed = [7, 7.0, 0.1 + 0.2, "007", "1.0", "NA", True, datetime.date(2024, 2, 1), "'=1"]
    path = book(data=[LABELS[0], *(["a.png", value] for value in typed)])
    read = ["7", "7", "0.3", "007", "1.0", "NA", "TRUE", "2024-02-01", "=1"]
    assert labels(path) == [(name,) for name in read]


def test_the_table_is_found_among_notes_and_titles_and_keeps_its_row_numbers(book):
    table = read_table(book(notes=NOTES, data=[[], ["Our pets"], *([None, *r] for r in LABELS)]))
    assert (table.rows, table.lines) == ([{"image": "a.png", "label": "cat"}], [4])


def test_two_tables_are_refused_until_one_is_hidden(book):
    def hide(workbook):
        workbook["test"].sheet_state = "hidden"

    with pytest.raises(InputError, match="sheets 'train' and 'test'"):
        read_table(book(train=LABELS, test=LABELS))
    assert labels(book(hide, train=LABELS, test=LABELS)) == [("cat",)]


def test_a_merged_label_counts_for_each_of_its_rows(book):
    path = book(
        lambda made: made["data"].merge_cells("B2:B3"), data=[*LABELS, ["b.png"], ["c.png"]]
    )
    assert labels(path) == [("cat",), ("cat",), ()]


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": [["cat", "furry"], [7]]},
        {"data": [[None, "cat", "furry"], [None, 7]]},
        {"labels": LABELS, "data": [["Ours"], ["Name", "Description"], ["cat", "furry"], [7]]},
    ],
)
def test_a_workbook_may_list_the_classes(book, sheets):
    assert read_classes(str(book(**sheets))) == {"cat": "furry", "7": ""}


def test_a_workbook_without_a_table_is_refused_with_the_cause(book):
    with pytest.raises(InputError, match="no header with an image column"):
        read_table(path := book(data=[["cat", "dog"]]))
    path.write_text("image,label")
    with pytest.raises(InputError, match="not a workbook"):
        read_table(path)
