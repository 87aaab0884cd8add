"""Readers for the ManyICL paper's sets: medicine, land, animals, textures, molecules and exams."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.inputs.tables.cells import read_json_lines
from manyshot.inputs.tables.headers import squash
from manyshot.inputs.tables.values import answer_letter, read_question, with_choice_columns
from manyshot.papers.datasets.downloads import (
    WrongLayout,
    files_in,
    find_file,
    find_folder,
    image_root,
    images_in,
    levels,
    read_columns,
    read_json,
    read_list,
    subfolders,
)
from manyshot.papers.datasets.pool import Molecule, Pool, Record, Side

_DIAGNOSES = {
    "akiec": "actinic keratosis or intraepithelial carcinoma",
    "bcc": "basal cell carcinoma",
    "bkl": "benign keratosis",
    "df": "dermatofibroma",
    "mel": "melanoma",
    "nv": "melanocytic nevus",
    "vasc": "vascular lesion",
}
_EYE_DISEASES = {
    "A": "age-related macular degeneration",
    "D": "diabetic retinopathy",
    "G": "glaucoma",
    "N": "normal",
}
_TISSUES = {"0": "normal tissue", "1": "tumor"}
_TEST_CENTRE = "2"
_NOT_FINDINGS = ("Path", "Sex", "Age", "Frontal/Lateral", "AP/PA")
CHEXPERT_FIVE = ("Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Pleural Effusion")

_LAND_USES = (
    "agricultural, airplane, baseball diamond, beach, buildings, chaparral, dense residential, "
    "forest, freeway, golf course, harbor, intersection, medium residential, mobile home park, "
    "overpass, parking lot, river, runway, sparse residential, storage tanks, tennis court"
)
_LAND_COVERS = {
    "AnnualCrop": "annual crop land",
    "Forest": "forest",
    "HerbaceousVegetation": "herbaceous vegetation land",
    "Highway": "highway or road",
    "Industrial": "industrial buildings",
    "Pasture": "pasture land",
    "PermanentCrop": "permanent crop land",
    "Residential": "residential buildings",
    "River": "river",
    "SeaLake": "sea or lake",
}

logger = logging.getLogger(__name__)

_ASSAY_SIDES: dict[str, Side] = {
    "train": "examples",
    "iid_val": "examples",
    "ood_val": "examples",
    "ood_test": "test",
}
_ACTIVITY = {0: "inactive", 1: "active"}
_SPLIT_WORD = re.compile(r"(train|dev|test)(?=\.jsonl?$)")


def ham10000(source: Path) -> Pool:
    table = find_file(source, "ham10000_metadata.csv", "ham10000_metadata*")
    rows = list(read_columns(table, ("lesion_id", "image_id", "dx")))
    # The images come in two archives, which people unpack in many ways.
    folders = [f for level in levels(source if source.is_dir() else table.parent) for f in level]
    found = {path.stem: path for f in reversed(folders) for path in files_in(f, "isic_*.jpg")}
    return Pool(
        [
            Record(
                found.get(row["image_id"], table.with_name(f"{row['image_id']}.jpg")),
                (_decode(_DIAGNOSES, row, "dx", table),),
                columns={"group": row["lesion_id"]},
            )
            for row in rows
        ]
    )


def fives(source: Path) -> Pool:
    sides: dict[str, Side] = {"train": "examples", "test": "test"}
    root = find_folder(
        source, lambda folder: any((folder / s / "Original").is_dir() for s in sides)
    )
    return Pool(
        [
            Record(path, (_EYE_DISEASES[path.stem[-1].upper()],), side)
            for split, side in sides.items()
            for path in files_in(root / split / "Original", "*_[adgn].png")
        ]
    )


def chexpert(source: Path) -> Pool:
    given = find_file(source, "train.csv", "valid.csv")
    tables = [given.with_name(name) for name in ("train.csv", "valid.csv")]
    root = image_root(given, ("train", "valid"))
    records = []
    for table in filter(Path.is_file, tables if given in tables else [given]):
        side: Side = "test" if table.name == "valid.csv" else "examples"
        for row in read_columns(table, ("Path", "Frontal/Lateral", *CHEXPERT_FIVE)):
            if not (path := re.search(r"(?:train|valid)/(patient\d+)/.+", row["Path"])):
                raise WrongLayout
            if row["Frontal/Lateral"] == "Frontal":
                codes = {name: code for name, code in row.items() if name not in _NOT_FINDINGS}
                present = tuple(name for name in codes if codes[name] in ("1", "1.0"))
                unsure = tuple(name for name in codes if codes[name] in ("-1", "-1.0"))
                records.append(Record(root / path[0], present, side, {"group": path[1]}, unsure))
    return Pool(records, multi_label=True)


def camelyon17(source: Path) -> Pool:
    table = find_file(source, "metadata.csv")
    records = []
    for row in read_columns(table, ("patient", "node", "x_coord", "y_coord", "tumor", "center")):
        patient = f"patient_{row['patient'].zfill(3)}"
        slide = f"{patient}_node_{row['node']}"
        patch = f"patches/{slide}/patch_{slide}_x_{row['x_coord']}_y_{row['y_coord']}.png"
        side: Side = "test" if row["center"] == _TEST_CENTRE else "examples"
        tissue = _decode(_TISSUES, row, "tumor", table)
        records.append(Record(table.parent / patch, (tissue,), side, {"group": patient}))
    return Pool(records)


def _decode(names: dict[str, str], row: dict[str, str], column: str, table: Path) -> str:
    if row[column] not in names:
        raise InputError(f"{table}: {column} holds {row[column]!r}, not {', '.join(names)}.")
    return names[row[column]]


def ucmerced(source: Path) -> Pool:
    return _known_folders(source, {name: name for name in _LAND_USES.split(", ")})


def eurosat(source: Path) -> Pool:
    return _known_folders(source, _LAND_COVERS)


def terraincognita(source: Path) -> Pool:
    def locations(folder: Path) -> list[Path]:
        return [below for below in subfolders(folder) if below.name.startswith("location_")]

    root = find_folder(source, lambda folder: bool(locations(folder)))
    folders = [animal for location in locations(root) for animal in subfolders(location)]
    return Pool([Record(path, (folder.name,)) for folder in folders for path in images_in(folder)])


def pets(source: Path) -> Pool:
    given = find_file(source, "trainval.txt", "*list.txt")
    stems = _listed(given, {"trainval.txt": "examples", "test.txt": "test"}, also="list.txt")
    names = {f"{line.split()[0]}.jpg": side for line, side in stems.items()}
    if not all(Path(name).stem.rpartition("_")[2].isdigit() and "_" in name for name in names):
        raise WrongLayout
    root = image_root(given, names)
    return Pool(
        [
            Record(root / name, (name.rpartition("_")[0].replace("_", " ").title(),), side)
            for name, side in names.items()
        ]
    )


def dtd(source: Path) -> Pool:
    try:
        given = find_file(source, "train1.txt")
    except WrongLayout:
        root = find_folder(source, lambda folder: (folder / "banded").is_dir())
        return Pool([Record(path, (f.name,)) for f in subfolders(root) for path in images_in(f)])
    paths = _listed(given, {"train1.txt": "examples", "val1.txt": "examples", "test1.txt": "test"})
    if not all(path.count("/") == 1 for path in paths):
        raise WrongLayout
    root = image_root(given, paths)
    return Pool([Record(root / path, (path.split("/")[0],), side) for path, side in paths.items()])


def _listed(given: Path, splits: Mapping[str, Side], also: str = "") -> dict[str, Side | None]:
    """The lines of the split files beside `given`, or of that file alone without them."""
    files = {given.with_name(name): side for name, side in splits.items()}
    if given.name in (*splits, also) and all(map(Path.is_file, files)):
        return {line: side for file, side in files.items() for line in read_list(file)}
    return dict.fromkeys(read_list(given))


def _known_folders(source: Path, readable: Mapping[str, str]) -> Pool:
    names = {squash(form): name for native, name in readable.items() for form in (native, name)}

    def known(folder: Path) -> list[Path]:
        return [below for below in subfolders(folder) if squash(below.name) in names]

    # Most must be known, since other datasets have a forest and a river too.
    root = find_folder(source, lambda f: len(known(f)) > max(1, len(subfolders(f)) / 2))
    return Pool(
        [Record(path, (names[squash(f.name)],)) for f in known(root) for path in images_in(f)]
    )


def drugood(source: Path) -> Pool:
    content = read_json(find_file(source, "*core_ec50_assay.json", "*assay.json"))
    try:
        rows = [
            (str(row["smiles"]), _ACTIVITY[row["cls_label"]], side)
            for split, side in _ASSAY_SIDES.items()
            for row in content["split"].get(split, ())
        ]
    except (LookupError, TypeError, AttributeError) as error:
        raise WrongLayout from error
    return Pool([Record(Molecule(s), (label,), side, {"smiles": s}) for s, label, side in rows])


def medqa(source: Path) -> Pool:
    given = find_file(source, "phrases_no_exclude_test.jsonl", "*test.jsonl", "*.jsonl")
    return _exam(given, {"train": "examples", "dev": "examples", "test": "test"})


def medmcqa(source: Path) -> Pool:
    """Its test file has no answers, so the development file is the test set."""
    given = find_file(source, "*dev.json", "*dev.jsonl", "*train.json")
    return _exam(given, {"train": "examples", "dev": "test"})


def _exam(given: Path, splits: dict[str, Side]) -> Pool:
    files = {given.with_name(_SPLIT_WORD.sub(s, given.name)): side for s, side in splits.items()}
    found = {file: side for file, side in files.items() if file.is_file()} or {given: "test"}
    return Pool([record for file, side in found.items() for record in _questions(file, side)])


def _questions(file: Path, side: Side) -> list[Record]:
    records, faulty = [], 0
    for line, written in read_json_lines(file):
        if written.get("cop") == 0:
            raise InputError(
                f"{file}, line {line}: cop is 0, but MedMCQA's own files count from 1."
            )
        row = {k: str(v).strip() for k, v in with_choice_columns(written).items() if v is not None}
        if "question" not in row:
            raise WrongLayout
        try:
            question = read_question(row, "")
            records.append(Record(question, (answer_letter(question, row["label"], ""),), side))
        except (InputError, KeyError):
            faulty += 1
    if not records:
        raise InputError(f"{file} has no questions with choices and an answer.")
    if faulty:
        logger.warning("Left out %d questions of %s that lack a choice or answer.", faulty, file)
    return records
