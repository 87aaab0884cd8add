from pathlib import Path

import numpy as np
import pytest

from manyshot import InputError
from manyshot.core.options import Hardware, Options, TrustOptions
from manyshot.labelers.factory import unused_by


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
        ("instruction", b"bytes", "text"),
        ("label_separator", "", "text, such as"),
        ("device", "cuda:1\n", "auto, cpu"),
        ("budget", -1, "a number, 0 or more"),
        ("aim", np.array(["balanced"]), "balanced or accuracy"),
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


def test_a_misspelt_keyword_gets_a_hint_and_a_field_that_is_no_option_is_none():
    with pytest.raises(TypeError, match="did you mean 'batch_size'"):
        Options.named({"batchsize": 1})
    with pytest.raises(TypeError, match="no option 'paper_collages'"):
        Options.named({"paper_collages": True})


def test_none_puts_an_option_back_to_its_default():
    assert Options(seed=3, shots=2).changed(seed=None) == Options(shots=2)


def test_a_group_is_cut_out_of_the_whole():
    options = Options.named({"device": "cpu", "catch": ["fox"], "shots": 2})
    assert {options.only(Hardware)} == {Hardware("cpu")}
    assert options.only(TrustOptions).values() == {
        "aim": "balanced",
        "class_mix": None,
        "catch": ["fox"],
        "catch_rate": 0.95,
        "label_groups": False,
        "background": None,
    }


def test_what_was_given_is_named_by_the_flag_that_gave_it():
    options = Options.named({"multi_label": False, "spot_checks": False, "seed": 0, "gutter": 2})
    assert set(options.given(Options)) == {"--single-label", "--no-spot-checks", "--gutter"}
    assert options.given(Hardware, "gutter") == ["--gutter"]


def test_an_address_with_a_password_is_never_printed():
    assert "secret" not in repr(Options(base_url="http://me:secret@127.0.0.1/v1"))


def test_a_labeler_has_no_use_for_the_groups_of_the_others():
    local_only = {"self_train", "ray", "false_alarms", "where"}
    assert unused_by("openai:x") == unused_by("from-a-models-file") == local_only
    assert unused_by("local") == unused_by("pets.manyshot") >= {"instruction", "batch_api"}
    assert not unused_by("local") & {"shots", "classes", "budget", "collage", "device"}
