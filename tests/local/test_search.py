"""`manyshot search`, with tiny models."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

import manyshot
from manyshot.encoders.encoder import Encoder
from manyshot.inputs.sources import read_items
from manyshot.review.starting import is_unlabelled, start_table
from tests.clips import numbered, write_clip
from tests.support import read_rows, write_rows


@pytest.fixture
def search(pets, tiny_models, cli):
    return lambda *given, model="resnet": cli(
        "search", *given, "--model", f"local:{tiny_models / model}", "--json"
    )


def found(column="image"):
    return [row[column] for row in read_rows("search.csv")]


def test_images_like_the_example_come_first_and_none_is_encoded_twice(pets, search, monkeypatch):
    Path("images/broken.png").write_text("no image")
    done = search("images", "--like", "examples/dog")
    assert (done.json["items"], done.json["unreadable"]) == (13, 1)
    assert "broken.png" in done.err
    assert {*found()[:4]} == {f"images/{n}.png" for n in (1, 4, 7, 10)}
    assert [*read_rows("search.csv")[-1].items()] == [("image", "images/broken.png"), ("score", "")]
    scores = list(map(float, found("score")[:-1]))
    assert scores == sorted(scores, reverse=True)

    monkeypatch.setattr("manyshot.encoders.images.encode_pixels", None)
    assert not search("images", "--like", "images/5.png", "--top", 1).code
    assert found() == ["images/5.png"]


def test_words_rank_by_their_vector_and_count_as_much_as_images(pets, tiny_models, monkeypatch):
    options = {"model": f"local:{tiny_models / 'clip'}", "progress": False}
    vectors = manyshot.embed([f"images/{n}.png" for n in range(12)], **options)
    monkeypatch.setattr(Encoder, "encode_texts", lambda _, texts: vectors[[*map(int, texts)]])

    def scores(*query):
        return manyshot.search("images", *query, **options).table.set_index("image").score

    by_words, by_image = scores(["3", "4"]), scores((), "images/2.png")
    order = (-vectors @ (vectors[3] + vectors[4])).argsort()
    assert [*by_words.index[2:]] == [str(Path(f"images/{n}.png")) for n in order[2:]]
    assert scores(["3", "4"], "images/2.png").corr(by_words + by_image) > 0.9999


def test_images_in_memory_stay_so_and_one_alone_has_a_score(pets, tiny_models):
    image = Image.open("images/0.png")
    table = manyshot.search(image, None, image, model=f"local:{tiny_models / 'resnet'}").table
    assert (table.image[0] is image, table.score[0]) == (True, 0)
    with pytest.raises(manyshot.InputError, match="whole number"):
        manyshot.search(image, like=image, top=2.5)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ((), "give --text or --like"),
        (("--text", " "), "give --text or --like"),
        (("--text", "a dog"), "cannot read words"),
        (("--like", "bad.png"), "bad.png cannot be searched by"),
        (("--like", "images/0.png", "--top", "0"), "at least 1"),
    ],
)
def test_a_search_that_cannot_be_made_says_why(search, given, cause):
    Path("bad.png").write_text("no image")
    done = search("images", *given)
    assert done.code
    assert cause in done.err + done.out
    assert not Path("search.csv").exists()


def test_it_replaces_only_the_table_of_another_search(search):
    like = "--like", "images/0.png"
    search("images", *like)
    write_rows("noted.csv", [("image", "score", "label"), ("images/0.png", 1, "cat")])
    for source, output in [
        *(("search.csv", "search.csv"), ("noted.csv", "noted.csv")),
        *(("images", "truth.csv"), ("images", "noted.csv")),
    ]:
        before = Path(output).read_bytes()
        assert search(source, *like, "-o", output).code
        assert Path(output).read_bytes() == before


def test_parts_and_columns_pass_on_to_label_and_review(search):
    rows = [(f"images/{n}.png", "2,2,20,20", f"site {n}", "x", 0.1) for n in range(12)]
    write_rows("boxes.csv", [("image", "region", "site", "label", "score"), *rows])
    search("boxes.csv", "--like", "examples/fox")
    first = read_rows("search.csv")[0]
    assert [*first] == [
        *("image", "score", "region", "item_kind", "site", "input_label", "input_score")
    ]
    assert first["site"] == f"site {Path(first['image']).stem}"
    assert [str(item.part.region) for item in read_items("search.csv")] == ["2,2,20,20"] * 12
    assert is_unlabelled(Path("search.csv"))
    table = start_table(Path("search.csv"), Path("labels.csv"))
    assert [row["image"] for row in read_rows(table)] == found()


def test_tiles_and_frames_get_rows_and_a_clip_has_its_best_frames_score(search):
    search("images", "--like", "examples/cat", "--tile", 16)
    assert (len(found()), {*found("item_kind")}) == (48, {"tile"})
    write_clip(Path("mixed/clip.mp4"), numbered(20))
    shutil.copy("images/0.png", "mixed")
    search("mixed", "--like", "mixed/clip.mp4", "-o", "clips.csv")
    assert [row["item_kind"] for row in read_rows("clips.csv")] == ["clip", "image"]
    search("mixed", "--like", "mixed/0.png", "--every", 0.5, "-o", "frames.csv")
    assert [row["item_kind"] for row in read_rows("frames.csv")][:3] == ["image", "frame", "frame"]
