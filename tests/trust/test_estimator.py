import pickle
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
