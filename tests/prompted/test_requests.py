import asyncio
import json
from collections import Counter
from itertools import pairwise

import pytest

import manyshot
from manyshot import InputError
from manyshot.images import pictures
from manyshot.labelers.prompted.styles.brief import BriefStyle
from tests.loopback import Pic, PixelReader, examples, queries, serve
from tests.support import MODELS, PRICE, asked, speckled, write_rows

STYLES = ["compact", "json", "paper", "paper2", "paper3"]


@pytest.mark.parametrize("provider", MODELS)
@pytest.mark.parametrize("style", STYLES)
def test_every_style_labels_through_every_provider(pets, provider, style):
    with pets.served(provider) as server:
        result = pets.label(style=style, batch_size=5, price=PRICE)
    assert pets.is_right(result)
    assert set(result.table.confidence) == {0.9}
    assert result.summary["cost_usd"] == pytest.approx(server.bill)
    assert sorted(len(queries(call)) for call in asked(server)) == [2, 5, 5]
    for call in asked(server):
        assert [pets.labels[pic.key] == label for pic, label in examples(call)] == [True] * 9
        assert not any(isinstance(a, Pic) and isinstance(b, Pic) for a, b in pairwise(call.parts))
        assert ".png" not in call.text
        assert call.schema == asked(server)[0].schema


LONG_NAMES = ["tabby house cat", "golden retriever", "red fox of the northern woods and fields"]


def test_long_names_are_answered_by_their_first_words_as_the_dry_run_foresaw(collection):
    pets = collection(classes=LONG_NAMES)
    with pets.served("openai") as server:
        planned, result = pets.label(dry_run=True).summary, pets.label()
    (call,) = asked(server)
    assert pets.is_right(result)
    assert {line.split("|")[1] for line in call.reply.split()} == {"tabby", "golden", "red"}
    assert planned["output_tokens"] == pytest.approx(call.usage.output, rel=0.15)


def test_a_model_may_spell_long_names_out_and_is_not_cut_off(collection):
    pets = collection(classes=[f"{word} {'of a very long name ' * 9}too" for word in "abc"])

    def spells_out(call):
        return "\n".join(f"{n}|{pets.labels[pic.key]}|90" for n, pic in queries(call))

    with pets.served(reader=spells_out) as server:
        assert pets.is_right(pets.label())
    assert len(asked(server)) == 1


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (["red fox in a wood", "Red setter on a lawn"], {}),
        (["unknown kind of bird", "golden retriever"], {"allow_unknown": True}),
        (["unknown kind of bird", "golden retriever"], {}),
        (["no defect at all", "surface crack"], {}),
        (["not defective", "defective part"], {}),
        (["Sea or Lake", "lake shore with reeds"], {}),
        (["car on a road", "carpet on a floor"], {}),
        (["big house cat", "small dog, not big"], {}),
        (["柴犬の写真 屋外で撮影", "三毛猫の写真 室内で撮影"], {}),
        (["a cat", "my dog"], {}),
        (LONG_NAMES, {"multi_label": True}),
        (LONG_NAMES, {"style": "json"}),
    ],
)
def test_names_stay_whole_where_a_first_word_would_mislead_or_save_little(
    collection, classes, options
):
    pets = collection(classes=classes)
    with pets.served() as server:
        assert pets.is_right(pets.label(**options))
    assert not any("first word" in call.text for call in server.calls)


def test_answers_that_were_given_in_whole_names_are_not_paid_for_again(collection, monkeypatch):
    pets = collection(classes=LONG_NAMES)
    with pets.served():
        with monkeypatch.context() as patch:
            patch.setattr(BriefStyle, "suits", lambda task: False)
            pets.label()
        assert pets.label(batch_size=5).summary["reused"] == 12


def test_examples_are_interleaved_by_class_in_one_fixed_order(collection):
    pets = collection(shots=6)
    with pets.served() as server:
        pets.label(shots=4, batch_size=4)
    orders = {tuple((pic.key, label) for pic, label in examples(call)) for call in asked(server)}
    assert len(orders) == 1
    labels = [label for _, label in orders.pop()]
    assert [sorted(labels[i : i + 3]) for i in range(0, 12, 3)] == [["cat", "dog", "fox"]] * 4


def test_reshuffle_reorders_the_same_examples_for_each_request(pets):
    with pets.served() as server:
        pets.label(batch_size=4, reshuffle=True)
    orders = [tuple(pic.key for pic, _ in examples(call)) for call in asked(server)]
    assert len(set(orders)) == 3
    assert len(set(map(frozenset, orders))) == 1


