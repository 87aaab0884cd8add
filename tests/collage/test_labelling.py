import json

import pytest
from PIL import Image

import manyshot
from manyshot.core.errors import InputError
from manyshot.core.task import Task
from manyshot.labelers.prompted.grids import CollageStyle, Grid
from tests.collage.support import CollageReader, cells_of, collages_of
from tests.loopback import examples
from tests.support import MODELS, PRICE


@pytest.mark.parametrize("provider", MODELS)
def test_four_collages_go_in_a_request_and_the_last_is_part_filled(collection, provider):
    pets = collection(tests=22)
    with pets.served(provider, CollageReader(pets.labels)) as server:
        assert pets.is_right(pets.label(collage="2x2", spot_checks=False))
    sizes = [list(map(len, collages_of(call))) for call in server.calls if examples(call)]
    assert sorted(sizes) == [[4, 2], [4, 4, 4, 4]]


def test_collages_go_through_the_batch_api(pets):
    with pets.served("anthropic", CollageReader(pets.labels)) as server:
        assert pets.is_right(pets.label(collage="3x3", pack_examples="2x2", batch_api=True))
    assert all(call.batch for call in server.calls)
    assert server.uploads == 3  # A grid for each class, and not the nine examples.


def test_only_a_missing_cell_is_asked_again(pets):
    reader = CollageReader(pets.labels, lambda truth, _: [*truth[:8], None][: len(truth)])
    with pets.served("openai", reader) as server:
        assert pets.is_right(pets.label(collage="3x3"))
        assert pets.label(collage="3x3").summary["requests"] == 0
    first, again = map(collages_of, server.calls)
    assert again == [[first[0][8]]]


def test_two_thousand_examples_fit_under_a_cap_of_100_images(collection, tmp_path):
    pets = collection(classes=("cat", "dog"), shots=1, tests=8)
    shown = [
        (Image.new("RGB", (8, 8), (n % 250, n // 250, 0)), pets.classes[n % 2]) for n in range(2000)
    ]
    with pets.served("compatible", CollageReader(pets.labels), max_images=100) as server:
        models = tmp_path / "models.toml"
        models.write_text(f'[models."{MODELS["compatible"]}"]\nmax_images = 100\n')
        options = pets.model | {"models": models, "collage": "2x2", "pack_examples": "5x5"}
        result = manyshot.label(pets.images, shown, progress=False, **options)
    assert pets.is_right(result)
    assert result.summary["examples"] == 2000
    grids = examples(server.calls[-1])
    assert [label for _, label in grids].count("cat") == 40
    in_grids = {key: label for pic, label in grids for key in cells_of(pic.image, 8)}
    assert in_grids == {cells_of(image, 8)[0]: label for image, label in shown}


@pytest.mark.parametrize(
    ("provider", "verdict"), [("gemini", "% over plain"), ("anthropic", "save nothing")]
)
def test_a_dry_run_says_whether_collages_save(collection, provider, verdict):
    pets = collection(tests=100, shots=1, edge=56)
    with pets.served(provider) as server:
        options = {"collage": "3x3", "gutter": 20, "price": PRICE, "dry_run": True}
        summary = pets.label(**options).summary
    assert not server.calls
    assert "no --collage" in [other["change"] for other in summary["alternatives"]]
    assert verdict in " ".join(summary["notes"])


def test_the_estimate_counts_whole_grids(collection):
    pets = collection(tests=37)
    with pets.served("gemini", CollageReader(pets.labels)):
        planned, spent = (pets.label(collage="3x3", dry_run=dry).summary for dry in (True, False))
    assert planned["requests"] == spent["requests"] == 2
    assert planned["input_tokens"] == pytest.approx(spent["input_tokens"], rel=0.02)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            '```json\n{"collage_2": {"0": "Dog"}, "collage_1": {"3": "cat", "0": null}}\n```',
            {3: "cat", 4: "dog"},
        ),
        ('{"collage_1": {"0": "cat"}, "collage_2": {"0": "do', {0: "cat"}),
        ('{"collage_2": {"1": "cat", "2": "dog"}}', {4: "cat", 5: "dog"}),
        ('{"collage_1": {"1": "cat", "2": "cat", "3": "dog"}}', {}),
        ('{"collage_0": {"0": "cat"}, "collage_1": {"0": "dog"}}', {}),
        ('{"collage_1": {"0": "cat", "0": "dog", "1": "dog", "2": "wolf"}}', {1: "dog", 2: ""}),
        ('{"collage_2": {"0": "cat", "3": "dog"}, "collage_9": {"0": "cat"}}', {4: "cat"}),
        ('{"79f1ff56be.jpeg": {"cat": 0, "dog": 0}}', {}),
    ],
)
def test_answers_land_on_their_own_cell_or_nowhere(reply, expected):
    said = CollageStyle(Grid(2), Task(("cat", "dog"))).read(reply, [None] * 6, cut_off=False)
    assert {cell: "".join(answer.labels) for cell, answer in said.items()} == expected


