"""Which columns of a table are its images and labels, and what a label cell holds."""

import pandas as pd
import pytest

from manyshot import InputError
from manyshot.core.options import ReadSettings
from manyshot.inputs.class_names import read_classes
from manyshot.inputs.sources import read_items, read_labelled
from manyshot.inputs.tables.headers import OUTPUT_COLUMNS
from tests.support import write_rows

PETS = {"a.png": "cat", "b.png": "dog"}
FLAGS = "filename,species,is_valid,flipped\na.png,cat,False,True\nb.png,dog,True,False\n"


@pytest.fixture
def load(make, read):
    make(*(f"{name}.png" for name in "abcdef"))

    def load(text, name="t.csv", **options):
        make({name: text})
        return read(name, **options)

    return load


def with_labels(*cells):
    rows = [("image", "label"), *((f"{n}.png", c) for n, c in zip("abcdef", cells, strict=False))]
    return write_rows("cells.csv", rows)


@pytest.mark.parametrize(
    "text",
    [
        "id,label\na,cat\nb,dog\n",
        "Images\nImage ID;Label\na;cat\nb;dog\n",
        "image,breed\na.png,cat\nb.png,dog\n",
        "id,breed\na,cat\nb,dog\n",
        "uuid,class\na,cat\nb,dog\n",
        "id,scan,label\n1,a.png,cat\n2,b.png,dog\n",
        "path,filename,label\nsomewhere,a.png,cat\nsomewhere,b.png,dog\n",
        "image,cat,dog\na,1.0,0.0\nb,0.0,1.0\n",
        "filename,species,is_valid\na.png,cat,False\nb.png,dog,True\n",
        "annotation_id,annotator,choice,created_at,id,image,lead_time,source\n"
        "1,1,cat,2024-01-01,1,a.png,1.5,local\n2,1,dog,2024-01-02,2,b.png,2.5,local\n"
        ",,,,3,c.png,,local\n",
        "image,label,status\na.png,cat,ok\nb.png,dog,pending\n",
        "image,label,status\na.png,cat,endangered\nb.png,dog,unknown\n",
        "image,label\na.png,['cat']\nb.png,['dog']\n",
        "mask_path,scan,label\nc.png,a.png,cat\nd.png,b.png,dog\n",
        "image,site,dx\na.png,arm,cat\nb.png,leg,dog\n",
        "image,animal,split\na.png,cat,train\nb.png,dog,train\n",
        "id,object_category,file\n[t],[t],[t]\n1,cat,a.png\n2,dog,b.png\n",
        "image,label\nstring,string\na.png,cat\nb.png,dog\n",
        "scan,pet\n<chr>,<fct>\na.png,cat\nb.png,dog\n",
        "image,cat,dog\na.png,x,\nb.png,,X\n",
        "image,cat,dog\na.png,\u00fc,\nb.png,,\u00fc\n",
        "image,cat,dog,by\na.png,ja,,me\nb.png,,Ja,me\n",
        "image,cat,dog\na.png,\u2713,\u2717\nb.png,x,\u2714\ufe0f\n",
        "image,cat,dog\na.png,Y,N\nb.png,\u2610,\u2611\n",
        "image,breed,bbox\na.png,cat,{}\nb.png,dog,{}\n",
        "TRAIN,a.png,cat\nTEST,b.png,dog\n",
    ],
)
def test_a_plain_table_needs_no_flag(load, text):
    assert load(text) == PETS


@pytest.mark.parametrize(
    "text",
    [
        "a.png cat\nb.png dog\n",
        "# name class\na cat\n\nb   dog\r\n",
        "image label\na.png cat\nb.png dog\n",
        "a.png\tcat\nb.png\tdog\n",
        "image label by\na.png cat me\nb.png dog you\n",
        "a.png cat train\nb.png dog val\n",
        "2\ncat dog owl \na.png  1 -1 -1\nb.png -1  1 -1\n",
    ],
)
def test_a_line_may_be_a_name_and_a_label(load, text):
    assert load(text, "list.txt") == PETS


def test_both_the_name_and_the_label_on_a_line_may_have_spaces(load, make):
    make("my pet.png")
    found = load("my pet.png tabby cat\nb.png sea lion\n", "list.txt")
    assert found == {"my pet.png": "tabby cat", "b.png": "sea lion"}


