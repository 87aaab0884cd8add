"""Made-up features, for testing the local labeler's fit without an encoder."""

from dataclasses import replace

import numpy as np

from manyshot.core.task import Task
from manyshot.labelers.local.fitting import Fitting
from manyshot.labelers.local.views import NAMED, EncodedExamples, EncodedNames


class World:
    """Classes scattered around known centres, with names that point at those centres.

    `noise` is that of the only view, or of each view by its name.
    """

    def __init__(self, classes=8, noise=0.25, dimensions=64):
        self.random = np.random.default_rng(0)
        self.centres = np.eye(classes, dimensions)
        self.noise = noise if isinstance(noise, dict) else {NAMED: noise}
        self.names = EncodedNames(classes=12 * self.centres, anything=np.zeros(dimensions))
        self.wrong_names = replace(self.names, classes=np.roll(self.names.classes, 1, axis=0))

    def draw(self, counts):
        return self.show(np.repeat(np.eye(len(self.centres), dtype=bool), counts, axis=0))

    def draw_sets(self, count):
        return self.show(self.random.random((count, len(self.centres))) < 0.25)

    def show(self, labels):
        centres = labels @ self.centres
        features = {view: self.random.normal(centres, noise) for view, noise in self.noise.items()}
        return EncodedExamples(features, labels, np.arange(len(labels)), np.ones(len(labels), bool))


def fit(examples, names=None, *, multi_label=False, unlabelled=None):
    task = Task(tuple(map(str, range(examples.labels.shape[1]))), multi_label=multi_label)
    fitting = Fitting(task, examples, names)
    if unlabelled and (views := fitting.views_to_sample(len(unlabelled.labels))):
        fitting.learn_from({view: unlabelled.features[view] for view in views})
    return fitting.classifier()


def predict(classifier, test):
    """The labels, the confidences, and which rows took the second route."""
    route, signals = classifier.route, classifier.signals(test.features)
    labels, confidence = route.first.predict(signals.only(route.first.views))
    sent = confidence <= route.threshold
    if route.second and sent.any():
        labels[sent], confidence[sent] = route.second.predict(signals[sent])
    return labels, confidence, sent


def accuracy(classifier, test):
    return (predict(classifier, test)[0] == test.labels).all(axis=1).mean()
