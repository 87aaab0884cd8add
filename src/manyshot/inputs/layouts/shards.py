"""A downloaded Hugging Face dataset: Parquet files, such as `data/train-0-of-2.parquet`."""

from collections.abc import Iterator
from contextlib import suppress

from manyshot.containers.tree import entries, is_folder
from manyshot.images.signatures import has_image_suffix
from manyshot.inputs.labelled import LabelledSet, merged
from manyshot.inputs.layouts.table import TableFile
from manyshot.inputs.listing import natural_order
from manyshot.items import Item
from manyshot.paths import AnyPath, as_os_errors, is_path
from manyshot.tables.parquet import holds_images
from manyshot.tables.settings import ReadSettings
from manyshot.tables.splits import chosen_splits, kind_of


class ParquetShards:
    """A folder with no image files or other folders, whose Parquet files hold the images."""

    def accepts(self, source: object) -> bool:
        if not (is_path(source) and is_folder(source)):
            return False
        return any(map(holds_images, _shards(source)[:1]))

    def items(self, folder: AnyPath, settings: ReadSettings) -> Iterator[Item]:
        return (item for shard in _shards(folder) for item in TableFile().items(shard, settings))

    def labelled(self, folder: AnyPath, settings: ReadSettings) -> LabelledSet:
        splits: dict[str, list[LabelledSet]] = {}
        for shard in _shards(folder):
            found = TableFile().labelled(shard, settings)
            if any(row.names for row in found.rows):
                splits.setdefault(kind_of(shard.stem.split("-")[0]) or "", []).append(found)
        chosen = chosen_splits(splits, settings.is_truth)
        whole = merged(str(folder), [found for split in chosen for found in splits[split]])
        whole.origin += f", in {' and '.join(chosen)}" if all(chosen) else ""
        return whole


def _shards(folder: AnyPath) -> list[AnyPath]:
    """It stops at the first sign of another layout, since a folder may hold millions of images."""
    names = []
    with suppress(OSError), as_os_errors(folder):  # The next layout says what is wrong.
        for name, is_inner in entries(folder):
            if has_image_suffix(name) or (is_inner and name != "data"):
                return []
            names.append(name)
    if "data" in names:
        return _shards(folder / "data")
    return [folder / n for n in sorted(names, key=natural_order) if n.lower().endswith(".parquet")]
