"""A Hugging Face dataset: a Parquet file for each split, with the images and the classes in it."""

import json
from collections import Counter, defaultdict
from contextlib import ExitStack
from typing import Any

from manyshot.core.replacing import filling
from manyshot.labels.exports.documents import Json
from manyshot.labels.exports.exported_rows import ExportedRows, Facts, Target
from manyshot.labels.exports.samples import samples
from manyshot.labels.row import Answer, out_of_the_way

_FILES = {"": "train", "train": "train", "val": "validation", "test": "test"}
_ROWS_IN_A_GROUP, _BYTES_IN_A_GROUP = 100, 2**25
_ORIGINAL = "original"


def write_huggingface(rows: ExportedRows, target: Target) -> Facts:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table, ids = rows.table, {name: number for number, name in enumerate(rows.classes)}
    others = [c for c in table.columns if c not in (*table.own_columns, *table.score_columns)]
    theirs = out_of_the_way(others, [_ORIGINAL])
    label: Json = {"_type": "ClassLabel", "names": list(ids)}
    label = {"_type": "Sequence", "feature": label} if rows.multi_label else label
    features = {"image": {"_type": "Image"}, "label": label}
    types = dict.fromkeys(["image", *Answer._fields, _ORIGINAL, *theirs], pa.string()) | {
        "image": pa.struct({"bytes": pa.binary(), "path": pa.string()}),
        "label": pa.list_(pa.int64()) if rows.multi_label else pa.int64(),
        "confidence": pa.float64(),
        "calibrated": pa.bool_(),
    }
    schema = pa.schema(types, {"huggingface": json.dumps({"info": {"features": features}})})
    waiting, weights, count = defaultdict[str, list[Json]](list), Counter[str](), 0
    with filling(target.path) as draft, ExitStack() as stack:
        (draft / "data").mkdir()
        writers: dict[str, Any] = {}

        def flush(split: str) -> None:
            if split not in writers:  # An empty split would not load.
                path = draft / "data" / f"{_FILES[split]}.parquet"
                writers[split] = stack.enter_context(pq.ParquetWriter(path, schema))
            writers[split].write_table(pa.Table.from_pylist(waiting.pop(split), schema))
            del weights[split]

        for file, labels, split, row in samples(rows):
            numbers, data = [ids[name] for name in labels], file.read()
            record = row.written._asdict() | {
                "image": {"bytes": data, "path": _text(file.name)},
                "label": numbers if rows.multi_label else numbers[0],
                _ORIGINAL: _text(f"{row.name}{table.part_of(row)}"),
            }
            waiting[split].append(record | {n: _text(row.text(c)) for n, c in theirs.items()})
            weights[split], count = weights[split] + len(data), count + 1
            if len(waiting[split]) == _ROWS_IN_A_GROUP or weights[split] > _BYTES_IN_A_GROUP:
                flush(split)
        for split in list(waiting):
            flush(split)
    return {"images": count}


def _text(name: str) -> str:
    """Parquet holds only UTF-8, which a file's name may not be."""
    return name.encode(errors="replace").decode()
