import shutil

import pytest

import manyshot
from manyshot import InputError
from tests.loopback import examples, queries
from tests.support import SHARED, asked, needs_shared, read_rows, write_rows


def test_eval_and_score_agree_and_count_failures_as_wrong(pets, cli):
    pets.labels |= {pets.keys[0]: "dog", pets.keys[1]: "wolf"}
    (pets.images / "2.png").write_text("broken")
    with pets.served():
        evaluated = cli("eval", "truth.csv", "-e", "examples", "-o", "p.csv", "--json", *pets.flags)
    scored = cli("score", "p.csv", "truth.csv", "--json")
    assert (evaluated.code, scored.code) == (3, 0)
    assert evaluated.json["accuracy"] == 0.75
    for key in ("items", "labelled", "accuracy", "std", "recall", "majority_baseline"):
        assert evaluated.json[key] == scored.json[key]


def test_a_test_image_that_is_also_an_example_is_pointed_out(pets, cli):
    shutil.copy(pets.images / "0.png", pets.examples / "cat/copy.png")
    with pets.served():
        assert (
            "1 test items are also examples"
            in cli("eval", "truth.csv", "-e", "examples", *pets.flags).err
        )


def test_without_a_truth_each_example_is_tested_once_apart_from_its_group(collection):
    pets = collection(tests=30)
    rows = [(r["image"], r["label"], i // 6) for i, r in enumerate(read_rows(pets.truth))]
    group_of = {key: i // 6 for i, key in enumerate(pets.keys)}
    with pets.served("openai") as server:
        table = write_rows("grouped.csv", [("image", "label", "group"), *rows])
        summary = manyshot.evaluate(examples=table, **pets.model).summary
    assert (summary["folds"], summary["items"], summary["accuracy"], summary["requests"]) == (
        5,
        30,
        1,
        5,
    )
    for call in asked(server):
        tested = {group_of[pic.key] for _, pic in queries(call)}
        assert tested.isdisjoint(group_of[pic.key] for pic, _ in examples(call))


@pytest.fixture
def lopsided(pets):
    """Eighteen examples of cats and three of each other class, for a model that sees only cats."""
    for number in range(15):
        pets.add(pets.examples / "cat" / f"more{number}.png", "cat")
    pets.labels |= dict.fromkeys(pets.labels, "cat")
    return pets


def test_eval_of_unequal_examples_leads_with_the_figure_for_an_equal_mix(lopsided, cli):
    with lopsided.served():
        said = cli("eval", "-e", "examples", "--no-spot-checks", *lopsided.flags).out
    first, second, third = (line for line in said.splitlines() if "%" in line and "mix" in line)
    assert first.startswith("Balanced accuracy: 33.3%")
    assert first.endswith("for an equal mix of the classes.")
    assert second.startswith("Accuracy: 75.0%")
    assert second.endswith("for the examples' mix, in which cat is 75.0%.")
    assert third.startswith("Mean confidence")
    assert "for the examples' mix" in third


def test_eval_forecasts_for_a_mix_that_is_given(lopsided):
    with lopsided.served():
        result = manyshot.evaluate(
            examples=lopsided.examples, class_mix="cat=0.1", spot_checks=False, **lopsided.model
        )
    assert result.summary["at_class_mix"]["accuracy"] == pytest.approx(0.1)


def test_equal_classes_get_one_figure(pets, cli):
    with pets.served():
        said = cli("eval", "-e", "examples", *pets.flags).out
    assert "Balanced" not in said
    assert "majority baseline 33.3%), for an equal mix of the classes." in said


def test_one_example_a_class_is_too_few_to_cross_validate(collection):
    with pytest.raises(InputError, match="Too few examples"):
        manyshot.evaluate(examples=collection(shots=1).examples)


def test_a_true_class_outside_the_task_is_an_error_unless_unknown_is_allowed(pets):
    shutil.rmtree(pets.examples / "fox")
    pets.labels |= {key: "unknown" for key, name in pets.labels.items() if name == "fox"}
    with pets.served():
        with pytest.raises(InputError, match="line 4: unknown class 'fox'"):
            manyshot.evaluate(pets.truth, pets.examples, **pets.model)
        result = manyshot.evaluate(pets.truth, pets.examples, allow_unknown=True, **pets.model)
    assert result.summary["accuracy"] == 1


def test_score_takes_another_tools_table_in_any_order(pets, cli):
    write_rows("theirs.csv", [("file", "class"), ("images/1.png", "Dog"), ("0.png", "cat")])
    finished = cli("score", "theirs.csv", "truth.csv", "--json")
    assert finished.json["accuracy"] == pytest.approx(2 / 12)
    assert "10 images have no prediction" in finished.err


def test_score_gives_macro_f1_for_several_labels(pets, cli):
    write_rows("t.csv", [("image", "a", "b"), ("0.png", 1, 1), ("1.png", 0, 1)])
    write_rows("p.csv", [("image", "label"), ("0.png", "a;b"), ("1.png", "")])
    assert cli("score", "p.csv", "t.csv", "--json").json["macro_f1"] == pytest.approx(5 / 6)


def test_score_refuses_tables_about_different_images(pets, cli):
    write_rows("p.csv", [("image", "label"), ("other.png", "cat")])
    assert "No prediction is about" in cli("score", "p.csv", "truth.csv").err


@needs_shared
def test_recorded_gpt4v_answers_score_as_published(cli):
    folder = SHARED / "data/eurosat"
    summary = cli("score", folder / "gpt4v_zero_shot.csv", folder / "truth.csv", "--json").json
    assert summary["accuracy"] == pytest.approx(0.453, abs=0.001)
