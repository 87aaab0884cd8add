"""A Hugging Face dataset: a Parquet file for each split, with the images and the classes in it."""

import json
from collections import Counter, defaultdict
from contextlib import ExitStack
from typing import Any

from manyshot.core.replacing import filling
from manyshot.core.summary import Json
from manyshot.labels.exports.exported_rows import ExportedRows, Facts, Target
from manyshot.labels.exports.samples import samples
from manyshot.labels.row import Answer, Row, out_of_the_way

_FILES = {"": "train", "train": "train", "val": "validation", "test": "test"}
_ROWS_IN_A_GROUP, _BYTES_IN_A_GROUP = 100, 2**25
_ORIGINAL, _BESIDE = "original", Answer._fields[1:]


def write_huggingface(rows: ExportedRows, target: Target) -> Facts:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table, features = rows.table, dict[str, Json](image={"_type": "Image"})
    types = {"image": pa.struct({"bytes": pa.binary(), "path": pa.string()})}
    ids = {n: {c: at for at, c in enumerate(one.classes)} for n, one in rows.attributes.items()}
    headings = {n: [n or "label", *(f"{n}_{f}" if n else f for f in _BESIDE)] for n in ids}
    for name, one in rows.attributes.items():
        label: Json = {"_type": "ClassLabel", "names": one.classes}
        kind = pa.int64()
        if one.multi_label:
            label, kind = {"_type": "Sequence", "feature": label}, pa.list_(kind)
        features[headings[name][0]] = label
        kinds = kind, pa.float64(), pa.bool_(), pa.string(), pa.string()
        types |= dict(zip(headings[name], kinds, strict=True))
    others = [c for c in table.columns if c not in (*table.own_columns, *table.score_columns)]
    original, *renamed = out_of_the_way([_ORIGINAL, *others], types)
    theirs = dict(zip(renamed, others, strict=True))
    types |= dict.fromkeys([original, *theirs], pa.string())

    def record_of(row: Row) -> Json:
        record: Json = {original: _text(f"{row.name}{table.part_of(row)}")}
        for name, answer in rows.answers_in(row).items():
            numbers = [ids[name][one] for one in rows.attributes[name].labels_of(answer)]
            is_a_list = rows.attributes[name].multi_label and answer.written.is_ok
            cells = numbers if is_a_list else next(iter(numbers), None), *answer.written[1:]
            record |= dict(zip(headings[name], cells, strict=True))
        return record | {new: _text(row.text(old)) for new, old in theirs.items()}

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

        for file, _, split, row in samples(rows):
            image = {"bytes": (data := file.read()), "path": _text(file.name)}
            waiting[split].append(record_of(row) | {"image": image})
            weights[split], count = weights[split] + len(data), count + 1
            if len(waiting[split]) == _ROWS_IN_A_GROUP or weights[split] > _BYTES_IN_A_GROUP:
                flush(split)
        for split in list(waiting):
            flush(split)
    return {"images": count}


def _text(name: str) -> str:
    """Parquet holds only UTF-8, which a file's name may not be."""
    return name.encode(errors="replace").decode()
