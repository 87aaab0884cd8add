import csv
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manyshot import InputError
from manyshot.core.options import TaskOptions
from manyshot.inputs.class_names import read_classes
from manyshot.inputs.sources import read_items, read_labelled
from manyshot.inputs.tables.reading import read_table
from manyshot.inputs.tables.writing import WRITTEN_SUFFIXES, write_table
from manyshot.inputs.task_setup import define_task, examples_for
from tests.support import SHARED, needs_shared, speckled


@pytest.fixture
def load(tmp_path):
    for name in "abc":
        speckled(name).save(tmp_path / f"{name}.png")

    def load(*texts, **options):
        paths = [tmp_path / f"table{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode())
        sets = read_labelled(paths)
        task = define_task(TaskOptions(**options), sets)
        return {e.item.content.stem: "+".join(e.labels) for e in examples_for(task, sets)}

    return load


@pytest.mark.parametrize(
    "text",
    [
        "image,label\na.png,cat\nb.png,dog\n",
        "\ufeffimage,label\r\na.png,cat\r\nb.png,dog",
        "image;label\na.png;cat\nb.png;dog\n",
        "sep=;\nimage;label\na.png;cat\nb.png;dog\n",
        "image\tlabel\na.png\tcat\nb.png\tdog\n",
        "Label, File Name\n cat , a.png\ndog,b.png\n",
        "My labels, March\n\nIMAGE,LABEL,\n\na.png,cat,\n,,\nb.png,dog,\n",
        ",image,label\n0,a.png,cat\n1,b.png,dog\n",
        "a.png,cat\nb.png,dog\n",
        "image,label\n.\\a.png,cat\nimage,label\nb.png,dog\n",
        "image,label\na.png,cat\nb.png,dog\nc.png,\n",
        ",cat,dog\na.png,1.0,0.0\nb.png,0.0,1.00E+00\n",
        "```csv\nimage,label\na.png,cat\0\nb.png,dog\n```\n",
        "| image | label |\n|---|:--|\n| a.png | cat |\n| b.png | dog |\n",
        ",cat,dog\n,-,-\na.png,1,0\nb.png,0,1\nTotal,1,1\n",
        'Labels; draft\rimage,label,note\ra.png,cat,"two\rlines"\rb.png,dog,\r',
        "id;cat;dog;note\na.png;TRUE;;blurry\nb.png;0,0;1,0;\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(load, text):
    assert load(text) == {"a": "cat", "b": "dog"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        ("image,label\na.png,\n", "table0.csv has no labelled rows"),
        ("image,size\na.png,big\n", "does not say which column is the label"),
        ("image,label\na.png,cat,dog\n", "line 2: 3 cells"),
        ("image,label\n,cat\n", "line 2: the image cell is empty"),
        ("image,label\na.png,cat\na.png,dog\n", "labelled both cat and dog"),
        ("image,label\nx.png,cat\ny.png,dog\n", "None of the examples"),
        ("image,label\na.png,cat\nb.png,\n", "only class .* leaves 1 image without a label"),
        ("image,colour\na.png,red\n", "only class .* may be no label"),
        ("image,cat,dog\na.png,1,0\nb.png,?,1\n", "line 3: the column 'cat' holds '.'"),
    ],
)
def test_a_faulty_table_is_refused_with_the_cause(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


def test_an_unknown_class_is_named_with_its_line_and_nearest_match(load):
    with pytest.raises(InputError, match="line 3: unknown class 'dgo'; did you mean 'dog'"):
        load("image,label\na.png,cat\nb.png,dgo\n", classes="cat,dog")


def test_letter_case_makes_no_new_class_unless_both_are_listed(load):
    text = "image,label\na.png,a\nb.png,A\nc.png,b\n"
    assert len(set(load(text).values())) == 2
    assert load(text, classes="a,A,b") == {"a": "a", "b": "A", "c": "b"}


@pytest.mark.parametrize(
    "text",
    [
        "image,label\na.png,cat; dog\nb.png,dog\nc.png,\n",
        "image,cat,dog\na.png,1,1\nb.png,0,1\nc.png,0,0\n",
    ],
)
def test_several_labels_make_a_multi_label_task(load, text):
    assert load(text) == {"a": "cat+dog", "b": "dog", "c": ""}


def test_a_semicolon_can_be_part_of_a_name(load):
    assert load("image,label\na.png,cat; tabby\nb.png,dog\n")["a"] == "cat; tabby"


def test_an_output_fed_back_gives_only_ok_rows_and_yields_to_people(load):
    output = (
        "image,label,status,source\na.png,dog,ok,local\nb.png,dog,ok,local\nc.png,,pending,local"
    )
    assert load("image,label\na.png,cat\n", output) == {"a": "cat", "b": "dog"}


def test_a_failed_row_that_a_person_filled_in_counts(load):
    text = "image,label,status,source\na.png,cat,unanswered,human\nb.png,dog,unknown,Human"
    assert load(text) == {"a": "cat", "b": "dog"}


def test_python_values_are_read_as_meant():
    images = [speckled(number) for number in range(3)]

    def labels(source):
        sets = read_labelled(source)
        return [e.labels for e in examples_for(define_task(TaskOptions(), sets), sets)]

    assert labels(pd.DataFrame({"image": images, "label": [0, 1, None]})) == [("0",), ("1",)]
    assert labels([[images[0], 0], (images[1], np.int8(1)), (images[2], np.nan)]) == [
        ("0",),
        ("1",),
    ]
    assert labels([(images[0], np.array(["a", "b"]))]) == [("a", "b")]
    assert list(read_classes(set("edcba"))) == list("abcde")


def test_medmcqa_answers_counted_from_zero_are_refused(tmp_path):
    (tmp_path / "exam.jsonl").write_text('{"question": "?", "opa": "x", "opb": "y", "cop": 0}')
    with pytest.raises(InputError, match="count it from 1"):
        read_labelled(tmp_path / "exam.jsonl")


def test_a_bare_name_is_also_looked_for_in_images(tmp_path):
    (tmp_path / "images").mkdir()
    speckled(1).save(tmp_path / "images/a.png")
    (tmp_path / "list.txt").write_text("a.png\n")
    assert [i.content for i in read_items(tmp_path / "list.txt")] == [tmp_path / "images/a.png"]


def test_a_data_frame_may_hold_images_and_lists_of_labels():
    frame = pd.DataFrame({"Image": [speckled(1), speckled(2)], "labels": [["a", "b"], ["a"]]})
    sets = read_labelled(frame)
    assert [e.labels for e in examples_for(define_task(TaskOptions(), sets), sets)] == [
        ("a", "b"),
        ("a",),
    ]


@needs_shared
def test_the_manyicl_layout_works_as_it_is():
    sets = read_labelled(SHARED / "data/manyicl_sample/demo.csv")
    task = define_task(TaskOptions(), sets)
    found = examples_for(task, sets)
    assert (len(task.classes), task.multi_label, len(found)) == (21, False, 21)
    assert all(example.item.content.name.startswith(example.labels[0]) for example in found)


AWKWARD = [
    "NA",
    "None",
    "null",
    "007",
    "1.0",
    "1",
    "-1",
    "sea, lake",
    "sea",
    "a|b",
    "=1+1",
    "label",
]


@pytest.mark.parametrize("suffix", WRITTEN_SUFFIXES)
@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text("=+-@',;|\"a1`", min_size=1))
def test_any_name_survives_a_round_trip(tmp_path_factory, suffix, name):
    path = tmp_path_factory.mktemp("table") / f"labels{suffix}"
    rows = [{"image": f"{label}.png", "label": label} for label in (name, *AWKWARD)]
    write_table(path, ["image", "label"], [[*row.values()] for row in rows])
    assert read_table(path).rows == rows


@pytest.mark.parametrize("suffix", WRITTEN_SUFFIXES)
def test_awkward_classes_stay_apart(tmp_path, suffix):
    write_table(
        path := tmp_path / f"a{suffix}", ["image", "label"], [["a.png", n] for n in AWKWARD]
    )
    task = define_task(TaskOptions(), read_labelled(path))
    assert (sorted(task.classes), task.multi_label) == (sorted(AWKWARD), False)


@pytest.mark.parametrize(("suffix", "separator"), [(".csv", ","), (".csv", ";"), (".tsv", "\t")])
def test_no_cell_is_a_formula_to_a_spreadsheet(tmp_path, suffix, separator):
    path = tmp_path / f"labels{suffix}"
    write_table(
        path, ["image", "=note"], [["=1+1.png", "cat;=1+1"], ["@a.png", "+A1"], ["-A1", "-1"]]
    )
    rows = csv.reader(path.read_text().splitlines(), delimiter=separator)
    assert {cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))} <= {"-1"}


