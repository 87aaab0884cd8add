import hashlib
import io
import zipfile
from pathlib import Path

import pytest

import manyshot
from manyshot.core.items import Item, Question
from manyshot.inputs.tree import StoredMember
from manyshot.labels.row import Row
from manyshot.labels.table import LabelTable
from tests.support import read_rows, speckled, write_rows


def test_every_spelling_of_a_file_has_one_id_and_a_copy_only_its_key(pets):
    Path("linked").symlink_to("images")
    Path("copy.png").write_bytes(Path("images/0.png").read_bytes())
    paths = ["images/0.png", "examples/../images/0.png", "linked/0.png", pets.images / "0.png"]
    table = LabelTable(Path("truth.csv"))
    cells = [*map(str, paths), "0.png", "images\\0.png", (pets.images / "0.png").as_uri()]
    (one,) = {Item(Path(path)).id for path in paths} | {
        table.id_of(Row({"image": cell})) for cell in cells
    }
    assert Item(Path("copy.png")).id != one
    assert Item(Path("copy.png")).key == Item(Path(paths[0])).key


def test_a_digest_is_of_the_bytes_however_they_are_shown(pets):
    path = pets.images / "0.png"
    whole, red = Item(path), Item(path.read_bytes(), bands=(1,))
    assert whole.key != red.key
    assert whole.digest == red.digest == hashlib.sha256(path.read_bytes()).hexdigest()


def test_members_questions_and_objects_have_ids_of_their_own():
    image, zipped = speckled(0), Path("a.zip")
    contents = [
        zipped,
        StoredMember(zipped, "1"),
        StoredMember(zipped, "2"),
        image,
        image.copy(),
        b"bytes",
    ]
    questions = [None, Question("Why?", ("a", "b")), Question("Why?", ("b", "a"))]
    items = [Item(one, question=question) for one in [*contents, None] for question in questions]
    assert len({item.id for item in items * 2}) == len(items)
    assert Item(StoredMember(zipped, "1")).id == Item(StoredMember(zipped.absolute(), "1")).id


def test_a_correction_reaches_its_row_however_it_spells_the_file(pets, cli):
    Path("linked").symlink_to("images")
    rows = [("image", "label"), ("linked/0.png", "dog"), ("1.png", "fox")]
    write_rows("truth.corrections.csv", rows)
    cli("export", "truth.csv", "-o", "out.csv")
    assert [row["label"] for row in read_rows("out.csv")[:3]] == ["dog", "fox", "fox"]


def test_bytes_and_members_share_the_answers_of_their_files(pets):
    paths = [pets.images / f"{number}.png" for number in range(12)]
    with zipfile.ZipFile("images.zip", "w") as archive:
        for path in paths:
            archive.write(path, path.name)
    with pets.served():
        for _ in range(2):  # The second run may replace the first one's output.
            zipped = manyshot.label(
                "images.zip", "examples", output="out/a.csv", **pets.model
            ).table
        held = manyshot.label([p.read_bytes() for p in paths], "examples", **pets.model)
        assert pets.label().summary["reused"] == held.summary["reused"] == 12
        assert pets.is_right(manyshot.label("images", held.table, progress=False, **pets.model))
    assert list(zipped.label) == list(held.table.label) == pets.expected
    assert read_rows("out/a.csv")[0]["image"] == "../images.zip/0.png"


def test_an_open_file_is_one_image(pets):
    data = (pets.images / "1.png").read_bytes()
    (upload := io.BytesIO()).write(data)
    with pets.served(), (pets.images / "2.png").open("rb") as file:
        one = manyshot.label(file, "examples", **pets.model).table
        two = manyshot.label([upload, bytearray(data)], "examples", **pets.model).table
    assert [*one.label, *two.label] == ["fox", "dog", "dog"]
    with pets.truth.open() as text, pytest.raises(manyshot.InputError, match="binary mode"):
        manyshot.label(text, "examples")


@pytest.mark.parametrize("data", [b"", b"words"])
def test_bytes_that_are_no_image_get_a_row(pets, tiny_models, data):
    images = [data, (pets.images / "1.png").read_bytes()]
    model = f"local:{tiny_models / 'vit'}"
    table = manyshot.label(images, "examples", model=model, progress=False).table
    assert [*zip(table.status, table.label, strict=True)] == [("unreadable", ""), ("ok", "dog")]
