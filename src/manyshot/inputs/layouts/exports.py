"""What the readers of other tools' exports share: each only lists the images with their labels."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from manyshot.errors import InputError
from manyshot.inputs.boxes import OnlyBoxes
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.items import Item
from manyshot.paths import AnyPath
from manyshot.tables.cells import parsed_json, read_text
from manyshot.tables.headers import ROWS_TO_SEARCH
from manyshot.tables.locating import Locator
from manyshot.tables.settings import ReadSettings
from manyshot.task import HUMAN, Labels, Status


@dataclass(frozen=True)
class JsonFile:
    """A `.json` file, parsed once for all the layouts that ask what it holds."""

    path: AnyPath
    content: Any
    """None if it is not one JSON document."""

    @classmethod
    def read(cls, path: AnyPath) -> "JsonFile":
        return cls(path, parsed_json(read_text(path)))

    def is_object_with(self, **kinds: type) -> bool:
        content = self.content if isinstance(self.content, dict) else {}
        return all(isinstance(content.get(key), kind) for key, kind in kinds.items())


class Entry(NamedTuple):
    """An image as an export names it."""

    image: str
    names: Labels | None = None
    """None if nobody has labelled it, which is not the same as having no class."""
    source: str = HUMAN
    has_regions: bool = False


class Export(ABC):
    """A layout that is one file from another tool."""

    kind: str
    """Such as `CVAT tags`."""

    @abstractmethod
    def accepts(self, source: Any) -> bool: ...

    @abstractmethod
    def entries(self, source: Any, settings: ReadSettings, labelled: bool) -> Iterator[Entry]:
        """May raise what a file of the wrong shape causes, such as `KeyError`."""

    def items(self, source: Any, settings: ReadSettings) -> Iterator[Item]:
        return (item for _, item in self._located(source, settings, labelled=False))

    def labelled(self, source: Any, settings: ReadSettings) -> LabelledSet:
        found, has_regions = LabelledSet(str(_path(source)), origin=f"its {self.kind}"), False
        for entry, item in self._located(source, settings, labelled=True):
            status = Status.PENDING if entry.names is None else Status.OK
            place = f"{found.name}, at {entry.image}"
            found.rows.append(LabelledRow(item, entry.names or (), place, entry.source, status))
            has_regions |= entry.has_regions
        if has_regions and not any(row.names for row in found.rows):
            raise OnlyBoxes(found.name)
        found.origin += ", without its boxes" if has_regions else ""
        return found

    def _located(
        self, source: Any, settings: ReadSettings, labelled: bool
    ) -> Iterator[tuple[Entry, Item]]:
        path = _path(source)
        try:
            entries = list(self.entries(source, settings, labelled))
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} begins like {self.kind}, but a part is missing or damaged: {error}."
            ) from error
        if not all(isinstance(entry.image, str) and entry.image for entry in entries):
            raise InputError(f"{path} has an entry that names no image.")
        sample = [entry.image for entry in entries[:ROWS_TO_SEARCH]]
        locator = Locator(str(path), path.parent, sample, settings)
        return ((entry, Item(locator.locate(entry.image))) for entry in entries)


def _path(source: Any) -> AnyPath:
    path: AnyPath = source.path if isinstance(source, JsonFile) else source
    return path
