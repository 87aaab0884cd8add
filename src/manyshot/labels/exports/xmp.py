"""XMP sidecars beside the images, whose keywords photo managers show."""

import os
import pickle
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from PIL import Image

from manyshot.core.errors import InputError
from manyshot.core.replacing import replacing
from manyshot.core.scratch import Scratch
from manyshot.core.task import HUMAN, Status
from manyshot.images.signatures import RAW_SUFFIXES
from manyshot.inputs.xmp_packet import Packet
from manyshot.labels.exports.annotated import common_folder
from manyshot.labels.exports.exported_rows import ExportedRows, Facts, Mishaps, Target

_Said = tuple[Path, tuple[str, ...], str]
"""A row's image, its labels, and who gave them, which is blank if it has no answer."""


def write_xmp(rows: ExportedRows, target: Target) -> Facts:
    rows.table.require_images()
    scratch = Scratch("CREATE TABLE said (sidecar BLOB, is_wanted INTEGER, said BLOB)")
    folder, elsewhere = Path(os.path.realpath(target.path)), Mishaps()
    for row in rows.every_row:
        image = Path(rows.table.id_of(row).origin)
        is_a_file = isinstance(rows.table.locate(row), Path) and os.path.isfile(image)  # noqa: PTH113
        if not (is_a_file and image.is_relative_to(folder)):
            elsewhere.add(row.name)
            continue
        labels = () if rows.withholds(row) else rows.labels_of(row)
        is_answered = bool(row.edited) or (row.written.is_ok and not rows.withholds(row))
        said = pickle.dumps((image, labels, row.written.source if is_answered else ""))
        # A row that a run did not reach, or could not read, is no reason to take keywords off.
        has_news = bool(row.edited) or row.written.status in (Status.OK, Status.UNKNOWN)
        cells = [(bytes(path), own and has_news, said) for path, own in _sidecars(image).items()]
        scratch.write("INSERT INTO said VALUES (?, ?, ?)", cells)
    if not scratch.count("said"):
        paths = (rows.table.item(row).file for row in rows)
        there = common_folder(
            path.parent.resolve() / path.name for path in paths if isinstance(path, Path)
        )
        raise InputError(
            f"Sidecars go beside their images, and none of those is a file in {target.path}; "
            + (f"give -o {there}." if there else "unpack or download them, and label those.")
        )
    query = """SELECT sidecar, said FROM said
        WHERE sidecar IN (SELECT sidecar FROM said WHERE is_wanted) ORDER BY sidecar, rowid"""
    written, spared = 0, Mishaps()
    for name, some in groupby(scratch.read(query), itemgetter(0)):
        sidecar = Path(os.fsdecode(name))
        try:
            written += _update(sidecar, [pickle.loads(said) for _, said in some])
        except (InputError, OSError, RecursionError, ValueError) as error:
            spared.add(f"{sidecar}: {str(error).rstrip('.')}")
    elsewhere.warn("Left out %s with no file in the output's folder, such as %s.", "row")
    spared.warn("Left alone %s that cannot be read or written, such as %s.", "sidecar")
    return {"sidecars": written, "sidecars_left_alone": spared.count}


def _sidecars(image: Path) -> dict[Path, bool]:
    """Its possible ones, and whether it wants each: those that exist, or else the usual one."""
    paths = []
    for name in (image.stem, image.name):
        lower, upper = (image.with_name(name + ending) for ending in (".xmp", ".XMP"))
        paths.append(upper if os.path.lexists(upper) and not os.path.lexists(lower) else lower)
    usual = paths[0 if _is_raw(image) else 1]
    wanted = [path for path in paths if os.path.lexists(path)] or [usual]
    return {path: path in wanted for path in paths}


def _update(sidecar: Path, rows: list[_Said]) -> bool:
    """Where a pair shares a sidecar, a person's label comes first, and then the RAW file's."""
    ranks = {image: (False, False, False) for image, _, _ in rows}
    for image, _, source in rows:
        ranks[image] = max(ranks[image], (source == HUMAN, bool(source), _is_raw(image)))
    rows = [row for row in rows if ranks[row[0]] == max(ranks.values())]
    labels = list(dict.fromkeys(name for _, names, _ in rows for name in names))
    source = min((source for _, _, source in rows if source), key=HUMAN.__eq__, default="")
    exists = os.path.lexists(sidecar)
    packet = Packet(sidecar.read_bytes()) if exists else Packet()
    if not (labels or packet.is_labelled):
        return False
    before = str(packet)
    packet.label(labels, source, packet.keywords() if exists else _keywords_in(rows[0][0]))
    if str(packet) != before:
        with replacing(sidecar) as file:
            file.write(str(packet))
    return True


def _keywords_in(image: Path) -> dict[str, list[str]]:
    """A new sidecar starts from these, since its own would hide them."""
    with suppress(Exception), Image.open(image) as opened:  # Decoders raise anything.
        return Packet(opened.info["xmp"].rstrip(b"\0")).keywords()
    return Packet().keywords()


def _is_raw(image: Path) -> bool:
    return image.suffix.lower() in RAW_SUFFIXES
