"""The layouts that inputs are read from, one reader each."""

from typing import Any

from manyshot.containers.tree import is_file
from manyshot.errors import InputError
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.layouts.base import Layout
from manyshot.inputs.layouts.coco import Coco
from manyshot.inputs.layouts.coop import CoopSplits
from manyshot.inputs.layouts.cvat import Cvat
from manyshot.inputs.layouts.exports import JsonFile
from manyshot.inputs.layouts.fiftyone import FiftyOne
from manyshot.inputs.layouts.folder import Folder
from manyshot.inputs.layouts.image import Pixels, SingleImage
from manyshot.inputs.layouts.json_mapping import JsonMapping
from manyshot.inputs.layouts.label_studio import LabelStudio
from manyshot.inputs.layouts.shards import ParquetShards
from manyshot.inputs.layouts.table import DataFrame, HuggingFaceDataset, TableFile
from manyshot.paths import is_path
from manyshot.tables.settings import ReadSettings


def layout_of(source: Any) -> tuple[Layout, Any]:
    """The layout that reads a source, and the source as that takes it."""
    if is_path(source) and source.suffix.lower() == ".json" and is_file(source):
        source = JsonFile.read(source)
    for layout in LAYOUTS:
        if layout.accepts(source):
            return layout, source
    raise InputError(
        "Expected a path, PIL image, array, image file's bytes, DataFrame or dataset, "
        f"not {type(source).__name__}."
    )


def read_labels(source: Any, settings: ReadSettings) -> LabelledSet:
    layout, parsed = layout_of(source)
    return layout.labelled(parsed, settings)


# In the order of asking. `TableFile` takes any JSON, and `SingleImage` any file.
LAYOUTS: list[Layout] = [
    DataFrame(),
    HuggingFaceDataset(),
    Pixels(),
    LabelStudio(),
    FiftyOne(),
    Coco(),
    CoopSplits(),
    JsonMapping(),
    Cvat(),
    TableFile(),
    ParquetShards(),
    Folder(read_labels),
    SingleImage(),
]
