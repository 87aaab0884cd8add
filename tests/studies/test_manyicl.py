"""Each study meets a simulated model with a planted effect. None of this measures a real one."""

import json
import math
import re

import numpy as np
import pytest

from manyshot.papers.manyicl.shots_study import data_efficiency
from tests.loopback import Pic, examples, queries, scripted, write_reply
from tests.support import PRICE, read_rows


def planted(pets, accuracy):
    """A model that gets exactly the share `accuracy(call)` of the test images right."""
    difficulty = {key: (rank + 0.5) / len(pets.keys) for rank, key in enumerate(pets.keys)}

    def label(key, share):
        truth = pets.labels[key]
        wrong = pets.classes[pets.classes.index(truth) - 1]
        return truth if difficulty.get(key, 1) < share else wrong

    return lambda call: write_reply(
        call, [(n, label(pic.key, accuracy(call)), 80) for n, pic in queries(call)]
    )


def context(call):
    asked = [pic for _, pic in queries(call)]
    return [p for p in call.parts if isinstance(p, Pic) and not any(p is q for q in asked)]


@pytest.fixture
def study(cli, monkeypatch):
    monkeypatch.setattr("manyshot.report.folder.render", lambda plot: (b"", b""))

    def run(pets, name, *flags):
        common = ("truth.csv", "-e", "examples", "-o", "out", "--price", PRICE, "--json")
        return cli("study", name, *common, *pets.flags, *flags)

    return run


def test_efficiency_agrees_with_least_squares():
    counts, scores = np.array([0, 7, 35, 140, 805]), np.array([0.33, 0.40, 0.38, 0.52, 0.56])
    (slope,), *_ = np.linalg.lstsq(np.log10(counts + 1)[:, None], scores - scores[0])
    assert data_efficiency(counts, scores, scores[0]) == pytest.approx(slope)


def test_shots_recovers_a_log_linear_gain_from_nested_sets(collection, study):
    pets = collection(shots=20, tests=200)
    model = planted(pets, lambda call: 0.4 + 0.25 * math.log10(len(examples(call)) + 1))
    with pets.served("openai", model) as server:
        summary = study(pets, "shots", "--no-local", "--seeds=2", "--batch-size=200").json
    (result,) = summary["results"]
    assert (result["zero_shot"], result["best_examples"]) == (0.4, 60)
    assert result["efficiency"] == pytest.approx(0.25, abs=0.005)
    assert result["gain"] == pytest.approx(0.25 * math.log10(61), abs=0.005)
    shown = [frozenset(pic.key for pic, _ in examples(call)) for call in server.calls]
    assert [len(keys) for keys in shown] == [n for n in (0, 3, 6, 15, 30, 60) for _ in "ab"]
    assert all(any(keys < larger for larger in shown[i + 1 :]) for i, keys in enumerate(shown[:-2]))
    assert shown[4] != shown[5]


@pytest.mark.parametrize(
    ("scores", "tests", "answer", "enough"),
    [
        ((0.4, 0.6, 0.9, 0.9), 150, "2 examples of each class are enough for {}.", 2),
        ((0.4, 0.9, 0.8, 0.9), 150, "1 example of each class is enough for {}.", 1),
        ((0.4, 0.6, 0.9, 0.9), 20, "2 examples of each class may be enough for {}, but", 2),
        ((0.4, 0.6, 0.7, 0.9), 150, "The score of {} is still rising at 4 examples of", None),
        ((0.4, 0.6, 0.8, 0.85), 20, "The score of {} may still be rising at 4 examples", None),
        ((0.9, 0.8, 0.9, 0.9), 150, "Examples do not help {}.", 0),
    ],
)
def test_shots_first_says_how_many_are_enough(collection, study, scores, tests, answer, enough):
    pets = collection(shots=4, tests=tests)
    by_examples = dict(zip((0, 3, 6, 12), scores, strict=True))
    with pets.served("openai", planted(pets, lambda call: by_examples[len(examples(call))])):
        summary = study(pets, "shots", "--no-local", f"--batch-size={tests}").json
    assert summary["finding"].startswith(answer.format("openai:gpt-6-luna"))
    assert summary["results"][0]["enough_shots"] == enough


