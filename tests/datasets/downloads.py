"""Small downloads, laid out as the real ones are."""

import csv
import io
import json
from collections import Counter
from pathlib import Path

from PIL import Image

FINDINGS = ["Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Pleural Effusion", "Fracture"]

_pixels = io.BytesIO()
Image.new("RGB", (4, 4)).save(_pixels, "PNG")


def image(path, mark=None):
    """Files differ by what follows the pixels, unless they are given the same mark."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_pixels.getvalue() + (mark or "/".join(path.parts[-4:])).encode())
    return path


def text(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


def rows(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def labels(path):
    return Counter(row["label"] for row in rows(path))


def class_folders(root, names, count=6):
    for name in names:
        for n in range(count):
            image(root / name / f"{name}_{n}.png")
    return root


def ham10000(root):
    lines = ["lesion_id,image_id,dx"]
    for n in range(48):
        lines.append(f"HAM_{n // 2},ISIC_{n},{'mel' if n < 24 else 'df'}")
        image(root / f"HAM10000_images_part_{n % 2 + 1}" / f"ISIC_{n}.jpg")
    return text(root / "HAM10000_metadata.csv", lines)


def fives(root):
    for split in ("train", "test"):
        for n, letter in enumerate("AAAGGG"):
            image(root / split / "Original" / f"{n}_{letter}.png")
            image(root / split / "Ground truth" / f"{n}_{letter}.png")
    return root


def chexpert(root):
    """Patient n has the findings of n's binary digits. 1 is uncertain, and 3 seen from the side."""
    for split, start in (("valid", 64), ("train", 0)):
        lines = [f"Path,Sex,Age,Frontal/Lateral,AP/PA,{','.join(FINDINGS)}"]
        for n in range(64):
            path = f"{split}/patient{start + n:05}/study1/view1.jpg"
            codes = ["1.0" if n >> bit & 1 else ("", "0.0")[n % 2] for bit in range(6)]
            codes[1] = "-1.0" if n == 1 else codes[1]
            view = "Lateral" if n == 3 else "Frontal"
            lines.append(f"CheXpert-v1.0-small/{path},Male,50,{view},AP,{','.join(codes)}")
            image(root / path)
        table = text(root / f"{split}.csv", lines)
    return table


def camelyon17(root):
    lines = [",patient,node,x_coord,y_coord,tumor,slide,center,split"]
    for n in range(30):
        slide = f"patient_{n % 5:03}_node_1"
        lines.append(f"{n},{n % 5:03},1,{n},7,{n % 2},0,{n % 5},0")
        image(root / "patches" / slide / f"patch_{slide}_x_{n}_y_7.png")
    return text(root / "metadata.csv", lines)


def terraincognita(root):
    for location in (38, 100):
        class_folders(root / f"location_{location}", ["bobcat", "dog", "empty"], 3)
    return root


def ucmerced(root):
    return class_folders(root / "Images", ["tenniscourt", "river"])


def eurosat(root):
    return class_folders(root / "2750", ["SeaLake", "AnnualCrop"])


def pets(root):
    breeds = ["Bombay", "Maine_Coon", "shiba_inu"]
    for name, numbers in (("test", range(3)), ("trainval", range(3, 6)), ("list", range(6))):
        stems = [f"{breed}_{n}" for breed in breeds for n in numbers]
        listing = text(root / "annotations" / f"{name}.txt", [f"{s} 1 1 1" for s in stems])
    for stem in stems:
        image(root / "images" / f"{stem}.jpg")
    return listing


def _textures(root):
    class_folders(root / "images", ["banded", "polka_dot"])
    return {
        split: [f"{name}/{name}_{n}.png" for name in ("banded", "polka_dot") for n in numbers]
        for split, numbers in (("test", (0, 1)), ("val", (2, 3)), ("train", (4, 5)))
    }


def dtd(root):
    for split, paths in _textures(root).items():
        listing = text(root / "labels" / f"{split}1.txt", paths)
    return listing


def coop(root, title="DescribableTextures"):
    splits = {s: [[p, 0, p.split("/")[0]] for p in paths] for s, paths in _textures(root).items()}
    return text(root / f"split_zhou_{title}.json", [json.dumps(splits)])


def food101(root):
    return coop(root, "Food101")


def imagenet(root):
    for split in ("train", "val"):
        class_folders(root / "images" / split, ["n01", "n02", "n03"], 3)
    return text(root / "classnames.txt", ["n01 tench, Tinca tinca", "n02 crane", "n03 crane"])


def aircraft(root):
    for start, split in ((0, "train"), (10, "val"), (20, "test")):
        numbers = range(start, start + 4)
        lines = [f"{n:07} {('707-320', 'Cessna 172')[n % 2]}" for n in numbers]
        listing = text(root / f"images_variant_{split}.txt", lines)
        for n in numbers:
            image(root / "images" / f"{n:07}.jpg")
    return listing


def drugood(root):
    splits = {
        split: [{"smiles": "C" * n + atom, "cls_label": n % 2} for n in range(1, 5)]
        for split, atom in (("train", "O"), ("ood_test", "N"), ("iid_test", "F"))
    }
    splits["train"] += [{"smiles": "NCC", "cls_label": 0}, {"smiles": "not smiles", "cls_label": 1}]
    return text(root / "lbap_core_ec50_assay.json", [json.dumps({"split": splits})])


def medqa(root):
    options = {letter: f"={letter}, or\nnot" for letter in "ABCD"}
    for split in ("train", "dev", "test"):
        records = [
            {"question": f"{split} {n}?", "options": options, "answer_idx": "ABCD"[n % 4]}
            for n in range(8)
        ]
        text(root / "questions/Taiwan" / f"{split}.jsonl", ["{}"])
        name = f"questions/US/4_options/phrases_no_exclude_{split}.jsonl"
        file = text(root / name, map(json.dumps, records))
    return file


def medmcqa(root):
    choices = {f"op{letter}": letter * 2 for letter in "abcd"}
    for split in ("train", "dev", "test"):
        answers = [{} if split == "test" else {"cop": n % 4 + 1} for n in range(8)]
        records = [{"question": f"{split} {n}?", **choices, **a} for n, a in enumerate(answers)]
        file = text(root / f"{split}.json", map(json.dumps, records))
    return file
