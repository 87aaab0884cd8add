from contextlib import suppress

import pytest

import manyshot
from benchmarks import spot_checks as simulated
from manyshot.core.errors import BudgetReached, ModelError
from manyshot.labelers.prompted.sending.deferred import DeferredRun
from tests.collage.support import CollageReader, collages_of
from tests.loopback import queries, unsound, write_reply
from tests.loopback.faults import scripted
from tests.prompted.test_batch_api import interrupt, submit_and_stop
from tests.support import PRICE, read_rows

BATCH = 50


@pytest.fixture
def many(collection):
    return collection(shots=8, tests=300, edge=8)


def sound(pets, accuracy=1, seed=0, **more):
    examples = pets.labels.keys() - pets.keys
    return unsound.sound(accuracy, pets.classes, examples, seed, **{"on_examples": 1} | more)


def reader_of(pets, read):
    def reader(call):
        keys = [pic.key for _, pic in queries(call)]
        labels = read([pets.labels[key] for key in keys], keys) if keys else []
        return write_reply(call, [(n, label, 90) for n, label in enumerate(labels, 1)])

    return reader


def wrong_and_ok(pets):
    if not (pets.root / "labels.csv").exists():
        return 0
    rows = zip(read_rows("labels.csv"), pets.expected, strict=True)
    return sum(row["status"] == "ok" and row["label"] != name for row, name in rows)


def checks_in(pets, call):
    return [number for number, pic in queries(call) if pic.key not in pets.keys]


def test_checks_are_few_spread_out_priced_and_not_stored_as_answers(many):
    with many.served("openai") as server:
        planned, without = (
            many.label(dry_run=True, price=PRICE, spot_checks=on).summary for on in (True, False)
        )
        result = many.label(price=PRICE)
    places = [checks_in(many, call) for call in server.calls]
    assert many.is_right(result)
    assert [len(some) for some in places] == [6, 6, 6, 4, 4, 2]
    assert all(max(some) == BATCH + len(some) for some in places[:-1])
    assert min(map(min, places)) < BATCH / 2
    assert without["cost_usd"] < planned["cost_usd"] <= 1.1 * without["cost_usd"]
    assert planned["cost_usd"] == pytest.approx(server.bill, rel=0.1)


@pytest.mark.parametrize("options", [{"spot_checks": False}, {"style": "paper"}], ids=str)
def test_they_can_be_turned_off_and_the_papers_styles_have_none(collection, options):
    pets = collection(tests=60, edge=8)
    with pets.served("openai") as server:
        pets.label(**options)
    assert sum(len(queries(call)) for call in server.calls) == 60


@pytest.mark.parametrize("examples", [["-e", "examples"], ["--classes", "cat,dog,fox"]], ids=str)
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (unsound.shifted, "the image beside its own"),
        (unsound.first_image_only, "--batch-size 1 would do"),
        (unsound.stale_cache, "the same reply"),
    ],
)
def test_a_fault_stops_the_run_and_leaves_nothing_in_the_store(many, cli, examples, fault, cause):
    command = ["label", "images", *examples]
    with many.served("openai", reader_of(many, fault(sound(many)))) as server:
        finished = cli(*command, *many.flags)
        assert finished.code in (1, 4)
        assert cause in finished.err or "whose answers are known" in finished.err
        assert wrong_and_ok(many) == 0
        server.reader = reader_of(many, sound(many))
        assert cli(*command, *many.flags).code == 0
    assert wrong_and_ok(many) == 0


def test_a_model_that_fails_only_in_large_batches_goes_on_in_smaller_ones(many, cli):
    with many.served(reader=reader_of(many, unsound.cut(sound(many), many.classes, 0))):
        finished = cli("label", "images", "-e", "examples", *many.flags)
    assert (finished.code, wrong_and_ok(many)) == (0, 0)
    assert "goes on in batches of 12" in finished.err


def test_a_fault_that_begins_late_spares_the_rows_that_were_cleared(many, cli):
    read = unsound.only_when(lambda number: number >= 5, unsound.shifted(sound(many)), sound(many))
    with many.served("openai", reader_of(many, read)):
        finished = cli("label", "images", "-e", "examples", *many.flags, "--concurrency", 1)
    assert (finished.code, wrong_and_ok(many)) == (4, 0)
    assert sum(row["status"] == "ok" for row in read_rows("labels.csv")) >= 2 * BATCH