def test_a_grid_keeps_shapes_and_stays_within_its_size():
    drawn = Grid(2, 110, gutter=10).draw([Image.new("RGB", (400, 200), "red")] * 3)
    assert drawn.size == (110, 110)
    spots = [drawn.getpixel(spot) for spot in [(25, 25), (25, 5), (55, 25), (85, 85)]]
    assert spots == [(255, 0, 0), (128, 128, 128), (255, 255, 255), (128, 128, 128)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"collage": "6x6"}, "one of 2x2"),
        ({"arrange": "similar"}, "needs a grid"),
        ({"collage": "3x3", "arrange": "lcp"}, "needs a --predictor"),
        ({"collage": "3x3", "batch_size": 10}, "multiple of 9"),
        ({"collage": "3x3", "style": "paper"}, "cannot go with --style"),
        ({"collage": "5x5", "gutter": 200}, "no room"),
    ],
)
def test_wrong_options_are_named(pets, options, cause):
    with pets.served(), pytest.raises(InputError, match=cause):
        pets.label(**options)


def test_similar_puts_one_class_in_each_collage(pets, encoder):
    with pets.served("openai", CollageReader(pets.labels)) as server:
        pets.label(collage="2x2")
        assert pets.is_right(pets.label(collage="2x2", arrange="similar", encoder=encoder))
    classes = [{pets.labels[key] for key in keys} for keys in collages_of(server.calls[-1])]
    assert list(map(len, classes)) == [1, 1, 1]


@pytest.mark.parametrize("model", ["vit", "clip"])
def test_the_local_reader_labels_cells(collection, tiny_models, model):
    pets = collection(shots=8)
    (pets.images / "broken.png").write_text("not an image")
    options = {"model": f"local:{tiny_models / model}", "collage": "2x2", "progress": False}
    table = manyshot.label(pets.images, pets.examples, **options).table
    assert list(table.label[:-1]) == pets.expected
    assert table.status.iloc[-1] == "unreadable"


def test_build_writes_and_reads_the_benchmarks_info(pets, cli):
    assert cli("collage", "build", "truth.csv", "--collage", "3x3", "-o", "a").code == 0
    info = json.loads((pets.root / "a" / "collage_info.json").read_text())
    assert sorted(map(len, info.values())) == [3, 9]
    for cell in (cell for cells in info.values() for cell in cells.values()):
        cell["image"] = cell["image"].removeprefix("../images/")
        assert cell["label"] == pets.expected[int(cell["image"].removesuffix(".png"))]
    (pets.root / "info.json").write_text(json.dumps(info))
    assert cli("collage", "build", "images", "--info", "info.json", "-o", "b").code == 0
    for name in info:
        assert (pets.root / "a" / name).read_bytes() == (pets.root / "b" / name).read_bytes()
    assert "exists" in cli("collage", "build", "images", "--info", "info.json", "-o", "b").err
    numbered = {"0": cell | {"index": 0, "label": 7}, "1": cell | {"index": 1}}
    for odd in ({"../o.jpeg": info[name]}, {"": info[name]}, {"o.jpeg": {}}, {"o.jpeg": numbered}):
        (pets.root / "info.json").write_text(json.dumps(odd))
        assert cli("collage", "build", "images", "--info", "info.json", "-o", "c").code == 2
        assert not (pets.root / "c").exists()
