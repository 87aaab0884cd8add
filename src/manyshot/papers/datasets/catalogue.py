"""The datasets by name: how to read each, its default counts, and where to get it."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.papers.datasets import general_sets, manyicl_sets
from manyshot.papers.datasets.pool import Pool

_COOP = "https://github.com/KaiyangZhou/CoOp/blob/main/DATASETS.md"
_COOP_SHOTS = 16
_EXAM_SHOTS = 100


@dataclass(frozen=True)
class Dataset:
    """One of the papers' datasets: where it comes from, how it is read and sampled."""

    name: str
    read: Callable[[Path], Pool]
    layout: str
    """Finishes the sentence 'Expected ...'."""
    url: str = ""
    shots: int | None = None
    test_per_class: int | None = None
    aliases: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    """The classes used by default, if not all but `left_out`."""
    left_out: tuple[str, ...] = ()


def _coop_set(name: str, title: str, *aliases: str) -> Dataset:
    file = f"split_zhou_{title}.json"
    read = partial(general_sets.coop, pattern=file.lower())
    return Dataset(name, read, f"{file} beside its images", _COOP, _COOP_SHOTS, aliases=aliases)


DATASETS = (
    Dataset(
        "ham10000",
        manyicl_sets.ham10000,
        "HAM10000_metadata.csv (lesion_id, image_id, dx) with its ISIC_<n>.jpg images",
        "https://doi.org/10.7910/DVN/DBW86T",
        shots=115,
        test_per_class=30,
        aliases=("ham", "ham10k"),
    ),
    Dataset(
        "fives",
        manyicl_sets.fives,
        "train/Original and test/Original, with images named <n>_<A, D, G or N>.png",
        "https://doi.org/10.6084/m9.figshare.19688169",
        shots=100,
        test_per_class=30,
    ),
    Dataset(
        "chexpert",
        manyicl_sets.chexpert,
        "train.csv and valid.csv (Path, Frontal/Lateral, the findings) beside train/ and valid/",
        "https://stanfordmlgroup.github.io/competitions/chexpert/",
        shots=20,
        test_per_class=15,
        classes=manyicl_sets.CHEXPERT_FIVE,
    ),
    Dataset(
        "camelyon17",
        manyicl_sets.camelyon17,
        "WILDS's metadata.csv (patient, node, x_coord, y_coord, tumor, center) beside patches/",
        "https://github.com/p-lambda/wilds",
        shots=1000,
        test_per_class=50,
        aliases=("camelyon", "camelyon17wilds"),
    ),
    Dataset(
        "terraincognita",
        manyicl_sets.terraincognita,
        "DomainBed's location_<n>/<class>/ folders",
        "https://github.com/facebookresearch/DomainBed",
        shots=115,
        test_per_class=30,
        aliases=("terra",),
        left_out=("empty",),
    ),
    Dataset(
        "ucmerced",
        manyicl_sets.ucmerced,
        "Images/<class>/ folders such as agricultural and baseballdiamond",
        "http://weegee.vision.ucmerced.edu/datasets/landuse.html",
        shots=70,
        test_per_class=20,
        aliases=("ucm", "ucmercedlanduse"),
    ),
    Dataset(
        "eurosat",
        manyicl_sets.eurosat,
        "the RGB version's class folders, such as AnnualCrop and SeaLake",
        "https://github.com/phelber/EuroSAT",
        shots=100,
        test_per_class=30,
        aliases=("eurosatrgb",),
    ),
    Dataset(
        "pets",
        manyicl_sets.pets,
        "images/ beside annotations/ with trainval.txt and test.txt, or list.txt",
        "https://www.robots.ox.ac.uk/~vgg/data/pets/",
        shots=50,
        test_per_class=20,
        aliases=("oxfordpets", "oxfordpet", "oxfordiiitpet", "oxfordiiitpets"),
        left_out=("Bombay", "Staffordshire Bull Terrier"),
    ),
    Dataset(
        "dtd",
        manyicl_sets.dtd,
        "images/<class>/ beside labels/ with train1.txt, val1.txt and test1.txt",
        "https://www.robots.ox.ac.uk/~vgg/data/dtd/",
        shots=50,
        test_per_class=20,
        aliases=("describabletextures",),
    ),
    Dataset(
        "drugood",
        manyicl_sets.drugood,
        "a file such as lbap_core_ec50_assay.json, whose split lists smiles and cls_label",
        "https://github.com/tencent-ailab/DrugOOD",
        shots=800,
        test_per_class=100,
        aliases=("drugoodassay",),
    ),
    Dataset(
        "medqa",
        manyicl_sets.medqa,
        "train, dev and test .jsonl files (question, options, answer_idx), or one of them",
        "https://github.com/jind11/MedQA",
        shots=_EXAM_SHOTS,
        aliases=("medqausmle",),
    ),
    Dataset(
        "medmcqa",
        manyicl_sets.medmcqa,
        "train.json and dev.json (question, opa to opd, cop), or one of them",
        "https://github.com/medmcqa/medmcqa",
        shots=_EXAM_SHOTS,
    ),
    Dataset(
        "imagenet",
        general_sets.imagenet,
        "train/<class>/ and val/<class>/ folders with classnames.txt, or a table",
        _COOP,
        shots=_COOP_SHOTS,
        aliases=("imagenet1k",),
    ),
    Dataset(
        "aircraft",
        general_sets.aircraft,
        "images/ beside images_variant_test.txt, class folders or a table",
        _COOP,
        shots=_COOP_SHOTS,
        aliases=("fgvcaircraft",),
    ),
    _coop_set("caltech101", "Caltech101"),
    _coop_set("cars", "StanfordCars", "stanfordcars"),
    _coop_set("flowers102", "OxfordFlowers", "flowers", "oxfordflowers"),
    _coop_set("food101", "Food101"),
    _coop_set("sun397", "SUN397"),
    _coop_set("ucf101", "UCF101"),
    Dataset(
        "coop",
        general_sets.coop,
        "a split_zhou_<set>.json, whose train, val and test list [path, index, class name]",
        _COOP,
        shots=_COOP_SHOTS,
    ),
    Dataset("folder", general_sets.labelled, "a folder of class folders"),
    Dataset("table", general_sets.labelled, "an image,label table"),
)


def dataset_named(name: str) -> Dataset:
    known = {spelling: d for d in DATASETS for spelling in (d.name, *d.aliases)}
    plain = re.sub(r"[\W_]", "", name).lower()
    if plain in known:
        return known[plain]
    near = difflib.get_close_matches(plain, known, n=1)
    hint = f"did you mean {known[near[0]].name}?" if near else "manyshot dataset lists them."
    raise InputError(f"There is no dataset {name!r}; {hint}")
