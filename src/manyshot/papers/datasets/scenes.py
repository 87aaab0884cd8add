"""Readers for the sets of land, animals and textures."""

from collections.abc import Mapping
from pathlib import Path

from manyshot.inputs.tables.headers import squash
from manyshot.papers.datasets.layout import (
    WrongLayout,
    find_file,
    find_folder,
    image_root,
    images_in,
    read_list,
    subfolders,
)
from manyshot.papers.datasets.pool import Pool, Record, Side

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