def test_a_name_that_is_not_first_on_its_line_is_found_by_number(load):
    with pytest.raises(InputError, match="--image-column 2"):
        load("cat a.png\ndog b.png\n", "list.txt")
    assert load("cat a.png\ndog b.png\n", "list.txt", image_column=2) == PETS
    text = "5 a.png cat north\n6 b.png dog south\n"
    assert load(text, "list.txt", image_column=2, label_column=3) == PETS


def test_several_numbers_after_a_name_are_columns(load):
    text = "a 5 1\nb 6 2\nc 7 2\n"
    with pytest.raises(InputError, match="--label-column 2"):
        load(text, "list.txt")
    assert [*load(text, "list.txt", label_column=3).values()] == ["1", "2", "2"]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (FLAGS, r"--label-column species \(cat, dog\), or pass --label-column flipped"),
        ("image,diagnosis,male,smoker\na.png,flu,1,0\nb.png,cold,1,1\n", "diagnosis .*male,smoker"),
        ("image,area,dx\na.png,arm,nv\nb.png,leg,mel\n", "--label-column dx"),
        (
            "file,class,genus,species\na.png,Aves,Bubo,bubo\nb.png,Aves,Anas,acuta\n",
            "column species",
        ),
        ("image,truth,predicted_class\na.png,cat,dog\nb.png,dog,cat\n", r"truth \(cat, dog\)\.$"),
        ("image,weight\na.png,1.5\nb.png,2.5\n", "--label-column weight"),
        ("ref,kind,label\na,x,cat\nb,y,dog\n", "no image column.*--image-column"),
        ("ref,kind\na,x\nb,y\n", "--image-column"),
        ("left,right,label\nc.png,a.png,cat\nd.png,b.png,dog\n", "--image-column right"),
        ("image,target,male\na.png,1,1\nb.png,0,1\n", "--label-column target .*, or"),
        ("file_name,text\na.png,a cat asleep\nb.png,two dogs\n", "--label-column"),
    ],
)
def test_a_table_with_two_meanings_names_the_flag(load, text, advice):
    with pytest.raises(InputError, match=advice):
        load(text)


def test_a_column_of_captions_is_not_a_column_of_classes(load):
    with pytest.raises(InputError, match="--label-column"):
        load("file_name,story\n" + "".join(f"a.png,photo number {n}\n" for n in range(30)))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (FLAGS, {"label_column": "Species"}),
        (FLAGS, {"classes": "cat,dog"}),
        ("ref,kind\na,cat\nb,dog\n", {"image_column": "ref"}),
        ("a,cat\nb,dog\n", {"image_column": 1}),
        ("image,crop,label\nc.png,a.png,cat\nd.png,b.png,dog\n", {"image_column": "crop"}),
        ("image,label,name\na.png,0,cat\nb.png,1,dog\n", {"label_column": "name"}),
        ("image,cat,dog,dark\na.png,1,0,1\nb.png,0,1,1\n", {"label_column": ["cat", "dog"]}),
        ("image,cat,dog,dark,by\na.png,1,0,1,x\nb.png,0,1,1,y\n", {"classes": "cat,dog"}),
        ("image,label\na.png,cat\nb.png,dog\n", {"label_column": "dx", "image_column": "id"}),
    ],
)
def test_a_flag_settles_it(load, text, options):
    assert load(text, **options) == PETS


@pytest.mark.parametrize("option", ["image_column", "label_column"])
def test_a_misspelt_column_is_refused(load, option):
    with pytest.raises(InputError, match=r"no column 'speceis'.*it has image, label, species"):
        load("image,label,species\na.png,0,cat\n", **{option: "speceis"})


def test_one_column_of_0_and_1_is_two_classes_unless_one_will_do(load):
    text = "id,has_cactus\na.png,1\nb.png,0\n"
    assert load(text) == {"a.png": "1", "b.png": "0"}
    assert load(text, multi_label=True) == {"a.png": "has_cactus", "b.png": ""}