def test_a_last_small_step_does_not_pass_for_a_level_curve(collection, study):
    pets = collection(shots=6, tests=100)
    scores = {0: 0.2, 6: 0.5, 15: 0.8, 18: 0.8}
    with pets.served("openai", planted(pets, lambda call: scores[len(examples(call))])):
        finding = study(pets, "shots", "--no-local", "--shots=2,5,6").json["finding"]
    assert "is still rising at 6 examples of each class. It scored 50.0% with 2 and" in finding


def test_a_rise_that_only_some_seeds_show_is_in_doubt(collection, study):
    pets = collection(shots=4, tests=100)
    draws = {}

    def accuracy(call):
        shown = frozenset(pic.key for pic, _ in examples(call))
        if len(shown) == 6:
            return draws.setdefault(shown, 0.9 if draws else 0.5)
        return 0.9 if shown else 0.2

    with pets.served("openai", planted(pets, accuracy)):
        finding = study(pets, "shots", "--no-local", "--shots=2,4", "--seeds=2").json["finding"]
    assert "may still be rising" in finding
    assert "70.0% with 2 and 90.0% with 4" in finding


def test_the_local_labeler_is_drawn_beside_a_prompted_model(pets, study):
    with pets.served():
        assert [
            p["model"] for p in study(pets, "shots", "--shots=1", "--dry-run").json["points"]
        ] == [
            *["compatible:some-model"] * 2,
            *["local"] * 2,
        ]


def test_a_study_is_priced_resumes_and_pays_for_no_setting_twice(collection, study):
    pets = collection(shots=10, edge=224)
    with pets.served("openai") as server:
        estimate = study(pets, "prompts", "--shots=2,10", "--dry-run").json
        assert not server.calls
        assert not (pets.root / "out").exists()
        stopped = study(pets, "prompts", "--shots=2,10", "--budget=0.08")
        assert stopped.code == 4
        assert server.bill <= 0.08
        rows = read_rows("out/results.csv")
        assert {(r["state"], r["accuracy"]) for r in rows} == {("done", "1.0"), ("unfinished", "")}
        assert study(pets, "prompts", "--shots=2,10").code == 0
        assert study(pets, "shots", "--shots=2,10", "--no-local").json["requests"] == 0
    assert len(server.calls) == estimate["requests"] == 6 * 3 - 1
    assert estimate["cost_usd"] == pytest.approx(server.bill, rel=0.1)


def test_a_point_that_cannot_fit_is_listed_and_never_scored(collection, study):
    pets = collection(shots=10)
    with pets.served(max_images=25):
        finished = study(pets, "shots", "--shots=1,10,11", "--no-local")
    states = {point["shots"]: point["state"] for point in finished.json["points"]}
    assert states == {0: "done", 1: "done", 10: "does not fit", 11: "does not fit"}
    assert [row["shots"] for row in read_rows("out/curve.csv")] == ["0", "1"]
    assert "Not scored" in (pets.root / "out/report.html").read_text()


def test_a_model_that_fails_at_once_is_an_error_and_no_report(pets, study):
    with pets.served("openai", faults=scripted("quota")) as server:
        assert study(pets, "shots", "--no-local").code == 1
    assert len(server.calls) == 1
    assert not (pets.root / "out").exists()


