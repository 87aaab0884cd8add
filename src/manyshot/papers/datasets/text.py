"""Readers for the sets that come without images: molecules and exam questions."""

import logging
import re
from pathlib import Path

from manyshot.core.errors import InputError
from manyshot.inputs.tables.cells import read_json_lines
from manyshot.inputs.tables.questions import answer_letter, read_question, with_choice_columns
from manyshot.papers.datasets.layout import WrongLayout, find_file, read_json
from manyshot.papers.datasets.molecules import Molecule
from manyshot.papers.datasets.pool import Pool, Record, Side

logger = logging.getLogger(__name__)

_ASSAY_SIDES: dict[str, Side] = {
    "train": "examples",
    "iid_val": "examples",
    "ood_val": "examples",
    "ood_test": "test",
}
_ACTIVITY = {0: "inactive", 1: "active"}
_SPLIT_WORD = re.compile(r"(train|dev|test)(?=\.jsonl?$)")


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