def test_one_faulty_reply_is_asked_for_again(many):
    read = unsound.only_when(lambda number: number == 3, unsound.shifted(sound(many)), sound(many))
    with many.served("openai", reader_of(many, read)) as server:
        assert many.is_right(many.label(concurrency=1))
    assert len(server.calls) == 6 + 2


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("on_examples", [0.95, 0.6])
def test_a_model_that_is_merely_weak_is_not_stopped(many, on_examples, noisy):
    weak = sound(many, 0.6, on_examples=on_examples, noisy=noisy)
    with many.served("openai", reader_of(many, weak)):
        summary = many.label(concurrency=1).summary
    assert (summary["statuses"], summary["stopped"]) == ({"ok": 300}, None)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_batch_jobs_are_checked_too(many, provider):
    with many.served(provider, reader_of(many, unsound.shifted(sound(many)))) as server:
        with pytest.raises(ModelError, match="the image beside its own"):
            many.label(batch_api=True)
        assert not server.files
        server.reader = reader_of(many, sound(many))
        result = many.label(batch_api=True)
    assert (many.is_right(result), result.summary["reused"]) == (True, 0)


def test_collages_get_whole_grids_of_checks(collection):
    pets = collection(tests=150)
    with pets.served("openai", CollageReader(pets.labels)) as server:
        assert pets.is_right(pets.label(collage="2x2"))
    grids = [keys for call in server.calls for keys in collages_of(call)]
    checks = [sum(key not in pets.keys for key in keys) for keys in grids]
    assert set(checks[:-2]) == {0, 4}


def test_where_the_image_limit_binds_checks_take_the_place_of_queries(many):
    with many.served("openai", max_images=60) as server:
        (many.root / "m.toml").write_text(f'[models."{many.model["model"]}"]\nmax_images = 60')
        assert many.is_right(many.label(models="m.toml"))
    assert {call.status for call in server.calls} == {200}
    assert sum(len(checks_in(many, call)) for call in server.calls) == 28


def test_one_image_a_request_stays_so_and_a_stale_cache_is_still_caught(collection, cli):
    pets = collection(shots=6, tests=240, edge=8)
    with pets.served("openai", reader_of(pets, unsound.stale_cache(sound(pets)))) as server:
        finished = cli("label", "images", "-e", "examples", *pets.flags, "--batch-size", 1)
    assert {len(queries(call)) for call in server.calls} == {1}
    assert "every image got the same answer" in finished.err
    assert wrong_and_ok(pets) == 0


def test_a_few_mislabelled_examples_do_not_stop_a_sound_model(collection):
    pets = collection(classes=tuple(f"c{n}" for n in range(10)), shots=4, tests=400, edge=8)
    mislabelled = set()

    def read(labels, keys):
        if not mislabelled:
            mislabelled.update([key for key in keys if key not in pets.keys][:2])
        pairs = zip(labels, keys, strict=True)
        return [f"c{9 - int(label[1])}" if key in mislabelled else label for label, key in pairs]

    with pets.served("openai", reader_of(pets, read)) as server:
        assert pets.is_right(pets.label(concurrency=1))
    asked = [tuple(pic.key for _, pic in queries(call)) for call in server.calls]
    assert len(set(asked)) == len(asked) <= 11


def test_a_batch_keeps_its_checks_after_a_passing_error(many):
    with many.served("openai", faults=scripted("server_error")) as server:
        assert many.is_right(many.label(concurrency=1))
    assert [len(checks_in(many, call)) for call in server.calls] == [6, 6, 6, 4, 4, 2, 4]


@pytest.mark.parametrize(
    ("ending", "count", "size"),
    [(KeyboardInterrupt, 300, 10), (SystemExit, 300, 10), (ModelError, 1600, 50)],
)
def test_a_faulty_batch_job_leaves_nothing_when_its_trial_never_ends(
    collection, monkeypatch, ending, count, size
):
    def diagnose(*_):
        raise ending("no trial")

    pets = collection(shots=4, tests=count, edge=8)
    with pets.served("openai", reader_of(pets, unsound.shifted(sound(pets)))) as server:
        with monkeypatch.context() as patch, suppress(ending):
            patch.setattr("manyshot.labelers.prompted.spot_checks.inspector.diagnose", diagnose)
            pets.label(batch_api=True, batch_size=size)
        server.reader = reader_of(pets, sound(pets))
        assert pets.is_right(pets.label(batch_api=True, batch_size=size))


def test_a_batch_job_may_begin_with_a_check(collection):
    pets = collection(tests=16, edge=8)
    with pets.served("openai") as server:
        assert pets.is_right(pets.label(batch_api=True, batch_size=1))
    assert checks_in(pets, server.calls[0]) == [1]


@pytest.mark.parametrize("size", simulated.SIZES)
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (fault, kind)
        for fault in simulated.FAULTS
        for kind in simulated.USUAL_COLLECTIONS
        if simulated.COLLECTIONS[kind].shots or fault != "One answer for everything"
    ],
)
def test_each_fault_leaves_at_most_a_tenth_wrong(fault, kind, size):
    collection = simulated.COLLECTIONS[kind]
    assert simulated.run(fault, collection, size, seed=0).wrong <= size / 10


@pytest.mark.parametrize("size", simulated.SIZES)
@pytest.mark.parametrize("kind", simulated.USUAL_COLLECTIONS)
@pytest.mark.parametrize("model", simulated.SOUND)
def test_no_sound_model_is_stopped(model, kind, size):
    assert not simulated.run(model, simulated.COLLECTIONS[kind], size, seed=0).was_stopped


