"""Images of more than 8 bits, on one range for a whole task."""

import io
import pickle
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import manyshot
from manyshot.core.items import Item
from manyshot.core.options import Options
from manyshot.images.decoding import decode
from manyshot.images.pictures import to_picture
from manyshot.images.ranges import on_ranges, ranges_of_classes, ranges_of_collection
from manyshot.review.session import Session
from tests.data.fixtures import deep_png, dicom, halves, saved, thermal, tiff, write_thermal_images


def as_dicom(samples, **tags):
    dicom(samples, **tags).save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def in_colour(samples):
    return np.stack([samples] * 3, axis=-1)


FILES = {
    "PNG": lambda samples: saved(Image.fromarray(samples), "PNG"),
    "colour PNG": lambda samples: deep_png(in_colour(samples)),
    "PGM": lambda samples: saved(Image.fromarray(samples), "PPM"),
    "JPEG 2000": lambda samples: saved(Image.fromarray(samples), "JPEG2000"),
    "JPEG": lambda samples: imagecodecs.jpeg8_encode(samples, lossless=True, bitspersample=16),
    "TIFF": tiff,
    "float TIFF": lambda samples: tiff(samples.astype("f4") / 1000 - 20),
    "colour TIFF": lambda samples: tiff(in_colour(samples)),
    "channels": lambda samples: tiff(
        np.stack([samples] * 3), imagej=True, metadata={"axes": "CYX"}
    ),
    "DICOM": as_dicom,
    "in memory": Image.fromarray,
}


def items_at(level, count=5, write=tiff, **settings):
    return [Item(write(thermal(level, seed, **settings))) for seed in range(count)]


def brightness(picture):
    return np.asarray(picture.convert("L")).mean()


@pytest.fixture
def scans(tmp_path, monkeypatch, tiny_models):
    """Returns a model to label them with."""
    monkeypatch.chdir(tmp_path)
    write_thermal_images()
    return f"local:{tiny_models / 'vit'}"


@pytest.mark.parametrize("kind", FILES)
def test_a_hot_image_is_bright_and_a_cold_one_dark_under_keys_of_their_own(kind):
    cold, hot = (items_at(level, write=FILES[kind]) for level in (1000, 40000))
    ranges = ranges_of_classes([cold, hot])
    dark, bright = on_ranges(cold[0], ranges), on_ranges(hot[0], ranges)
    assert brightness(decode(dark)) < 50 < 150 < brightness(decode(bright))
    sent = Image.open(io.BytesIO(to_picture(bright, 512).data))
    assert sent.tobytes() == decode(bright).tobytes()
    elsewhere = on_ranges(hot[0], (0.0, 1e5))
    assert len({hot[0].key, bright.key, elsewhere.key}) == 3
    assert (bright.digest, bright.in_memory().key) == (hot[0].digest, bright.key)


def test_what_needs_no_range_keeps_its_key_and_its_look():
    files = [saved(halves(), format) for format in ("JPEG", "PNG", "TIFF", "WEBP")]
    windowed = as_dicom(thermal(1000), WindowCenter=1000, WindowWidth=400)
    items = [Item(content) for content in (*files, halves(), windowed)]
    assert ranges_of_classes([items]) == {}
    for item in items:
        shown = on_ranges(item, (0.0, 9.0))
        assert (shown.key, decode(shown).tobytes()) == (item.key, decode(item).tobytes())


def test_dead_pixels_and_one_odd_image_do_not_flatten_the_rest():
    def with_dead_pixels(samples):
        samples[0, :3] = 0, 30000, 65535
        return tiff(samples)

    cold, warm = (items_at(level, write=with_dead_pixels) for level in (5000, 6000))
    assert ranges_of_classes([cold + items_at(60000, 1), warm]) == {"whole grey": (4608, 6656)}
    # As a class of its own, the same image counts.
    assert ranges_of_classes([cold, warm, items_at(60000, 1)]) == {"whole grey": (0, 65536)}


def test_one_more_example_or_image_leaves_the_range_as_it_is():
    cold, hot = items_at(1000, 60), items_at(40000, 60)
    found = [ranges_of_classes([cold[:count], hot[:count]]) for count in range(1, 60, 7)]
    found += [ranges_of_collection(cold[:count] + hot[:count]) for count in (10, 11, 59, 60)]
    assert all(ranges == {"whole grey": (0, 40960)} for ranges in found)


