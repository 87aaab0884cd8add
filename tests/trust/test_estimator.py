import io
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

import manyshot
from manyshot.core.task import contents_of
from manyshot.labelers.local import LocalLabeler
from tests.loopback import examples as shown_in
from tests.support import asked


def paths_of(pets):
    return [pets.images / f"{number}.png" for number in range(len(pets.expected))]


@pytest.mark.parametrize(
    "given",
    [
        list,
        lambda paths: np.array(list(map(str, paths))),
        lambda paths: pd.DataFrame({"path": paths}),
        lambda paths: [Image.open(path).copy() for path in paths],
    ],
)
def test_it_cross_validates_on_paths_and_images(blurry, given):
    pets = blurry(0.5, tests=30)
    scores = cross_val_score(
        manyshot.ManyshotClassifier(), given(paths_of(pets)), pets.expected, cv=3
    )
    assert list(scores) == [1, 1, 1]


def test_chances_follow_classes_and_labels_keep_their_type(blurry):
    pets = blurry(2, tests=90)
    paths, numbers = paths_of(pets), [{"cat": 10, "dog": 9, "fox": 2}[n] for n in pets.expected]
    fitted = pickle.loads(pickle.dumps(manyshot.ManyshotClassifier().fit(paths[:60], numbers[:60])))
    probabilities, said = fitted.predict_proba(paths[60:]), fitted.predict(paths[60:])
    assert list(fitted.classes_) == [2, 9, 10]
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert list(fitted.classes_[probabilities.argmax(axis=1)]) == list(said)
    assert (said == numbers[60:]).mean() > 0.7
    with pytest.raises(NotFittedError):
        clone(fitted).predict(paths)


def test_its_parameters_can_be_searched(blurry):
    pets = blurry(2, tests=90)
    search = GridSearchCV(manyshot.ManyshotClassifier(), {"shots": [1, 15]}, cv=2)
    assert search.fit(paths_of(pets), pets.expected).best_params_ == {"shots": 15}


def test_a_prompted_model_is_asked_once_for_labels_and_chances(pets):
    paths = paths_of(pets)
    with pets.served() as server:
        options = {"base_url": pets.model["base_url"]}
        fitted = manyshot.ManyshotClassifier(pets.model["model"], options=options)
        fitted.fit(paths[:6], pets.expected[:6])
        assert list(fitted.predict(paths[6:])) == pets.expected[6:]
        assert fitted.predict_proba(paths[6:])[0] == pytest.approx([0.9, 0.05, 0.05])
    assert len(asked(server)) == 1


def test_an_unreadable_image_is_named(blurry):
    pets = blurry(0.5)
    fitted = manyshot.ManyshotClassifier().fit(paths_of(pets), pets.expected)
    (broken := pets.root / "broken.png").write_text("not an image")
    with pytest.raises(ValueError, match=r"broken\.png is unreadable"):
        fitted.predict([broken])


def test_importing_manyshot_does_not_import_scikit_learn():
    code = "import sys, manyshot; manyshot.label; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_what_would_silently_mean_something_else_is_refused(blurry):
    pets = blurry(0.5)
    fitted = manyshot.ManyshotClassifier().fit(paths_of(pets), pets.expected)
    with pytest.raises(ValueError, match="one image"):
        fitted.predict([pets.images])
    with pytest.raises(ValueError, match="shots as a parameter"):
        fitted.set_params(shots=2, options={"shots": 1}).fit(paths_of(pets), pets.expected)


def test_it_is_fitted_once_and_works_where_its_examples_are_not(pets, tiny_models, monkeypatch):
    examples = sorted(pets.examples.glob("*/*"))
    fitted = manyshot.ManyshotClassifier(f"local:{tiny_models / 'clip'}")
    pickled = pickle.dumps(fitted.fit(examples, [path.parent.name for path in examples]))
    shutil.rmtree(pets.examples)
    monkeypatch.setenv("MANYSHOT_STORE", "empty")
    monkeypatch.setattr(LocalLabeler, "fit", lambda *_: pytest.fail("Fitted again."))
    assert list(pickle.loads(pickled).predict(paths_of(pets))) == pets.expected
    assert list(fitted.predict(paths_of(pets))) == pets.expected
    assert b"examples/" not in pickled


def test_a_prompted_one_takes_its_examples_along(pets):
    examples = sorted(pets.examples.glob("*/*"))
    with pets.served() as server:
        options = {"base_url": pets.model["base_url"]}
        fitted = manyshot.ManyshotClassifier(pets.model["model"], options=options)
        pickled = pickle.dumps(fitted.fit(examples, [path.parent.name for path in examples]))
        shutil.rmtree(pets.examples)
        assert list(pickle.loads(pickled).predict(paths_of(pets))) == pets.expected
    assert [len(shown_in(call)) for call in asked(server)] == [9]


@pytest.mark.parametrize("is_local", [True, False])
def test_a_pickle_names_no_private_module(pets, tiny_models, is_local):
    local = f"local:{tiny_models / 'clip'}"
    options = {"held_out": "truth.csv"} | ({} if is_local else {"base_url": "http://127.0.0.1:1"})
    fitted = manyshot.ManyshotClassifier(local if is_local else "compatible:x", options=options)
    examples = sorted(pets.examples.glob("*/*"))
    fitted.fit(examples, [path.parent.name for path in examples])
    named = set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(module)
            return super().find_class(module, name)

    labeler = manyshot.fit("examples", model=local, progress=False)
    loaded, _ = Watching(io.BytesIO(pickle.dumps((fitted, labeler)))).load()
    assert {module for module in named if module.startswith("manyshot")} == {"manyshot"}
    assert contents_of(loaded._options.held_out) == contents_of(fitted._options.held_out)
    assert contents_of(loaded._examples) == contents_of(fitted._examples)


def test_groups_mean_what_a_group_column_does(blurry):
    pets = blurry(2, tests=90)
    paths, groups = paths_of(pets), np.arange(60) // 6
    frame = pd.DataFrame({"image": paths[:60], "label": pets.expected[:60], "group": groups})
    table = manyshot.label(paths[60:], frame, scores=True, class_mix="equal").table
    plain, grouped = (
        manyshot.ManyshotClassifier().fit(paths[:60], pets.expected[:60], groups=given)
        for given in (None, groups)
    )
    np.testing.assert_allclose(grouped.predict_proba(paths[60:]), table.iloc[:, -3:], atol=1e-4)
    assert not np.allclose(plain.predict_proba(paths[60:]), table.iloc[:, -3:], atol=1e-2)
    with pytest.raises(ValueError, match="groups has 2 values"):
        plain.fit(paths, pets.expected, groups=[1, 2])


def test_held_out_images_go_along_and_still_calibrate(blurry):
    pets = blurry(2, shots=4, tests=60)
    examples, options = (
        sorted(pets.examples.glob("*/*")),
        {"held_out": "truth.csv", "self_train": False},
    )
    table = manyshot.label("images", examples=pets.examples, progress=False, **options).table
    fitted = manyshot.ManyshotClassifier(options=options)
    fitted.fit(examples, [path.parent.name for path in examples])
    pets.truth.unlink()
    sure = pickle.loads(pickle.dumps(fitted)).predict_proba(paths_of(pets)).max(axis=1)
    np.testing.assert_allclose(sure, table.confidence.clip(lower=1 / 3), atol=1e-3)
