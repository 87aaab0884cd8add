"""The three tables of a Camtrap DP package, and how they write a time."""

import pickle
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import chain, count
from pathlib import Path

from manyshot.core.scratch import Scratch
from manyshot.core.summary import Json
from manyshot.inputs.layouts.camera_traps import resource_rows
from manyshot.inputs.layouts.exports import JsonFile
from manyshot.inputs.tables.writing import write_table
from manyshot.labels.exports.numbering import unused_ids

COLUMNS = {
    "deployments": """deploymentID locationID locationName latitude longitude coordinateUncertainty
        deploymentStart deploymentEnd setupBy cameraID cameraModel cameraDelay cameraHeight
        cameraDepth cameraTilt cameraHeading detectionDistance timestampIssues baitUse featureType
        habitat deploymentGroups deploymentTags deploymentComments""",
    "media": """mediaID deploymentID captureMethod timestamp filePath filePublic fileName
        fileMediatype exifData favorite mediaComments""",
    "observations": """observationID deploymentID mediaID eventID eventStart eventEnd
        observationLevel observationType cameraSetupType scientificName count lifeStage sex behavior
        individualID individualPositionRadius individualPositionAngle individualSpeed bboxX bboxY
        bboxWidth bboxHeight classificationMethod classifiedBy classificationTimestamp
        classificationProbability observationTags observationComments""",
}


class Table:
    """One of the package's three tables. The rows that are added to it wait on disk."""

    def __init__(self, name: str, source: JsonFile | None) -> None:
        self.given = list(resource_rows(source, name)) if source else []
        self.has_changed = False
        self._columns = list(self.given[0]) if self.given else COLUMNS[name].split()
        self._key = COLUMNS[name].split()[0]
        self._ids = map(unused_ids(row.get(self._key) for row in self.given), count(1))
        self._added = Scratch("CREATE TABLE rows (row BLOB)")

    def add(self, row: Json) -> Json:
        row = {self._key: str(next(self._ids))} | row
        self._added.write("INSERT INTO rows VALUES (?)", [(pickle.dumps(row),)])
        self.has_changed = True
        return row

    def write(self, path: Path) -> None:
        """A row that was emptied is left out. A column that the table lacks is added if need be."""

        def rows() -> Iterator[Json]:
            added = (pickle.loads(row) for (row,) in self._added.read("SELECT row FROM rows"))
            return filter(None, chain(self.given, added))

        filled = (name for row in rows() for name, cell in row.items() if cell not in (None, ""))
        columns = list(dict.fromkeys(chain(self._columns, filled)))
        write_table(path, columns, (list(map(row.get, columns)) for row in rows()))


def with_zone(text: str) -> datetime | None:
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text)).tzinfo:
            return time
    return None


def stamp(time: datetime) -> str:
    return time.isoformat(timespec="seconds").replace("+00:00", "Z")
