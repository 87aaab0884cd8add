"""Examples and collections drawn from the image sets.

Both are frames of `image`, `label` and `group`. An image with no group is a group of its own.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

GROUPS, MULTI_LABEL = ":groups", ":multi-label"
"""After a set's name: manyshot is told its groups, or each of its images has several labels."""

SINGLE_LABEL_SETS = (
    *("eurosat", "ucmerced", "ham10000", "pets", "grocery", "coffee", "pcb"),
    *("tiles", "tiles" + GROUPS, "traps", "traps" + GROUPS),
)
SETS = ("ucmerced" + MULTI_LABEL, *SINGLE_LABEL_SETS)

EXAMPLES_SHARE, COLLECTION_SHARE = 0.85, 0.9
MOST_IN_A_MIX = 400
# EuroSAT would take longer than all the others together, so a part of it stands for the whole.
EUROSAT_EXAMPLES, EUROSAT_ROWS, EUROSAT_SHARE = 60, 1000, 0.5


@dataclass(frozen=True)
class Sample:
    """One seed's examples and collection."""

    name: str
    seed: int
    examples: pd.DataFrame
    collection: pd.DataFrame

    @property
    def classes(self):
        return sorted(set(self.examples.label))

    def rotation(self, count):
        """Other classes for each seed, of those that are common enough to make up a collection."""
        sizes = self.collection.label.value_counts().sort_index()
        names = np.random.default_rng(0).permutation(sizes.index[sizes > sizes.max() / 5])
        return np.roll(names, -self.seed * count)[:count].tolist()


def draw_sample(data, name, seed, on_examples):
    folder, random = data / name.partition(":")[0], np.random.default_rng(seed)
    is_multi_label, is_eurosat = name.endswith(MULTI_LABEL), folder.name == "eurosat"
    pool = _read(folder, "multilabel_examples.csv") if is_multi_label else _examples(folder)
    if is_eurosat:
        pool = pool.groupby("label").head(EUROSAT_EXAMPLES)
    share = 0.5 if on_examples else EUROSAT_SHARE if is_eurosat else EXAMPLES_SHARE
    examples = _part(pool, share, random, by_class=not is_multi_label)
    if on_examples:
        return Sample(name, seed, examples, pool.drop(examples.index))
    truth = _read(folder, "multilabel_truth.csv" if is_multi_label else "truth.csv")
    if (folder / "batches.csv").exists():
        truth["batch"] = truth.image.map(_table(folder, "batches.csv").set_index("image").batch)
    if is_eurosat:
        truth = truth.head(EUROSAT_ROWS)
    share = EUROSAT_SHARE if is_eurosat else COLLECTION_SHARE
    return Sample(name, seed, examples, _part(truth, share, random, by_class=not is_multi_label))


def mixed(rows, name, share, seed):
    """As many of the rows as allow one class to have this share. Bursts stay together."""
    groups = np.random.default_rng(seed).permutation(rows.group.unique())
    rows = rows.set_index("group").loc[groups].reset_index()
    own, others = rows[rows.label == name], rows[rows.label != name]
    size = min(len(own) / share, len(others) / (1 - share), MOST_IN_A_MIX)
    parts = own.head(round(size * share)), others.head(round(size * (1 - share)))
    return pd.concat(parts).sample(frac=1, random_state=seed)


def mislabelled(examples, share, seed):
    """A random share of the examples get one of the other classes."""
    random, labels = np.random.default_rng(seed), examples.label.to_numpy(copy=True)
    for row in random.permutation(len(labels))[: round(share * len(labels))]:
        labels[row] = random.choice(sorted(set(examples.label) - {labels[row]}))
    return examples.assign(label=labels)


def _part(rows, share, random, by_class):
    """Whole groups, and the same share of each class's."""
    strata = rows.groupby("label").group.unique() if by_class else [rows.group.unique()]
    kept = [g for some in strata for g in random.permutation(some)[: round(share * len(some)) or 1]]
    return rows[rows.group.isin(kept)]


def _examples(folder):
    if (folder / "examples_grouped.csv").exists():
        return _read(folder, "examples_grouped.csv")
    paths = sorted(path for path in (folder / "examples").rglob("*") if path.is_file())
    images = list(map(str, paths))
    return pd.DataFrame({"image": images, "label": [p.parent.name for p in paths], "group": images})


def _read(folder, name):
    rows = _table(folder, name)
    if "label" not in rows:
        marks = rows.drop(columns="image").astype(bool)
        rows["label"] = [";".join(marks.columns[row]) for row in marks.to_numpy()]
    return rows.assign(group=rows.get("group", rows.image))[["image", "label", "group"]]


def _table(folder, name):
    rows = pd.read_csv(folder / name)
    return rows.assign(image=[str(folder / image) for image in rows.image])
