"""A repeated --model."""

import pytest


@pytest.mark.parametrize(
    "command",
    ["label x", "label x --dry-run", "eval", "fit", "demo", "review x", "collage collect"],
)
def test_a_command_that_takes_one_model_refuses_two(cli, command):
    finished = cli(*command.split(), "--model", "local", "--model=local:fast")
    assert finished.code == 2
    assert "--model was given 2 times" in finished.err


@pytest.mark.parametrize(
    "words",
    [
        "tune --model a --model b",
        "study shots x --model a --model b",
        "label x --model a --models b",
        "label x --model a --instruction --model",
        "label --model a -- --model",
    ],
)
def test_these_are_no_mistake(cli, words):
    assert "was given" not in cli(*words.split()).err