def test_batching_recovers_an_effect_of_batch_size_at_the_best_shots(collection, study):
    pets = collection(shots=5, tests=40)

    def accuracy(call):
        if not examples(call):
            return 0.3 if len(queries(call)) == 1 else 0.7
        return 0.9 if len(examples(call)) == 6 else 0.5

    with pets.served("openai", planted(pets, accuracy)):
        rows = study(pets, "batching", "--batch-size=1,20").json["results"]
    assert [(r["shots"], r["batch_size"], r["accuracy"]) for r in rows] == [
        (0, 1, 0.3), (0, 20, 0.7), (2, 1, 0.9), (2, 20, 0.9),
    ]  # fmt: skip
    assert 0 < rows[1]["low"] < 0.4 < rows[1]["high"]
    assert rows[3]["low"] == rows[3]["high"] == 0


def test_the_ablation_sends_its_five_arms_and_recovers_each_effect(collection, study):
    pets = collection(shots=49, tests=50)

    def arm(call):
        classes = {pets.labels[pic.key] for pic in context(call)}
        if examples(call):
            return 3
        return 4 if len(queries(call)) > 1 else min(len(classes), 2)

    with pets.served("openai", planted(pets, lambda call: 0.5 + arm(call) / 10)) as server:
        rows = study(pets, "ablation").json["results"]
    assert [row["accuracy"] for row in rows] == [0.5, 0.6, 0.7, 0.8, 0.9]

    def layout(call):
        return "".join("<>" if isinstance(part, Pic) else part for part in call.parts)

    tested = [call for call in server.calls if queries(call)[0][1].key in pets.keys]
    arms = [[call for call in tested if arm(call) == number] for number in range(5)]
    assert list(map(len, arms)) == [50, 50, 50, 50, 1]
    single, one_class, all_classes, self_labelled, batched = (calls[0] for calls in arms)
    task = "Label each image with exactly one of these classes:\n- cat\n- dog\n- fox\n"
    reply = (
        "Reply with nothing but one line for each numbered image: <id>|<label>|<confidence 0-100>\n"
    )
    query = f"\nNow label this image.\nImage 1:<>{reply}"
    unlabelled = "\nThese images come from the same collection. They need no label.\n"
    assert layout(single) == task + query
    for call in (one_class, all_classes):
        assert layout(call) == f"{task}{unlabelled}{'Context:<>' * 49}End of context.\n{query}"
    assert [pic.key for pic in context(self_labelled)] == [pic.key for pic in context(all_classes)]
    # The simulated model gets every context image wrong, so these are its labels, not the truth.
    own = [pets.classes[pets.classes.index(pets.labels[p.key]) - 1] for p in context(all_classes)]
    shown = "".join(f"Example:<>Label: {label}\n" for label in own)
    assert (
        layout(self_labelled)
        == f"{task}\nThese examples show how the labels are used.\n{shown}{query}"
    )
    numbered = "".join(f"Image {number}:<>" for number in range(1, 51))
    assert layout(batched) == f"{task}\nNow label these 50 images.\n{numbered}{reply}"
    assert len(server.calls) - len(tested) == 49


def test_prompts_recovers_the_effects_of_wording_and_order_and_no_others(collection, study):
    pets = collection(shots=4, tests=100)
    fixed = []

    def accuracy(call):
        order = [pic.key for pic, _ in examples(call)]
        if order and order != fixed[0]:
            return 0.5
        return 0.9 if "To which class" in call.text else 0.7

    with pets.served("openai") as server:
        pets.label(shots=4)
        fixed.append([pic.key for pic, _ in examples(server.calls[0])])
    with pets.served("openai", planted(pets, accuracy)):
        rows = study(pets, "prompts", "--shots=4").json["results"]
    rows = {row["prompt"]: row for row in rows if row["shots"] == 4}
    assert rows["paper2"]["low"] > 0 > rows["paper, reshuffled"]["high"]
    assert [rows[name]["difference"] for name in ("paper3", "compact", "json")] == [0, 0, 0]
    assert (
        rows["compact"]["usd_per_1000"]
        < rows["json"]["usd_per_1000"]
        < rows["paper"]["usd_per_1000"]
    )


