from pathlib import Path

import numpy as np
import pytest

from manyshot import InputError
from manyshot.core.options import Options


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("shots", -1, "a whole number, 0 or more"),
        ("shots", "2", "a whole number, 0 or more"),
        ("batch_size", 2.5, "a whole number, 1 or more"),
        ("budget", float("nan"), "a number, 0 or more"),
        ("timeout", 0, "a number of seconds above 0"),
        ("escalate_share", 1.5, "above 0 and at most 1"),
        ("dry_run", "no", "True or False"),
        ("collage", "6x6", "one of 2x2"),
        ("model", 3, "text"),
        ("store", 3, "a path"),
        ("ray", "far away", "auto or a head node's"),
    ],
)
def test_a_wrong_value_is_named_with_what_is_wanted(name, value, wanted):
    with pytest.raises(
        InputError, match=f"^--{name.replace('_', '-')} must be {wanted}.*, and not"
    ):
        Options.named({name: value})


def test_numpy_values_and_paths_become_what_json_can_hold():
    given = {"shots": np.int64(2), "budget": np.float32(0.5), "timeout": 5, "ray": True}
    given |= {"reshuffle": np.True_, "dry_run": 1, "model": Path("pets.manyshot")}
    values = [getattr(Options.named(given), name) for name in given]
    assert repr(values) == "[2, 0.5, 5.0, 'local', True, True, 'pets.manyshot']"


def test_a_change_is_checked_too():
    with pytest.raises(InputError, match="multiple of 9"):
        Options(collage="3x3").changed(batch_size=10)