def test_json_may_be_an_array_and_a_late_line_may_bring_a_column(tmp_path):
    records = [{"image": "a.png"}, {"image": "b.png", "label": 7}]
    (tmp_path / "a.json").write_text(json.dumps(records, indent=2))
    (tmp_path / "a.jsonl").write_text("\n".join(["```json", *map(json.dumps, records), "```"]))
    for name in ("a.json", "a.jsonl"):
        assert [row["label"] for row in read_table(tmp_path / name).rows] == ["", "7"]


def test_text_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("image,label\na.png,crème\n", "cp1252")
    with pytest.raises(InputError, match="save it as CSV UTF-8"):
        read_table(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "cat: small, furry\n\ndog\n"),
        ("classes.txt", "cat\tsmall, furry\r\ndog\r\n"),
        ("classes.csv", 'Our classes\nName,Description\ncat,"small, furry"\ndog,\n'),
        ("classes.txt", "cat:\xa0small,\xa0furry\ndog\n"),
        ("classes.csv", "cat;small, furry\ndog;\n"),
    ],
)
def test_a_class_file_gives_names_and_descriptions(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_classes(str(tmp_path / name)) == {"cat": "small, furry", "dog": ""}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "sea, lake\na|b\nNA\n007\n"),
        ("classes.txt", '"sea, lake", a|b, NA, 007'),
        ("classes.csv", '"sea, lake"\na|b\nNA\n007\n'),
        ("classes.csv", "name\nsea, lake\na|b\nNA\n007\n"),
        ("classes.tsv", "sea, lake\na|b\nNA\n007\n"),
    ],
)
def test_a_class_file_keeps_awkward_names_whole(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert list(read_classes(tmp_path / name)) == ["sea, lake", "a|b", "NA", "007"]


def test_a_listed_class_may_hold_a_comma_in_quotes():
    assert list(read_classes('"sea, lake", river')) == ["sea, lake", "river"]


def test_a_missing_class_file_is_not_taken_for_a_class():
    with pytest.raises(InputError, match=r"clases\.txt cannot be read"):
        read_classes("clases.txt")
