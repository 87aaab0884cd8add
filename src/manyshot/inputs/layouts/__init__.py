"""The layouts that inputs are read from. A new one is a class, and a line in `LAYOUTS`."""

from collections.abc import Iterator
from typing import Any, Protocol

from manyshot.core.errors import InputError
from manyshot.core.items import Item
from manyshot.core.options import ReadSettings
from manyshot.core.paths import is_path
from manyshot.inputs.labelled import LabelledSet
from manyshot.inputs.layouts.box_folders import YoloConfig
from manyshot.inputs.layouts.camera_traps import CamtrapDp, MegaDetector
from manyshot.inputs.layouts.exports import (
    Coco,
    CoopSplits,
    CreateMl,
    Cvat,
    FiftyOne,
    JsonFile,
    JsonMapping,
    LabelStudio,
)
from manyshot.inputs.layouts.folders import Folder
from manyshot.inputs.layouts.geojson import GEOJSON, GeoJson
from manyshot.inputs.layouts.sidecars import Sidecar
from manyshot.inputs.layouts.single_images import Pixels, SingleImage
from manyshot.inputs.layouts.tabular import DataFrame, HuggingFaceDataset, Shards, TableFile
from manyshot.inputs.tree import is_file


class Layout(Protocol):
    """One way in which people keep images and labels.

    A source is a path or an object. A `.json` file comes parsed, as a `JsonFile`.
    """

    def accepts(self, source: Any) -> bool:
        """Whether the source has this layout's own marks. The first to accept it reads it."""

    def items(self, source: Any, settings: ReadSettings) -> Iterator[Item]:
        """Its images, as a stream, since there may be millions."""

    def labelled(self, source: Any, settings: ReadSettings) -> LabelledSet:
        """Its images with their labels as written, which `plausibility.plausible` then judges."""


def layout_of(source: Any) -> tuple[Layout, Any]:
    """The layout that reads a source, and the source as that takes it."""
    if is_path(source) and source.suffix.lower() in (".json", GEOJSON) and is_file(source):
        source = JsonFile.read(source)
    for layout in LAYOUTS:
        if layout.accepts(source):
            return layout, source
    raise InputError(
        "Expected a path, PIL image, array, image file's bytes, DataFrame or dataset, "
        f"not {type(source).__name__}."
    )


def read_as_written(source: Any, settings: ReadSettings) -> LabelledSet:
    layout, parsed = layout_of(source)
    return layout.labelled(parsed, settings)


def items_in(source: Any, settings: ReadSettings) -> Iterator[Item]:
    layout, parsed = layout_of(source)
    return layout.items(parsed, settings)


# In the order of asking. `TableFile` takes any JSON, and `SingleImage` any file.
LAYOUTS: list[Layout] = [
    DataFrame(),
    HuggingFaceDataset(),
    Pixels(),
    GeoJson(),
    LabelStudio(),
    FiftyOne(),
    CreateMl(),
    Coco(),
    MegaDetector(),
    CamtrapDp(),
    CoopSplits(),
    Sidecar(),
    JsonMapping(),
    Cvat(),
    YoloConfig(),
    TableFile(),
    Shards(),
    Folder(read_as_written, items_in),
    SingleImage(),
]
