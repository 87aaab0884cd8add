import datetime
import json
import pickle
import re

import numpy as np
import pytest

from manyshot.core.errors import InputError
from manyshot.papers.collageprompt.collage_records import read_pred_info
from manyshot.papers.collageprompt.collage_report import cer, pce
from manyshot.papers.collageprompt.effects import effects_of, mean_among_mates
from tests.collage.support import CollageReader, collages_of
from tests.support import PRICE, SHARED, needs_shared, read_rows


@needs_shared
def test_cer_and_pce_match_all_99_values_of_the_paper():
    text = (SHARED / "papers" / "collageprompt.txt").read_text()
    text = text[text.index("Table 1: Benchmark") : text.index("Arrangement optimization.")]
    rows = [list(map(float, re.findall(r"[\d.]+", r))) for r in re.findall(r"\t(\$\d.*)", text)]
    ours, theirs = [], []
    for index, (cost, accuracy, ratio) in enumerate(rows[22:]):
        ours.append(cer(accuracy / 100, cost))
        theirs.append(ratio)
        for row, cells in ((rows[index], 4), (rows[11 + index], 9)):
            ours += [cer(a / 100, cost / cells) for a in row[1:3]]
            ours += [pce(a / 100, cost / cells, accuracy / 100, cost) for a in row[1:3]]
            theirs += row[3:]
    assert len(theirs) == 99
    assert [round(value, 2) for value in ours] == theirs


def test_a_free_model_has_no_cer_or_pce():
    assert cer(0.9, 0) is pce(0.9, 0, 0.95, 0) is pce(0.9, 1, 0.9, 4) is None


def test_intervals_cover_the_truth_when_mates_fail_together():
    random, groups = np.random.default_rng(0), np.arange(450) // 9
    others, covered = random.permutation(groups), 0
    for _ in range(200):
        differences = random.normal(size=50)[groups] - random.normal(size=50)[others]
        estimate = mean_among_mates(differences, [groups, others])
        covered += estimate.low < 0 < estimate.high
    assert 180 <= covered <= 198


def test_no_effect_is_found_where_none_is_planted():
    pytest.importorskip("torch")
    from tests.collage.simulator import Simulator, deal

    random, labels = np.random.default_rng(0), np.arange(450) % 5
    simulator = Simulator(labels, labels / 2 - 1, position=0, adjacency=0, leak=0)
    _, read = simulator.shuffles(deal(450, random), 5, random)
    assert [row["found"] for row in effects_of(read)] == ["no"] * 3


def test_the_study_finds_the_effects_that_are_planted(collection, cli, encoder):
    pytest.importorskip("torch")
    from tests.collage.simulator import Simulator

    pets = collection(classes=tuple("abcde"), shots=1, tests=270)
    simulator = Simulator(np.arange(5), np.linspace(-1, 1, 5), adjacency=1)

    def read(truth, keys):
        random = np.random.default_rng([int(key[:8], 16) for key in keys])
        (said,) = simulator.read(np.array([list(map(pets.classes.index, truth))]), random)
        return [pets.classes[number] for number in said]

    with pets.served("gemini", CollageReader(pets.labels, read)):
        finished = cli(
            *("study", "collage", "truth.csv", "-o", "out", "--collage", "3x3", "--shuffles", 4),
            *("--encoder", encoder, *pets.flags),
        )
    assert finished.code == 0
    found = [row["found"] for row in read_rows(pets.root / "out" / "effects.csv")]
    assert found == ["yes"] * 3