def test_numbered_classes_under_any_heading_are_read_even_if_most_are_0(load):
    found = load("image,level\na.png,0\nb.png,0\nc.png,0\nd.png,1\ne.png,4\n")
    assert "".join(found.values()) == "00014"


def test_a_class_may_have_the_heading_of_a_remark(load):
    text = "filename,apple,date,text,notes\na.png,1,0,0,blurred\nb.png,0,1,1,\n"
    assert load(text) == {"a.png": "apple", "b.png": "date+text"}


@pytest.mark.parametrize("name", ["Group", "label", "source", "set"])
def test_a_reserved_column_that_could_be_a_class_is_asked_about(load, name):
    with pytest.raises(InputError, match=f"--label-column cat,dog,{name} .*, or pass"):
        load(text := f"image,cat,dog,{name}\na.png,1,0,0\nb.png,0,1,0\nc.png,0,0,1\n")
    assert load(text, label_column=f"cat,dog,{name}") == PETS | {"c.png": name}
    rows = read_labelled("t.csv", ReadSettings(label_column=f"cat,dog,{name}"))[0].rows
    assert {(row.item.group, row.source) for row in rows} == {(None, "human")}
    assert load(f"image,cat,dog,{name}\na.png,1,0,0\nb.png,0,1,1\n").keys() == PETS.keys()


@pytest.mark.parametrize(
    "text",
    [
        "id,label\na,cat\nv.mp4,cat\nb.png,dog\n",
        "id,label,url\na,cat,\nb,dog,b.png\n",
        "Survey\nPhoto,cat,dog\nv.mp4,1,0\na.png,1,0\nb.png,0,1\n",
        "scan,cat,dog\nv.mp4,1,0\nw.mp4,0,1\na.png,1,0\nb.png,0,1\n",
        "ID,1234\nscan,kind\na.png,cat\nb.png,dog\n",
        "Site,north,2024\nscan,cat,dog\na.png,1,0\nb.png,0,1\n",
    ],
)
def test_a_row_above_the_first_image_file_is_not_taken_for_the_header(load, text):
    assert load(text, image_column=1) == PETS


def test_a_label_that_open_images_found_absent_is_left_out(load, caplog):
    text = "ImageID,LabelName,Confidence\na,cat,1\na,dog,0\nb,dog,1.0\nc,cat,0.0\n"
    assert load(text) == PETS
    assert "Left out 2 rows of t.csv with a confidence of 0" in caplog.text


def test_an_uncertain_mark_counts_as_absent_and_is_said(load, caplog):
    text = "Path,Sex,Age,p,q,r,s,t\na.png,F,60,1.0,,-1.0,1.0,0\nb.png,M,70,,1.0,1.0,0,1\n"
    assert load(text) == {"a.png": "p+s", "b.png": "q+r+t"}
    assert "-1 in 1 cell, which counts as absent" in caplog.text


def test_a_label_written_into_a_failed_row_of_an_output_is_a_persons(make):
    heading = "image,label,confidence,calibrated,status,source,mine\n"
    make({"out.csv": heading + "a.png,cat,,false,refused,local,x\nb.png,dog,1,true,ok,local,y\n"})
    rows = read_labelled("out.csv")[0].rows
    assert [(row.status, row.source) for row in rows] == [("ok", "human"), ("ok", "local")]


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("cat|dog", {}),
        ("cat | dog", {"multi_label": True}),
        ("cat dog", {"multi_label": True}),
        ("cat, dog", {"multi_label": True}),
        ("cat dog", {"classes": "cat,dog"}),
        ("cat dog", {"label_separator": "space"}),
        ("cat+dog", {"label_separator": "+"}),
        ('["cat", "dog"]', {}),
        ("['cat', 'dog']", {}),
        ("['cat' 'dog']", {}),
        ("('cat', 'dog')", {}),
        ('{"choices":["cat","dog"]}', {}),
        ('[{"taxonomy":[["pet","cat"],["pet","dog"]]}]', {}),
        ("cat + dog", {"multi_label": True}),
        ("cat/dog", {"multi_label": True}),
    ],
)
def test_a_cell_may_hold_several_labels(load, read, cell, options):
    found = read(with_labels("cat", "dog", cell), **options)
    assert found == PETS | {"c.png": "cat+dog"}