def test_cost_is_the_mean_of_three_fresh_requests_every_time(collection, study):
    pets = collection(shots=5, tests=30)
    with pets.served("openai", delay=0.05) as server:
        study(pets, "cost", "--batch-size=10")
        rows = study(pets, "cost", "--batch-size=10").json["results"]
    assert len(server.calls) == 2 * 4 * 3
    assert [(row["examples"], row["batch_size"]) for row in rows] == [
        (0, 1),
        (0, 10),
        (15, 1),
        (15, 10),
    ]
    for row in rows:
        shape = (row["examples"], row["batch_size"])
        calls = [c for c in server.calls[12:] if (len(examples(c)), len(queries(c))) == shape]
        assert row["usd_per_item"] == pytest.approx(sum(c.cost for c in calls) / (3 * shape[1]))
        assert row["seconds_per_batch"] >= 0.05
        assert row["seconds_per_item"] == pytest.approx(row["seconds_per_batch"] / shape[1])


def test_shots_takes_text_questions(pets, cli):
    def write(name, numbers):
        records = [
            {
                "question": f"Is {n} even?",
                "options": {"A": "yes", "B": "no"},
                "answer_idx": "AB"[n % 2],
            }
            for n in numbers
        ]
        (pets.root / name).write_text("\n".join(map(json.dumps, records)))

    def model(call):
        asked = re.findall(r"Question (\d+): Is (\d+)", call.text)
        return "\n".join(f"{i}|{'AB'[int(n) % 2 * ('Example' in call.text)]}|90" for i, n in asked)

    write("solved.jsonl", range(4))
    write("exam.jsonl", range(4, 14))
    with pets.served(reader=model):
        finished = cli(
            "study", "shots", "exam.jsonl", "-e", "solved.jsonl", "-o", "out", "--json", *pets.flags
        )
    (result,) = finished.json["results"]
    assert (result["zero_shot"], result["best"]) == (0.5, 1)


def test_a_key_never_goes_to_the_base_url_of_another_provider(pets, study):
    with pets.served("openai") as server:
        finished = study(pets, "shots", "--model=anthropic:claude-haiku-5-5")
    assert (finished.code, server.calls) == (2, [])
    assert "fits one provider" in finished.err


def test_a_points_cost_is_its_own_replies_at_todays_price(pets, study):
    with pets.served() as server:
        flags = ("--shots=1,2", "--no-local", "--budget=1")
        first = study(pets, "shots", *flags).json["points"]
        dearer = study(pets, "shots", *flags, "--price=in=20,cached=1,out=100").json["points"]
    assert len(server.calls) == 2 + 3
    assert [p["cost_usd"] for p in first] == pytest.approx([c.cost for c in server.calls[2:]])
    assert dearer[0]["cost_usd"] == pytest.approx(10 * first[0]["cost_usd"])


def test_a_batch_size_that_had_to_vary_is_a_listed_departure(pets, study):
    with pets.served("openai"):
        (pets.root / "m.toml").write_text(f"[models.{pets.model['model']!r}]\nmax_images = 14")
        study(pets, "shots", "--no-local", "--models=m.toml")
    assert [row["batch_size"] for row in read_rows("out/curve.csv")] == ["12", "11", "8", "5"]
    assert "Batches ranged from 5 to 12" in (pets.root / "out/report.html").read_text()


@pytest.mark.parametrize("command", [("study", "shots", "truth.csv", "--no-local"), ("eval",)])
def test_batch_jobs_are_all_submitted_before_any_is_waited_for(pets, cli, command):
    open_jobs = []
    with pets.served("anthropic", faults=lambda call: open_jobs.append(len(server.jobs))) as server:
        assert cli(*command, "-e", "examples", "-o", "out", "--batch-api", *pets.flags).code == 0
        assert not server.files
    assert open_jobs[0] == len(server.calls) >= 3
