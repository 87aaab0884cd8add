"""Models and servers whose replies are well formed, and wrong.

Each takes the true labels of a request's images with their keys, and gives the labels to reply.
"""

import itertools
import random


def sound(accuracy, classes, examples, seed, on_examples=0.97, noisy=False):
    """Right at these rates. Unless `noisy`, an image always gets the same answer."""
    changing = random.Random(seed)

    def answer(label, key):
        chance = changing if noisy else random.Random(f"{seed} {key}")
        is_right = chance.random() < (on_examples if key in examples else accuracy)
        return label if is_right else chance.choice([name for name in classes if name != label])

    return lambda truth, keys: list(map(answer, truth, keys))


def shifted(model):
    def read(truth, keys):
        answers = model(truth, keys)
        return [*answers[1:], answers[0]]

    return read


def first_image_only(model):
    return lambda truth, keys: model(truth, keys)[:1] * len(truth)


def stale_cache(model):
    """It goes by the text, which is the same for any request with as many images."""
    replies = {}
    return lambda truth, keys: replies.setdefault(len(truth), model(truth, keys))


def cut(model, classes, seed):
    """A small cut that no count shows. Without its instruction, the model guesses."""
    chance = random.Random(seed)
    return lambda truth, keys: (
        [chance.choice(classes) for _ in truth] if len(truth) > 20 else model(truth, keys)
    )


def one_answer(label):
    return lambda truth, keys: [label] * len(truth)


def shifted_in_part(model, start=0.8, end=1.0):
    """Between these shares of each request, an image gets the answer of the one before it."""

    def read(truth, keys):
        answers, count = model(truth, keys), len(truth)
        return [answers[n - (start * count <= n < end * count)] for n in range(count)]

    return read


def only_when(is_faulty, fault, model):
    """The fault touches the requests for which `is_faulty` holds, given their numbers from 0."""
    numbers = itertools.count()
    return lambda truth, keys: (fault if is_faulty(next(numbers)) else model)(truth, keys)


def warmed(cache, classes, seed):
    """A stale cache that earlier runs, about other images, have already filled."""
    chance = random.Random(f"warmed {seed}")
    return lambda truth, keys: cache([chance.choice(classes) for _ in truth], keys)
