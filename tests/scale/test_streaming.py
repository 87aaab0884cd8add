import gc
import pickle
import random
import re
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from manyshot.core.item_spool import bare_chunks, names_and_parts, varieties
from manyshot.core.items import Item, fingerprint
from manyshot.core.options import Options
from manyshot.core.scratch import Spool
from manyshot.core.streams import map_ahead
from manyshot.core.task import Prediction
from manyshot.inputs.distinct import DistinctItems
from manyshot.inputs.listing import natural_order
from manyshot.inputs.sources import SpooledItems, read_items
from manyshot.jobs.label import label_job

seeded = settings(derandomize=True, max_examples=50, deadline=None)


@seeded
@given(st.lists(st.text(), min_size=1), st.slices(9))
def test_a_spool_acts_as_the_list_would(values, part):
    spool = Spool(iter(values))
    spool[len(values) // 2] = values[len(values) // 2] = "changed"
    assert (list(spool), spool[-1], spool[part]) == (values, values[-1], values[part])
    assert pickle.loads(pickle.dumps(spool)) == values
    with pytest.raises(IndexError):
        spool[len(values)]


def test_a_long_spool_keeps_what_is_set_in_any_order():
    values, draw = list(range(2000)), random.Random(0)
    spool = Spool(iter(values))
    for step in range(3000):
        position = draw.randrange(len(values))
        assert spool[position] == values[position]
        spool[position] = values[position] = -step
    assert list(spool) == values


def test_spooled_items_come_back_whole_and_know_their_varieties(tmp_path):
    table = tmp_path / "list.csv"
    rows = ["a.jpg,,x", "b.jpg,,y", "deep/c.mp4,,x", 'a.jpg,"1,2,3,4",x', 'b.jpg,"5,6,7,8",']
    table.write_text("\n".join(["image,region,site", *rows]))
    spooled, listed = SpooledItems(table), read_items(table)
    assert list(map(vars, spooled)) == list(map(vars, listed))
    assert [item.id for item in varieties(spooled)] == [listed[n].id for n in (0, 2, 3)]
    assert [*names_and_parts(spooled)] == [*names_and_parts(listed)]
    sent = pickle.loads(pickle.dumps([*bare_chunks(spooled, 2)]))
    assert [[*map(vars, some)] for some in sent] == [
        [*map(vars, some)] for some in bare_chunks(listed, 2)
    ]
    assert not any(item.columns for some in sent for item in some)


@seeded
@given(st.lists(st.text("aB01 9é_.", max_size=6)))
def test_names_sort_by_their_numbers(names):
    def spelt_out(name):
        pieces = re.split("([0-9]+)", name.casefold())
        return [int(piece) if odd % 2 else piece for odd, piece in enumerate(pieces)], name

    assert sorted(names, key=natural_order) == sorted(names, key=spelt_out)


@pytest.mark.parametrize("seed", [None, 0, 1])
def test_queries_on_disk_are_the_distinct_items_in_their_order(seed, tmp_path):
    items = [Item(Image.new("L", (1, 1), shade % 40)) for shade in range(100)]
    queries = DistinctItems([*items, Item(tmp_path / "absent.png")], seed)
    shuffled = sorted(items[:40], key=lambda item: fingerprint("query", seed, item.key))
    assert list(queries) == (items[:40] if seed is None else shuffled)
    assert queries.positions(items[3].key) == [3, 43, 83]
    assert list(queries.unreadable()) == [(100, "No such file or directory")]


def test_mapping_ahead_keeps_order_and_stops_with_its_reader():
    taken, threads = [], threading.active_count()
    stream = map_ahead(str, (taken.append(n) or n for n in range(1000)), threads=2)
    assert [next(stream) for _ in range(10)] == list("0123456789")
    stream.close()
    assert len(taken) < 20
    assert threading.active_count() <= threads


def test_a_stalled_task_does_not_hold_up_the_end(monkeypatch):
    monkeypatch.setattr("manyshot.core.streams._SECONDS_TO_WIND_DOWN", 0)
    gate, ended = threading.Event(), []
    stream = map_ahead(lambda n: n and ended.append(gate.wait()), range(2), threads=2)
    next(stream)
    stream.close()
    assert not ended
    gate.set()


@pytest.mark.parametrize("path", ["prompted", "local"])
def test_a_run_holds_only_a_window_of_its_rows(collection, tiny_models, path):
    many, held = collection(tests=1500, edge=8), []

    def count_rows(stage, done, total):
        if stage == "Labelling" and done in (400, 1400):
            held.append(sum(type(one) in (Item, Prediction) for one in gc.get_objects()))

    gc.collect()
    before = sum(type(one) in (Item, Prediction) for one in gc.get_objects())
    with many.served():
        model = many.model if path == "prompted" else {"model": f"local:{tiny_models / 'vit'}"}
        output = many.root / "labels.csv"
        result = label_job(many.images, many.examples, output, Options(**model), count_rows)
    assert (result.table.label == many.expected).mean() > 0.99
    assert len(held) == 2
    assert max(held) - before < 1500  # To hold all of either kind would take more.