@pytest.mark.parametrize(
    "cells",
    [
        ["cat", "dog", "cat dog"],
        ["cat", "dog", "cat,dog"],
        ["bird|owl", "bird|crow"],
        ["16 0", "7 1 2", "5"],
        ["clear road", "clear road water", "water", "clear water"],
    ],
)
def test_what_could_be_several_labels_or_a_long_name_is_asked_about(load, read, cells):
    with pytest.raises(InputError, match=r"--label-separator .* or pass --single-label"):
        read(with_labels(*cells))
    assert [*read("cells.csv", multi_label=False).values()] == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["red fox", "grey fox", "red squirrel", "grey squirrel"],
        ["sea, lake", "sea", "[unknown]", "(none)"],
        ["pet/cat", "pet/dog", "A-", "A+", "A"],
        ["tiger", "cat", "tiger cat", "dog", "fox"],
    ],
)
def test_long_names_stay_whole(load, read, cells):
    assert [*read(with_labels(*cells)).values()] == cells


def test_lists_of_0_and_1_are_not_taken_for_names(load, read):
    with pytest.raises(InputError, match="lists of 0 and 1"):
        read(with_labels("[0, 1, 0]", "[1, 0, 0]"))


@pytest.mark.parametrize(
    "rows",
    [
        'a.png,cat\nb.png,"dog\nc.png,cat\nd.png,dog\n',
        'a.png,cat\nb.png,"dog\nc.png,cat\nd.png,"dog"\ne.png,cat\n',
        'a.png,cat\nb.png,"dog\nc.png,cat\nd.png,dog"\ne.png,cat\n',
        'a.png,cat\n"b.png,dog\n' + "c.png,cat\n" * 20_000,
    ],
    ids=["to the end", "to a quoted cell", "to another stray one", "past the field limit"],
)
def test_a_quote_that_swallows_rows_is_refused_with_its_line(make, rows):
    make({"t.csv": "image,label\n" + rows})
    with pytest.raises(InputError, match="line 3: a quote is opened and not closed"):
        read_items("t.csv")


def test_a_class_file_with_an_open_quote_is_refused(make):
    make({"classes.csv": 'name,description\ncat,"furry\ndog,loud\n'})
    with pytest.raises(InputError, match="line 2: a quote is opened"):
        read_classes("classes.csv")


def test_the_task_is_said_before_any_work(pets, cli):
    write_rows("t.csv", [("File", "breed"), *((f"images/{n}.png", "abb"[n]) for n in range(3))])
    with pets.served() as server:
        said = cli("label", "images", "-e", "t.csv", "--dry-run", *pets.flags).err
        assert not server.calls
    assert "t.csv: the labels come from the column 'breed', for the images in 'File'." in said
    assert "2 classes, one to an image, with 3 examples: a (1), b (2)." in said


def test_score_never_takes_the_truths_column_from_the_predictions(make, cli):
    make({"truth.csv": "id,dx,site\na,nv,x\nb,mel,y\n"})
    make({"said.csv": "image,dx,guess\na.png,nv,nv\nb.png,mel,nv\n"})
    command = ("score", "said.csv", "truth.csv", "--label-column", "dx", "--json")
    assert "--prediction-column" in cli(*command).err
    assert cli(*command, "--prediction-column", "guess").json["accuracy"] == 0.5


def test_a_cross_among_ticks_and_blanks_is_asked_about(load):
    with pytest.raises(InputError, match="a cross could mean yes or no"):
        load("image,cat,dog\na.png,\u2713,x\nb.png,,\u2713\n")


def test_of_two_annotators_the_later_counts(load, caplog):
    text = (
        "annotation_id,annotator,pet,id,image,updated_at\n"
        "1,1,cat,1,a.png,2024-01-02\n2,2,dog,1,a.png,2024-01-01\n"
        "3,1,dog,2,b.png,2024-01-01\n4,2,dog,2,b.png,2024-01-02\n5,3,,2,b.png,2024-01-03\n"
    )
    assert load(text) == PETS
    assert "1 image whose annotations disagree" in caplog.text


