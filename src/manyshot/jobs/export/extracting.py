"""Making files of the images in containers, for a tool that can only be given files."""

import logging
from pathlib import Path, PurePosixPath

from manyshot.errors import UnreadableImage
from manyshot.items import Item, Member
from manyshot.jobs.export.names import UniqueNames, safe_name

logger = logging.getLogger(__name__)


class Extractor:
    """Writes members into a folder, each below its container's name."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._names = folder, UniqueNames()
        self._missing, self._first_missing = 0, ""

    def add(self, member: Member) -> PurePosixPath:
        """Returns its path from the folder, which no name in a container can lead out of."""
        parts = filter(None, [member.container.name, *member.name.split("/")])
        *folders, name = map(safe_name, parts)
        folder = PurePosixPath(*folders)
        path = folder / self._names.take(str(folder), name)
        (self._folder / folder).mkdir(parents=True, exist_ok=True)
        try:
            with Item(member).open() as file:
                (self._folder / path).write_bytes(file.read())
        except UnreadableImage:
            self._missing += 1
            self._first_missing = self._first_missing or Item(member).name
        return path

    def mention(self) -> None:
        if self._missing:
            logger.warning(
                "%d images could not be extracted, such as %s.", self._missing, self._first_missing
            )