def test_each_example_is_encoded_once(pets, monkeypatch):
    encoded = Counter()

    def counting(item, *limits):
        encoded[item.content] += 1
        return pictures.to_picture(item, *limits)

    monkeypatch.setattr("manyshot.labelers.prompted.planning.builder.to_picture", counting)
    with pets.served():
        pets.label(batch_size=2)
    assert [encoded[path] for path in pets.examples.glob("*/*")] == [1] * 9


def test_one_request_goes_alone_and_the_rest_together(pets):
    with pets.served(delay=0.15) as server:
        pets.label(batch_size=2, concurrency=3)
    first, *rest = asked(server)
    assert first.ended <= min(call.started for call in rest)
    assert server.peak_concurrency == 3
    assert (first.body["temperature"], first.body["seed"]) == (0, 0)


@pytest.mark.parametrize("style", STYLES)
def test_descriptions_and_instruction_reach_the_model_as_text(pets, style):
    classes = {"cat": "says {{ 7 * 6 }}", "dog": "", "fox": "", "yak": "has no example"}
    with pets.served() as server:
        pets.label(classes=classes, instruction="Mind the ears.", style=style)
    for words in ("says {{ 7 * 6 }}", "has no example", "Mind the ears."):
        assert words in asked(server)[0].text


def test_zero_shot_needs_only_names(pets):
    with pets.served() as server:
        result = manyshot.label(pets.images, classes="cat,dog,fox", **pets.model)
    assert pets.is_right(result)
    assert not asked(server)


@pytest.mark.parametrize("style", STYLES)
def test_multi_label_and_unknown(pets, style):
    pets.labels |= dict(zip(pets.keys, [("fox", "cat"), (), "unknown"], strict=False))
    with pets.served():
        table = pets.label(style=style, multi_label=True, allow_unknown=True).table
    assert list(table.label[:4]) == ["cat;fox", "", "", "cat"]
    assert list(table.status[:4]) == ["ok", "ok", "unknown", "ok"]


def test_a_template_file_gives_its_exact_wording(pets):
    (template := pets.root / "mine.txt").write_text(
        "Pick from {{ classes | join('/') }}.\n"
        "{% for e in examples %}Example:{{ e.image }}Label: {{ e.label }}\n{% endfor %}"
        "{{ end_of_prefix }}{% for q in queries %}Image {{ q.id }}:{{ q.image }}{% endfor %}Go."
    )
    with pets.served() as server:
        assert pets.is_right(pets.label(style=template))
    parts = asked(server)[0].parts
    assert (parts[0], parts[-1]) == ("Pick from cat/dog/fox.\nExample:", "Go.")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% for %}", "line 1"),
        ("{{ colour }}", "'colour' is undefined"),
        ("Label it.", "must show"),
    ],
)
def test_a_faulty_template_is_refused_before_anything_is_sent(pets, source, cause):
    (pets.root / "mine.txt").write_text(source)
    with pets.served() as server, pytest.raises(InputError, match=cause):
        pets.label(style="mine.txt")
    assert not server.calls


def test_the_api_takes_images_in_memory_inside_an_event_loop(pets):
    images = [speckled(number) for number in range(4)]

    async def notebook_cell():
        return manyshot.label(images[2:], [(images[0], "cat"), (images[1], "dog")], **pets.model)

    with pets.served(reader=PixelReader({}, default="dog")):
        table = asyncio.run(notebook_cell()).table
    assert list(table.label) == ["dog", "dog"]
    assert table.image[0] is images[2]


@pytest.mark.parametrize("style", ["compact", "json", "paper"])
def test_text_questions_bring_their_own_choices(tmp_path, style):
    solved = write_rows(
        tmp_path / "solved.csv", [("question", "A", "B", "label"), ("2+2?", "4", "5", "4")]
    )
    record = {"question": "3+3?", "options": {"A": "5", "B": "7", "C": "6"}, "answer_idx": "C"}
    (tmp_path / "exam.jsonl").write_text(json.dumps(record))
    with serve("compatible", lambda call: "1|C|80") as server:
        result = manyshot.evaluate(
            tmp_path / "exam.jsonl", solved, model="compatible:x", base_url=server.url, style=style
        )
    assert (result.summary["accuracy"], result.table.question[0]) == (1, "3+3?")
    (call,) = server.calls
    assert call.text.index("2+2?") < call.text.index(": A\n") < call.text.index("3+3?")