@pytest.mark.parametrize(
    "cell",
    [
        '{"pet": "NAME"}',
        "{'label': 'NAME', 'by': 'me'}",
        '{"pet": {"NAME": true, "owl": false}}',
        '{"NAME": 1, "owl": 0}',
        '[{"id": 7, "name": "NAME"}]',
    ],
)
def test_json_in_a_cell_gives_the_name_that_it_holds(load, read, cell):
    assert read(with_labels(*(cell.replace("NAME", n) for n in ("cat", "dog")), "{}")) == PETS


@pytest.mark.parametrize(
    "cell",
    [
        '[{"task": "T0", "value": "NAME"}]',
        '[{"label": "NAME", "score": 0.9}, {"label": "owl", "score": 0.1}]',
        '{"NAME": 0.9}',
        pytest.param('{"a":' * 700 + '"NAME"' + "}" * 700, id="deep"),
        '{"label": "NAME", "cut',
    ],
)
@pytest.mark.parametrize("options", [{}, {"label_column": "label"}, {"multi_label": False}])
def test_other_json_is_never_a_class(load, read, cell, options):
    with pytest.raises(InputError, match="look like JSON text"):
        read(with_labels(*(cell.replace("NAME", n) for n in ("cat", "dog"))), **options)


def test_a_path_with_every_rank_is_one_class(load, read):
    cells = ["1;mammalia;canidae;vulpes;red fox", "2;mammalia;sciuridae;;squirrel", "3;;;;blank"]
    assert [*read(with_labels(*cells)).values()] == cells
    rows = [
        (f"{n}.png", cell, 1, "true", "ok", "local") for n, cell in zip("abc", cells, strict=True)
    ]
    output = write_rows("out.csv", [("image", *OUTPUT_COLUMNS), *rows])
    assert [*read(output).values()] == cells


def test_a_short_path_in_a_tree_is_asked_about(load, read):
    cells = ["pet;cat", "pet;dog", "wild;fox"]
    with pytest.raises(InputError, match=r"--single-label \(pet;cat, .*--label-separator ';'"):
        read(with_labels(*cells))
    assert [*read("cells.csv", multi_label=False).values()] == cells
    assert read(with_labels("cat;in", "dog;out", "cat;out"))["c.png"] == "cat+out"


@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ("image,prediction\na.png,cat\nb.png,dog\n", "model model"),
        ("image,predicted_label\na.png,cat\nb.png,dog\n", "model model"),
        (
            "image,class,annotation_status\na.png,cat,validated\nb.png,dog,predicted\n",
            "human model",
        ),
        ("image,label,classificationMethod\na.png,cat,machine\nb.png,dog,human\n", "model human"),
        ("image,label,prediction\na.png,cat,dog\nb.png,dog,dog\n", "human human"),
        ("image,label,made_by\na.png,cat,machine\nb.png,dog,hand\n", "human human"),
    ],
)
def test_labels_that_a_table_marks_as_predicted_are_a_models(load, text, sources):
    assert load(text) == PETS
    assert [row.source for row in read_labelled("t.csv")[0].rows] == sources.split()


@pytest.mark.parametrize("orient", ["columns", "split", "records", "table"])
def test_json_may_be_as_pandas_writes_it(load, orient):
    frame = pd.DataFrame(PETS.items(), columns=["image", "label"])
    assert load(frame.to_json(orient=orient), "t.json") == PETS
    assert load(frame.to_dict("list"), "t.json") == PETS


def test_json_may_list_each_classs_images_by_number(load, make):
    make("7.png", "8.png", "9.png")
    found = load({"cat": [7, 9], "dog": [8]}, "t.json")
    assert found == {"7.png": "cat", "8.png": "dog", "9.png": "cat"}


def test_an_image_root_is_suggested_only_if_it_has_the_image(make, read, caplog):
    make("other/c.png", {"lists of mine/t.csv": "image,label\na.png,cat\nb.png,dog\n"})
    read_items("lists of mine/t.csv")
    assert "Pass --image-root" not in caplog.text
    make("photos/a.png", "photos/b.png")
    read_items("lists of mine/t.csv")
    assert "Pass --image-root photos, which has that one." in caplog.text
    assert [*read("lists of mine/t.csv", image_root="photos").values()] == ["cat", "dog"]
