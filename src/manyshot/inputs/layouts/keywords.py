"""The labels that `export` wrote into a folder's XMP sidecars."""

from collections.abc import Iterator
from contextlib import suppress

from manyshot.core.items import Item
from manyshot.core.paths import AnyPath
from manyshot.inputs.labelled import LabelledRow, LabelledSet
from manyshot.inputs.listing import find_files, is_image
from manyshot.inputs.tree import content_at, open_file
from manyshot.inputs.xmp_packet import Packet

XMP = "xmp"
"""For `--label-column`, where folders or a table would otherwise give the labels."""


def keywords_in(root: AnyPath) -> LabelledSet:
    return LabelledSet(str(root), list(_rows(list(find_files(root)))), origin="its XMP sidecars")


def _rows(files: list[AnyPath]) -> Iterator[LabelledRow]:
    sidecars = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".xmp"}
    for image in filter(is_image, files if sidecars else ()):
        if sidecar := sidecars.get(image) or sidecars.get(image.with_suffix("")):
            with suppress(OSError, RecursionError, ValueError), open_file(sidecar) as file:
                if said := Packet(file.read()).labelled():
                    yield LabelledRow(Item(content_at(image)), said[0], str(sidecar), said[1])