def test_collect_train_arrange_and_study(collection, cli, encoder):
    pets = collection(shots=14, tests=16)
    reader = CollageReader(pets.labels, lambda truth, _: [*truth[:3], "cat"][: len(truth)])
    with pets.served("openai", reader) as server:
        model = [*pets.flags, "--price", PRICE, "--collage", "2x2", "-e", "examples", "--shots", 1]
        collect = ["collage", "collect", *model, "--groups", 12, "--shuffles", 2, "-o", "r.json"]
        assert "Dry run: 24 collages" in cli(*collect, "--dry-run").out
        assert cli(*collect, "--budget", 0.004).code == 4
        assert cli(*collect, "--json").json["collages"] == 24
        asked = [keys for call in server.calls for keys in collages_of(call)]
        assert len(asked) == 24
        for call in server.calls:  # Out of fold.
            assert not {pic.key for pic in call.pics} & set().union(*collages_of(call))
        for record in json.loads((pets.root / "r.json").read_text())["collages"]:
            assert record["right"] == [1, 1, 1, record["labels"][3] == "cat"]

        assert cli("collage", "train", "r.json", "-o", "p", "--encoder", encoder).code == 0
        assert "something else" in cli("collage", "train", "r.json", "-o", "truth.csv").err
        label = ["label", "images", *model, "--arrange", "lcp", "--predictor", "p"]
        assert cli(*label, "--encoder", encoder).code == 0
        assert "another encoder" in cli(*label).err
        assert "is for 2x2 collages, not 3x3" in cli(*label, "--collage", "3x3").err
        assert "not a predictor" in cli(*label, "--predictor", "r.json").err

        study = ["study", "collage", "truth.csv", *model, "--predictor", "p", "-o", "out"]
        study += ["--encoder", encoder, "--shuffles", 2, "--search-collages", 2, "--json"]
        calls = len(server.calls)
        assert cli(*study, "--dry-run").json["requests"] > 0 == len(server.calls) - calls
        stopped = cli(*study, "--budget", 0.02)
        results = {row["arm"]: row for row in cli(*study).json["results"]}
    assert stopped.code == 4  # Among the searches, which come last.
    assert [row["arm"] for row in stopped.json["results"]] == list(results)
    assert results["one a request"]["accuracy"] == 1 > results["random"]["accuracy"]
    assert results["random"]["pce"] > 1
    assert results["random"]["unusable_replies"] == 0
    assert len(read_rows(pets.root / "out" / "searches.csv")) == 12
    assert float(read_rows(pets.root / "out" / "total_cost.csv")[-1]["training"]) > 0


def test_the_benchmarks_pickle_is_read_as_plain_data_only(tmp_path):
    path, entry = tmp_path / "pred_info.pkl", {"ord": [1, 2, 0, 3], "pred": [0, 0, 1, 1]}
    path.write_bytes(pickle.dumps({"x.jpeg": entry | {"ori": list("abcd")}}))
    (cells,) = read_pred_info(path).collages
    assert [(cell.image.name, cell.right) for cell in cells] == [
        ("b", False), ("c", False), ("a", True), ("d", True),
    ]  # fmt: skip
    path.write_bytes(pickle.dumps({"x.jpeg": entry | {"ori": list("abcd"), "on": datetime.date}}))
    with pytest.raises(InputError, match="plain data"):
        read_pred_info(path)
    for odd in ({"pred": [866, 480, 842, 98]}, {"ord": [-1, 0, 1, 2]}):
        path.write_bytes(pickle.dumps({"x.jpeg": entry | {"ori": list("abcd")} | odd}))
        with pytest.raises(InputError, match="each image once, with a pred of 0 or 1"):
            read_pred_info(path)


def test_the_published_predictor_trains_on_the_benchmarks_pickle(pets, cli, encoder):
    entries = {
        f"{group}{first}": {
            "ord": np.roll(range(4), first).tolist(),
            "pred": [1, 1, group % 2, 0],
            "ori": [f"{4 * group + member}.png" for member in range(4)],
        }
        for group in range(3)
        for first in range(4)
    }
    (pets.root / "p.pkl").write_bytes(pickle.dumps(entries))
    train = ["collage", "train", "p.pkl", "-o", "p", "--kind", "published", "--encoder", encoder]
    assert "none is among the images" in cli(*train).err
    summary = cli(*train, "--images", "images", "--json").json
    assert (summary["training_collages"], summary["validation_collages"]) == (8, 4)
    perfect = {name: entry | {"pred": [1] * 4} for name, entry in entries.items()}
    (pets.root / "p.pkl").write_bytes(pickle.dumps(perfect))
    assert "teaches nothing" in cli(*train, "--images", "images").err
