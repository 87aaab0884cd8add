"""FiftyOne's `labels.json`: a label for each name, whose image is in `data` beside it."""

from collections.abc import Iterator
from typing import Any

from manyshot.inputs.layouts.exports import Entry, Export, JsonFile
from manyshot.tables.settings import ReadSettings
from manyshot.tables.values import as_names


class FiftyOne(Export):
    """A label is a name or a position in `classes`, bare or in an object, or a list of those."""

    kind = "FiftyOne labels"

    def accepts(self, source: object) -> bool:
        return isinstance(source, JsonFile) and source.is_object_with(labels=dict)

    def entries(self, source: JsonFile, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        classes = source.content.get("classes")

        def name_of(label: Any) -> Any:
            label = label["label"] if isinstance(label, dict) else label
            return classes[label] if classes and isinstance(label, int) else label

        for image, target in source.content["labels"].items():
            labels = target if isinstance(target, list) else [target]
            if any(isinstance(label, dict) and "bounding_box" in label for label in labels):
                yield Entry(image, has_regions=True)
            else:
                yield Entry(image, None if target is None else as_names([*map(name_of, labels)]))
