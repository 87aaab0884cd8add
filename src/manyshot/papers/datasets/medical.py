"""Readers for the medical image sets."""

import re
from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.papers.datasets.layout import (
    WrongLayout,
    files_in,
    find_file,
    find_folder,
    image_root,
    levels,
    read_columns,
)
from manyshot.papers.datasets.pool import Pool, Record, Side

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
