import pytest


@pytest.mark.real_model
def test_the_demo_shows_accuracy_rising_with_examples(cli):
    finished = cli("demo", "--json")
    accuracies = [point["accuracy"] for point in finished.json["points"]]
    assert finished.code == 0
    assert accuracies == sorted(set(accuracies))
    assert accuracies[-1] > 0.85
