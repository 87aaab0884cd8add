from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

from manyshot.core.options import ReadSettings
from manyshot.inputs.layouts import read_as_written
from tests.support import write_rows

LIGHTROOM = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><!-- kept -->
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description rdf:about="" xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/"
    xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:lr="http://ns.adobe.com/lightroom/1.0/"
    crs:Note="one&#xA;two &quot;é&quot;">
   <crs:Look><rdf:Description><dc:subject><rdf:Bag><rdf:li>look</rdf:li></rdf:Bag></dc:subject>
   </rdf:Description></crs:Look>
   <dc:subject><rdf:Bag><rdf:li>Trips</rdf:li><rdf:li>Fruit</rdf:li></rdf:Bag></dc:subject>
   <lr:hierarchicalSubject><rdf:Bag><rdf:li>Trips|Fruit</rdf:li></rdf:Bag></lr:hierarchicalSubject>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>"""


@pytest.fixture
def export(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()

    def run(*rows, output="photos", flags=()):
        for image in (Path("photos", one[0]) for one in rows):
            if not image.exists():
                image.write_bytes(b"pixels")
        listed = [(f"photos/{name}", label, "ok", *(by or ["local"])) for name, label, *by in rows]
        write_rows("labels.csv", [("image", "label", "status", "source"), *listed])
        return cli("export", "labels.csv", "-o", output, "--format", "xmp", *flags)

    return run


def listed(sidecar, name="subject"):
    root = ElementTree.parse(f"photos/{sidecar}")
    return [item.text for item in root.iterfind(f"{{*}}RDF/{{*}}Description/{{*}}{name}/*/{{*}}li")]


def files():
    return {path.name: path.read_bytes() for path in Path("photos").iterdir()}


def test_new_sidecars_have_each_form_of_a_keyword(export):
    export(("a.jpg", "Fruit/Apple"), ("b.NEF", "<R&D>\x01", "human"), ("c.jpg", ""))
    assert files().keys() == {"a.jpg", "a.jpg.xmp", "b.NEF", "b.xmp", "c.jpg"}
    assert files()["a.jpg"] == b"pixels"
    assert listed("a.jpg.xmp") == ["Fruit", "Apple"]
    assert listed("a.jpg.xmp", "hierarchicalSubject") == ["Fruit|Apple"]
    assert listed("a.jpg.xmp", "TagsList") == ["Fruit/Apple"]
    assert listed("b.xmp") == ["<R&D>"]
    assert [listed(name, "labelledBy") for name in ("a.jpg.xmp", "b.xmp")] == [["local"], ["human"]]


def test_only_what_an_export_added_is_replaced(export):
    Path("photos/a.xmp").write_text(LIGHTROOM, "utf-8")
    export(("a.jpg", "Fruit/Apple"))
    assert listed("a.xmp") == ["Trips", "Fruit", "Apple"]
    export(("a.jpg", "Nut"))
    assert listed("a.xmp") == ["Trips", "Fruit", "Nut"]
    assert listed("a.xmp", "TagsList") == ["Trips/Fruit", "Nut"]
    export(("a.jpg", "Nut"), ("b.jpg", "Nut", "human"), flags=["--trusted"])
    assert listed("a.xmp", "hierarchicalSubject") == ["Trips|Fruit"]
    text = files()["a.xmp"].decode()
    rest = ElementTree.canonicalize(
        text, with_comments=True, exclude_tags=["{http://www.digikam.org/ns/1.0/}TagsList"]
    )
    assert rest == ElementTree.canonicalize(LIGHTROOM, with_comments=True)
    assert "a.jpg.xmp" not in files()


@pytest.mark.parametrize("status", ["pending", "unreadable", "unanswered"])
def test_a_row_with_no_answer_leaves_its_keywords(export, cli, status):
    export(("a.jpg", "cat", "human"))
    before = files()
    write_rows("labels.csv", [("image", "label", "status"), ("photos/a.jpg", "", status)])
    assert cli("export", "labels.csv", "-o", "photos", "--format", "xmp").code == 0
    assert files() == before


def test_a_list_that_was_empty_does_not_come_to_hide_the_others(export):
    Path("photos/a.xmp").write_text(LIGHTROOM.replace("<rdf:li>Trips|Fruit</rdf:li>", ""), "utf-8")
    export(("a.nef", "Nut"))
    assert listed("a.xmp", "hierarchicalSubject") == ["Trips", "Fruit", "Nut"]


def test_a_level_stays_once_a_person_has_put_a_keyword_below_it(export):
    (sidecar := Path("photos/a.xmp")).write_text(LIGHTROOM, "utf-8")
    export(("a.nef", "Nut/Pecan"))
    sidecar.write_text(sidecar.read_text("utf-8").replace("Trips|Fruit", "Nut|Mine"), "utf-8")
    export(("a.nef", "Bolt"))
    assert listed("a.xmp") == ["Trips", "Fruit", "Nut", "Bolt"]


def test_a_new_sidecar_does_not_hide_the_keywords_in_the_image(export):
    Image.new("RGB", (8, 8)).save("photos/a.jpg", xmp=LIGHTROOM.encode())
    export(("a.jpg", "cat"))
    export(("a.jpg", "dog"))
    assert listed("a.jpg.xmp") == ["Trips", "Fruit", "dog"]


@pytest.mark.parametrize(("source", "shared"), [("local", "cat"), ("human", "dog")])
def test_a_pair_shares_a_sidecar_and_a_second_export_changes_nothing(export, source, shared):
    pair = ("a.CR2", "cat"), ("a.JPG", "dog", source)
    export(*pair)
    assert (listed("a.xmp"), listed("a.JPG.xmp")) == ([shared], ["dog"])
    before = files()
    export(*pair)
    assert files() == before


@pytest.mark.parametrize(
    "content",
    [
        "",
        LIGHTROOM[:300],
        "<notes/>",
        LIGHTROOM.replace("<x:xmpmeta", "<!DOCTYPE x><x:xmpmeta"),
        LIGHTROOM.replace("crs:Note", "dc:subject"),
    ],
    ids=["empty", "cut", "other", "doctype", "no list"],
)
def test_a_sidecar_that_cannot_be_parsed_is_left_alone(export, content):
    Path("photos/a.jpg.xmp").write_text(content, "utf-8")
    done = export(("a.jpg", "cat"), ("b.jpg", "dog"), flags=["--overwrite"])
    assert "Left alone 1 sidecar" in done.err
    assert files()["a.jpg.xmp"].decode() == content
    assert listed("b.jpg.xmp") == ["dog"]


@pytest.mark.parametrize("column", [None, "xmp"])
def test_the_labels_read_back_unless_a_keyword_was_taken_off(export, column):
    export(("a.jpg", "Fruit/Apple"), ("b.nef", "Nut", "human"), ("c.jpg", "Nut"))
    edited = Path("photos/c.jpg.xmp")
    edited.write_text(edited.read_text().replace(">Nut<", ">Bolt<", 5).replace("Bolt", "Nut", 2))
    rows = read_as_written(Path("photos"), ReadSettings(label_column=column)).rows
    assert [(one.item.path.name, one.names, one.source) for one in rows] == [
        ("a.jpg", ("Fruit/Apple",), "local"),
        ("b.nef", ("Nut",), "human"),
    ]


def test_the_output_must_hold_the_images(export):
    assert f"give -o {Path('photos').resolve()}" in export(("a.jpg", "cat"), output="new").err
    assert files().keys() == {"a.jpg"}
