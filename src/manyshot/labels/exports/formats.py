"""The formats that `export` writes. A new one is a function, and a line in `FORMATS`."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from manyshot.core.errors import InputError
from manyshot.inputs.tables.writing import WRITTEN_SUFFIXES
from manyshot.labels.exports.camtrap_dp import write_camtrap_dp
from manyshot.labels.exports.coco import write_coco
from manyshot.labels.exports.exported_rows import ExportedRows, Facts, Target
from manyshot.labels.exports.fiftyone import write_fiftyone
from manyshot.labels.exports.geojson import write_geojson
from manyshot.labels.exports.huggingface import write_huggingface
from manyshot.labels.exports.megadetector import write_megadetector
from manyshot.labels.exports.sorted_folders import write_class_folders
from manyshot.labels.exports.studio_tasks import write_label_studio
from manyshot.labels.exports.xmp import write_xmp
from manyshot.labels.exports.yolo import write_yolo
from manyshot.labels.row import CERTIFIED, Row, out_of_the_way

FOLDER = ""
SPLIT = "split"


class Format(NamedTuple):
    write: Callable[[ExportedRows, Target], Facts]
    suffixes: tuple[str, ...]
    """Those that its output may have. `FOLDER` stands for a folder."""
    needs_one_pass: bool = False
    has_splits: bool = False
    has_attributes: bool = False


def _write_table(rows: ExportedRows, target: Target) -> Facts:
    theirs = out_of_the_way([name for name in rows.table.columns if name == SPLIT], [SPLIT])

    def with_split(row: Row) -> Row:
        return row.with_cells(dict.fromkeys(theirs, row.text(SPLIT)) | {SPLIT: rows.split_of(row)})

    more = [CERTIFIED] * rows.is_audited + [SPLIT, *theirs] * bool(rows.splits)
    rows.table.copy_to(target.path, map(with_split, rows) if rows.splits else rows, more)
    return {}


# With no name given, an output is in the first format that takes its suffix.
FORMATS = {
    "table": Format(_write_table, WRITTEN_SUFFIXES, needs_one_pass=True, has_splits=True),
    "folders": Format(write_class_folders, (FOLDER,), has_splits=True),
    "label-studio": Format(write_label_studio, (".json",)),
    "coco": Format(write_coco, (".json",), has_splits=True),
    "yolo": Format(write_yolo, (FOLDER,), has_splits=True),
    "huggingface": Format(write_huggingface, (FOLDER,), has_splits=True, has_attributes=True),
    "fiftyone": Format(write_fiftyone, (FOLDER,), has_splits=True, has_attributes=True),
    "xmp": Format(write_xmp, (FOLDER,), has_attributes=True),
    "megadetector": Format(write_megadetector, (".json",)),
    "camtrap-dp": Format(write_camtrap_dp, (FOLDER,)),
    "geojson": Format(write_geojson, (".geojson", ".json", FOLDER)),
}


def suffix_of(output: Path) -> str:
    """A folder that is there may have a dot in its name."""
    suffix = output.suffix.lower()
    is_a_files = any(suffix in one.suffixes for one in FORMATS.values())
    return FOLDER if output.is_dir() and not is_a_files else suffix


def format_for(output: Path, name: str | None) -> Format:
    if name and name.lower() not in FORMATS:
        raise InputError(f"There is no format {name!r}; choose from {', '.join(FORMATS)}.")
    choices = [FORMATS[name.lower()]] if name else list(FORMATS.values())
    if found := next((one for one in choices if suffix_of(output) in one.suffixes), None):
        return found
    suffixes = dict.fromkeys(suffix for one in choices for suffix in one.suffixes)
    endings = list(filter(None, suffixes))
    ways = ["be a folder"] if FOLDER in suffixes else []
    ways += [f"end in {'one of ' * (len(endings) > 1)}{', '.join(endings)}"] if endings else []
    raise InputError(f"The output {output} must {', or '.join(ways)}.")
