"""Boxes through a prompted model, which has no code of its own for them."""

from pathlib import Path

import pytest

from manyshot.core.items import Item
from manyshot.core.parts import Box, Kind, Part
from manyshot.images import decoding
from tests.collage.support import CollageReader, collages_of
from tests.loopback import pixel_key
from tests.support import PRICE, read_rows, speckled, write_rows

SIDE = 30
"""With its context, a box is shown at the 32 pixels that the loopback reader cuts cells at."""


@pytest.fixture
def sheets(collection):
    """Twelve images of eight boxes each, and their classes in order."""
    pets, rows = collection(tests=1), []
    pets.expected = [pets.classes[number % 3] for number in range(96)]
    for sheet in range(12):
        speckled(sheet, 320).save(path := Path(f"sheet{sheet}.png"))
        for box in (Box(5 + 39 * number, 20 + 30 * number, SIDE, SIDE) for number in range(8)):
            crop = decoding.decode(Item(path, part=Part(Kind.BOX, box)))
            pets.labels[pixel_key(crop)] = pets.expected[len(rows)]
            rows.append((path, box))
    write_rows("boxes.csv", [("image", "region"), *rows])
    return pets


def test_boxes_in_collages_stop_at_a_budget_and_go_on_without_paying_twice(sheets, cli):
    with sheets.served("openai", CollageReader(sheets.labels)) as server:
        command = ["label", "boxes.csv", "-e", "examples", "--collage=2x2", "--batch-size=8"]
        command += ["--no-spot-checks", "--concurrency=1", "--price", PRICE, *sheets.flags]
        assert cli(*command, "--budget=0.01").code == 4
        assert 0 < server.bill <= 0.01
        assert {row["status"] for row in read_rows("labels.csv")} == {"ok", "pending"}
        assert cli(*command, "--budget=1").code == 0
        assert cli(*command, "--budget=1", "--json").json["requests"] == 0
    assert [row["label"] for row in read_rows("labels.csv")] == sheets.expected
    asked = [key for call in server.calls for collage in collages_of(call) for key in collage]
    assert len(asked) == len({*asked}) == 96


def test_a_file_is_decoded_once_for_all_its_boxes(sheets, cli, monkeypatch):
    sizes, render = [], decoding.rendered
    monkeypatch.setattr(
        decoding, "rendered", lambda *job: sizes.append(job[0].size) or render(*job)
    )
    decoding.forget_pictures()
    with sheets.served("openai"):
        assert cli("label", "boxes.csv", "-e", "examples", *sheets.flags).code == 0
    assert [row["label"] for row in read_rows("labels.csv")] == sheets.expected
    assert sizes.count((320, 320)) == 12
