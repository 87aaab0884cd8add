"""Rows whose images lie in an archive or a Parquet file, from review to export."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from manyshot.core.options import Options
from manyshot.review.session import Session
from manyshot.review.starting import is_unlabelled, start_table
from tests.loopback import pixel_key
from tests.review.test_server import Page
from tests.support import read_rows


@pytest.fixture(params=["zip", "gztar", "parquet"])
def container(request, pets):
    if request.param == "parquet":
        images = [(pets.images / f"{number}.png").read_bytes() for number in range(12)]
        pq.write_table(pa.table({"image": images}), path := "photos.parquet")
    else:
        path = Path(shutil.make_archive("photos", request.param, "images")).name
    shutil.rmtree("images")
    return Path(path)


def test_a_container_is_reviewed_certified_and_exported(pets, container, cli, tiny_models):
    assert is_unlabelled(container)
    start_table(container, Path("labels.csv"))
    page = Page(
        shutil.make_archive("examples", "zip", "examples"), model=f"local:{tiny_models}/resnet"
    )
    assert [page.get(f"image/{number}").status_code for number in (0, 12)] == [200, 200]
    page.ask("decide", labels={0: ["yak"]})
    assert page.work("relabel")["changed"] == 11
    assert read_rows("labels.corrections.csv")[0]["image"].startswith(f"{container}/")

    assert cli("certify", "labels.csv", "--max-error", "0.5", "--draw", "5").code == 0
    assert cli("export", "labels.csv", "-o", "sorted").code == 0
    assert len({pixel_key(path) for path in Path("sorted").glob("*/*")}) == 12
    assert {pets.labels[pixel_key(path)] for path in Path("sorted/yak").iterdir()} == {"cat"}

    assert cli("export", "labels.csv", "-o", "tasks.json").code == 0
    urls = [task["data"]["image"] for task in json.loads(Path("tasks.json").read_text())]
    assert [Path(url.partition("?d=")[2]).is_file() for url in urls] == [True] * 12


def test_the_page_shows_the_bands_that_it_is_given(predicted):
    predicted()
    session = Session(Path("labels.csv"), "examples", Options(bands=(3, 2, 1)))
    shown = [session.image(number) for number in range(len(session.rows))]
    learnt = [row.item for labelled in session.example_sets() for row in labelled.rows]
    assert {item.bands for item in (*shown, *learnt)} == {(3, 2, 1)}
