"""A folder of images, in which each folder of the first level is a class."""

import logging
from collections.abc import Iterator

from manyshot.errors import InputError
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.listing import find_images, visible_entries
from manyshot.items import Item
from manyshot.paths import AnyPath, is_path

logger = logging.getLogger(__name__)


class Folder:
    """A folder of images or of class folders.

    Searched recursively, on this machine or at a URL.
    """

    def accepts(self, source: object) -> bool:
        return is_path(source) and source.is_dir()

    def items(self, folder: AnyPath) -> Iterator[Item]:
        return map(Item, find_images(folder))

    def labelled(self, folder: AnyPath) -> LabelledSet:
        found, loose = LabelledSet(str(folder)), 0
        for path in find_images(folder):
            name, *below = path.parts[len(folder.parts) :]
            if below:
                found.rows.append(LabelledRow(Item(path), (name.strip(),), str(folder / name)))
            else:
                loose += 1
        if not found.rows:
            raise InputError(f"{folder} has images but no class folders, such as {folder / 'cat'}.")
        if loose:
            logger.warning(
                "Left out %d images that lie in %s outside any class folder.", loose, folder
            )
        found.declared = list(dict.fromkeys(row.names[0] for row in found.rows))
        inner = (entry for entry, is_folder in visible_entries(folder) if is_folder)
        if empty := [entry for entry in inner if entry.name.strip() not in found.declared]:
            logger.warning(
                "%s has no images, so it is a class only if --classes lists it.", empty[0]
            )
        return found
