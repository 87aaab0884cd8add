import pytest


@pytest.mark.real_model
def test_the_demo_shows_accuracy_rising_with_examples(cli, monkeypatch):
    monkeypatch.setattr("manyshot.jobs.demo.SHOTS", (0, 1, 4))
    monkeypatch.setattr("manyshot.jobs.demo._TESTS_PER_CLASS", 3)
    finished = cli("demo", "--json")
    accuracies = [point["accuracy"] for point in finished.json["points"]]
    assert finished.code == 0
    assert accuracies == sorted(set(accuracies))
    assert accuracies[-1] > 0.75