@pytest.mark.parametrize("shots", [0, 3])
def test_one_answer_for_everything_may_be_the_truth(shots, caplog):
    outcome = simulated.run("Always right", simulated.Collection((1, 0), shots), 50, seed=0)
    assert (outcome.wrong, outcome.was_stopped) == (0, False)
    assert ("give examples of two classes" in caplog.text) == (not shots)


def test_with_no_examples_one_answer_is_a_fault_once_there_were_others(many, cli):
    read = unsound.only_when(lambda number: number >= 3, unsound.one_answer("cat"), sound(many))
    with many.served("openai", reader_of(many, read)):
        finished = cli("label", "images", "--classes", "cat,dog,fox", *many.flags)
    assert "every image got the same answer" in finished.err
    assert wrong_and_ok(many) == 0


@pytest.mark.parametrize("count", [16, 50, 51, 60, 130])
@pytest.mark.parametrize(
    "options",
    [{}, {"examples": None}, {"batch_size": 1}, {"examples": None, "batch_size": 7}],
    ids=str,
)
def test_a_dry_run_counts_the_checks_and_the_closing_trial(collection, count, options):
    pets = collection(tests=count, edge=8)
    with pets.served("openai") as server:
        options = {"examples": pets.examples, "classes": pets.classes, **pets.model} | options
        planned = manyshot.label(pets.images, dry_run=True, price=PRICE, **options).summary
        assert pets.is_right(manyshot.label(pets.images, progress=False, **options))
    assert planned["requests"] == len(server.calls)
    assert planned["cost_usd"] == pytest.approx(server.bill, rel=0.15)


@pytest.mark.parametrize("examples", [["-e", "examples"], ["--classes", "cat,dog,fox"]], ids=str)
@pytest.mark.parametrize("more", [[], ["--batch-api"], ["--multi-label"]], ids=str)
def test_a_small_run_stays_checked_when_it_is_run_again(collection, cli, examples, more):
    pets = collection(tests=20, edge=8)
    with pets.served("openai", reader_of(pets, unsound.shifted(sound(pets)))) as server:
        command = ["label", "images", *examples, *pets.flags, *more]
        for _ in range(2):
            assert "beside its own" in cli(*command).err
            assert wrong_and_ok(pets) == 0
        server.reader = reader_of(pets, sound(pets))
        assert (cli(*command).code, wrong_and_ok(pets)) == (0, 0)


@pytest.mark.parametrize("examples", [["-e", "examples"], ["--classes", "cat,dog,fox"]], ids=str)
def test_a_budget_with_no_room_for_a_trial_keeps_no_faulty_reply(
    collection, cli, monkeypatch, examples
):
    def diagnose(*_):
        raise BudgetReached("The budget is spent.")

    pets = collection(tests=20, edge=8)
    with pets.served("openai", reader_of(pets, unsound.shifted(sound(pets)))) as server:
        command = ["label", "images", *examples, *pets.flags]
        with monkeypatch.context() as patch:
            patch.setattr("manyshot.labelers.prompted.spot_checks.inspector.diagnose", diagnose)
            assert (cli(*command).code > 0, wrong_and_ok(pets)) == (True, 0)
        server.reader = reader_of(pets, sound(pets))
        assert (cli(*command).code, wrong_and_ok(pets)) == (0, 0)


@pytest.mark.parametrize("grid", ["2x2", "3x3"])
@pytest.mark.parametrize("count", [16, 50])
@pytest.mark.parametrize("fault", [unsound.shifted, unsound.first_image_only])
def test_faults_within_collages_are_caught(collection, cli, fault, count, grid):
    pets = collection(tests=count)
    faulty = fault(lambda truth, _: [label for label in truth if label])
    with pets.served("openai", CollageReader(pets.labels, faulty)):
        finished = cli("label", "images", "-e", "examples", *pets.flags, "--collage", grid)
    assert "whose answers are known" in finished.err
    assert wrong_and_ok(pets) == 0


def test_a_batch_job_with_fewer_checks_is_collected_at_no_further_cost(collection, monkeypatch):
    pets = collection(tests=50, edge=8)
    with pets.served("openai") as server:
        submit_and_stop(pets, monkeypatch, batch_size=50, spot_checks=False)
        assert pets.is_right(pets.label(batch_api=True, batch_size=50))
    assert len(server.calls) == 1


def test_a_later_run_that_collects_a_faulty_batch_job_checks_it(collection, monkeypatch):
    pets = collection(tests=20, edge=8)
    options = {"examples": None, "classes": pets.classes, "batch_api": True}
    with pets.served("openai", reader_of(pets, unsound.shifted(sound(pets)))):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(DeferredRun, "_collect_all", interrupt)
            manyshot.label(pets.images, **pets.model | options)
        with pytest.raises(ModelError, match="beside its own"):
            manyshot.label(pets.images, **pets.model | options)