def test_kinds_of_file_share_a_range_unless_one_is_of_fractions():
    ranges = ranges_of_classes([items_at(1000), items_at(40000)])
    (floats,), (fractions,) = items_at(1000, 1, kind="f4"), items_at(0.5, 1, spread=0.1, kind="f4")
    assert brightness(decode(on_ranges(floats, ranges))) == pytest.approx(6, abs=1)
    assert decode(on_ranges(fractions, ranges)).tobytes() == decode(fractions).tobytes()
    mixed = ranges_of_classes([[*items_at(1000), fractions], items_at(40000)])
    assert mixed["whole grey"] == ranges["whole grey"]
    assert mixed["float grey"][1] <= 1


def test_every_way_to_label_tells_hot_from_cold(scans):
    expected, paths = ["cold", "cold", "hot", "hot"], sorted(Path("scans").iterdir())
    assert list(manyshot.label("scans", "warmth", model=scans).table.label) == expected
    assert manyshot.evaluate(examples="warmth", model=scans).summary["accuracy"] == 1
    manyshot.fit("warmth", model=scans, output="a.manyshot")
    labeler = manyshot.load("a.manyshot", encoder=scans)
    # One at a time, so that only the saved range can tell.
    assert [labeler.label(path).table.label[0] for path in paths] == expected
    examples = sorted(Path("warmth").glob("*/*"))
    estimator = manyshot.ManyshotClassifier(scans).fit(examples, [p.parent.name for p in examples])
    estimator = pickle.loads(pickle.dumps(estimator))
    assert [estimator.predict([path])[0] for path in paths] == expected


@pytest.mark.parametrize(
    ("flags", "levels"),
    [
        (["-e", "warmth"], {6, 249}),
        (["--classes", "cold,hot"], {6, 249}),
        (["-e", "warmth", "--value-range", "-1000,79000"], {6, 131}),
    ],
)
def test_a_prompt_shows_examples_and_images_on_one_range(scans, cli, flags, levels):
    model = ["--model", "compatible:x", "--base-url", "http://127.0.0.1:1/v1"]
    assert cli("label", "scans", *flags, *model, "--save-request", "request").code == 0
    sent = [brightness(Image.open(path)) for path in Path("request").glob("*.png")]
    assert {round(level) for level in sent} == levels


def test_the_review_page_shows_what_the_run_saw(scans):
    def shown(table, examples=None):
        session = Session(Path(table), examples, Options.named({"model": scans}))
        return [round(brightness(decode(session.image(number)))) for number in (0, 3)]

    manyshot.label("scans", "warmth", model=scans, output="a.csv", value_range=(-1000, 79000))
    assert shown("a.csv") == [6, 131]
    Path("a.collection.json").unlink()
    assert shown("a.csv") == shown("a.csv", "warmth") == [6, 249]


def test_each_image_may_keep_its_own_range(scans):
    own, shared = (manyshot.embed("scans", model=scans, value_range=r) for r in ("own", None))
    pictures = [decode(Item(path)) for path in sorted(Path("scans").iterdir())]
    np.testing.assert_allclose(own, manyshot.embed(pictures, model=scans), atol=1e-3)
    assert np.abs(own - shared).max() > 0.01


@pytest.mark.parametrize("given", ["5", "9,1", "0,inf", "low,high", "1,2,3", 5])
def test_other_ranges_are_refused(given):
    with pytest.raises(manyshot.InputError, match="--value-range must be a low number"):
        Options.named({"value_range": given})


def test_an_estimator_of_version_2_keeps_own_ranges_and_its_tiffs_get_their_keys(pets):
    files = [tiff(thermal(level, seed)) for level in (1000, 40000) for seed in range(3)]
    options = {"base_url": "http://127.0.0.1:1/v1", "value_range": "own"}
    estimator = manyshot.ManyshotClassifier("compatible:x", options=options)
    state = estimator.fit(files, [*"aaabbb"]).__getstate__()
    state |= {"_task": estimator._task, "_examples": estimator._examples}
    for example in state["_examples"]:
        example.item.keyed(example.item.digest)
    options = {name: value for name, value in state["_options"].items() if name != "value_range"}
    estimator.__setstate__(state | {"_version": 2, "_options": options})
    items = [example.item for example in estimator._examples]
    assert {item.key for item in items} == {Item(file).key for file in files}
    assert {decode(item).convert("L").getextrema() for item in items} == {(0, 255)}
