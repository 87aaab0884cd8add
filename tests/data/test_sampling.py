import random
from collections import Counter

import pytest

from manyshot import InputError
from manyshot.core.items import Item
from manyshot.core.task import Example, Task
from manyshot.inputs.sampling import assign_folds, take_shots
from tests.support import speckled

TASK = Task(("a", "b", "c"))


def pool(labels, groups=None):
    columns = [{"group": group} for group in groups] if groups else [{}] * len(labels)
    return [Example(Item(speckled(i, 4), columns[i]), tuple(x)) for i, x in enumerate(labels)]


def test_shots_are_balanced_nested_seeded_and_blind_to_order():
    examples = pool("a" * 30 + "b" * 9 + "c" * 6)
    five = take_shots(TASK, examples, 5, seed=0)
    assert Counter(example.labels for example in five) == {("a",): 5, ("b",): 5, ("c",): 5}
    assert take_shots(TASK, examples, 2, seed=0) == five[:6]
    assert take_shots(TASK, examples[::-1], 5, seed=0) == five
    assert take_shots(TASK, examples, 5, seed=1) != five


def test_multi_label_shots_give_each_class_positives_and_negatives():
    generator = random.Random(0)
    examples = pool([[x for x in "abc" if generator.random() < 0.3] for _ in range(80)])
    chosen = take_shots(Task(TASK.classes, multi_label=True), examples, 4, seed=0)
    assert len(chosen) <= 24
    for name in "abc":
        assert 4 <= sum(name in example.labels for example in chosen) <= len(chosen) - 4


def test_too_few_examples_names_the_class():
    with pytest.raises(InputError, match="the class 'b' has only 2"):
        take_shots(TASK, pool("aaabb"), 3, seed=0)


def test_folds_spread_classes_and_keep_groups_and_copies_together():
    examples = pool("aabbcc" * 5, groups=[str(i // 2) for i in range(30)])
    examples.append(Example(Item(examples[0].item.content), ("a",)))
    folds = assign_folds(examples, 5, seed=0)
    assert folds[0:30:2] == folds[1:30:2]
    assert folds[-1] == folds[0]
    assert len({(fold, e.labels) for fold, e in zip(folds, examples, strict=True)}) == 15
