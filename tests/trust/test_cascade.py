import pytest

import manyshot
from manyshot.labelers.team.second_model import batch_alike
from tests.loopback import PixelReader, examples, queries, write_reply
from tests.support import MODELS, PRICE, asked, read_rows, times_asked


@pytest.fixture
def pets(blurry):
    return blurry(2.2, shots=40, tests=120)


def escalate(pets, **options):
    second = {"escalate_to": pets.model["model"], "base_url": pets.model["base_url"]}
    return manyshot.label(pets.images, pets.examples, progress=False, **second | options)


def alone(pets):
    return manyshot.label(pets.images, pets.examples, progress=False).table


def errors(pets, table):
    return (table.label != pets.expected).sum()


def test_only_the_least_sure_go_and_each_row_names_its_model(pets, cli):
    local = alone(pets)
    with pets.served() as server:
        flags = ["--escalate-to", *pets.flags[1:], "--no-spot-checks"]
        finished = cli("label", "images", "-e", "examples", *flags)
    rows = read_rows("labels.csv")
    sent = [row["source"] == MODELS["compatible"] for row in rows]
    assert (finished.code, sum(sent)) == (0, 30)
    assert "Escalated 30" in finished.out
    assert {row["source"] for row in rows} == {"local", MODELS["compatible"]}
    assert all(sent[row] for row in local.confidence.nsmallest(20).index)
    assert [times_asked(server, key) for key in pets.keys] == sent
    assert sum(r["label"] != n for r, n in zip(rows, pets.expected, strict=True)) < errors(
        pets, local
    )
    shown = {pic.key for call in asked(server) for pic, _ in examples(call)}
    assert not shown & {pic.key for call in asked(server) for _, pic in queries(call)}


def test_a_model_that_is_no_better_is_paid_for_the_held_out_images_alone(pets, caplog):
    with pets.served(reader=PixelReader({}, default="cat")) as server:
        result = escalate(pets)
    assert result.summary["escalation"] == "not better"
    assert "every image got the same answer" in caplog.text
    assert not any(times_asked(server, key) for key in pets.keys)
    assert result.table.equals(alone(pets))


def test_a_budget_reaches_the_least_sure_and_a_higher_one_pays_only_for_the_rest(pets):
    local, settings = alone(pets), {"price": PRICE, "batch_size": 5, "shots": 1, "concurrency": 1}
    with pets.served("openai") as server:
        planned = escalate(pets, dry_run=True, escalate_share=0.6, **settings).summary
        assert not server.calls
        budget = 0.8 * planned["cost_usd"]
        first = escalate(pets, budget=budget, escalate_share=0.6, **settings)
        assert server.bill <= budget
        second = escalate(pets, budget=1, escalate_share=0.6, **settings)
    sent = first.table.source != "local"
    assert 0 < sent.sum() < second.summary["escalated"] <= 72
    assert sent[local.confidence.nsmallest(5).index].all()
    assert set(first.table.status) == {"ok"}
    assert (first.summary["stopped"], first.summary["stopped_at_budget"]) == (None, True)
    assert max(times_asked(server, key) for key in pets.keys) == 1
    assert len(server.calls) == pytest.approx(planned["requests"], abs=1)


def test_an_image_that_the_second_model_fails_on_keeps_its_local_label(pets):
    local = alone(pets)
    hardest = local.confidence.idxmin()
    (pets.images / "broken.png").write_text("not an image")
    with pets.served(reader=PixelReader(pets.labels | {pets.keys[hardest]: "teapot"})):
        result = escalate(pets)
    assert list(result.table.loc[hardest, ["status", "source"]]) == ["ok", "local"]
    assert result.summary["statuses"] == {"ok": 120, "unreadable": 1}
    assert (result.summary["escalated"], result.summary["escalated_failed"]) == (29, 1)


def test_a_wrong_key_is_reported_and_loses_no_local_label(pets, cli):
    with pets.served("openai") as server:
        server.key = "another"
        finished = cli("label", "images", "-e", "examples", "--escalate-to", *pets.flags[1:])
    assert finished.code == 4
    assert "did not finish, so nothing was escalated" in finished.out
    assert {(row["status"], row["source"]) for row in read_rows("labels.csv")} == {("ok", "local")}


def test_eval_cross_validates_a_team_and_writes_its_report(pets, cli):
    with pets.served():
        command = ["eval", "-e", "examples", "--json"]
        both = cli(*command, "--escalate-to", *pets.flags[1:], "-o", "report").json
    assert both["accuracy"] > cli(*command).json["accuracy"]
    sources = [row["source"] for row in read_rows("report/predictions.csv")]
    assert both["escalated"] == sources.count(MODELS["compatible"]) > 0


def test_a_thousand_classes_go_by_shortlists_and_are_not_paid_for_twice(blurry):
    pets = blurry(0.9, classes=[f"kind {n}" for n in range(1000)], shots=1, tests=100)

    def knows_only_what_it_is_shown(call):
        shown = [name for _, name in examples(call)] or ["none"]
        right = [(n, pets.labels[pic.key]) for n, pic in queries(call) if pic.key in pets.labels]
        return write_reply(call, [(n, r if r in shown else shown[0], 90) for n, r in right])

    local = alone(pets)
    with pets.served(reader=knows_only_what_it_is_shown, max_images=100) as server:
        result = escalate(pets, escalate_share=0.3)
        assert len(asked(server)) <= 30 / 5 + 2  # With one trial of spot checks.
        escalate(pets, escalate_share=0.4)
    assert result.summary["escalation"] == "unchecked"
    is_sent = result.table.source != "local"
    is_right = [(table.label == pets.expected)[is_sent].sum() for table in (local, result.table)]
    assert is_right[0] < is_right[1]
    assert all(len(examples(c)) == c.text.count("\n- kind") <= 30 for c in asked(server))
    assert sorted(times_asked(server, key) for key in pets.keys) == [0] * 60 + [1] * 40


def test_classes_that_pass_the_image_limit_go_by_shortlists_too(blurry):
    pets = blurry(1.6, classes=[f"kind {n}" for n in range(40)], shots=2, tests=40)
    (pets.root / "models.toml").write_text(f'[models."{MODELS["compatible"]}"]\nmax_images = 20')
    with pets.served(max_images=20):
        assert escalate(pets, models="models.toml", dry_run=True).summary["requests"]
        summary = escalate(pets, models="models.toml").summary
    assert (summary["escalation"], summary["stopped"]) == ("better", None)
    assert summary["escalated"] + summary["escalated_failed"] == 10


def test_images_with_like_shortlists_share_a_batch():
    shortlists = {"a": {"cat", "lynx"}, "b": {"oak", "elm"}, "c": {"lynx", "puma"}, "d": {"elm"}}
    batches = batch_alike(shortlists, most_classes=3, size=50)
    assert [batch.keys for batch in batches] == [["a", "c"], ["b", "d"]]
    assert batches[0].classes == {"cat", "lynx", "puma"}


def test_the_first_model_must_be_local(pets, cli):
    finished = cli(
        "label", "images", "-e", "examples", "--model=openai:a", "--escalate-to=openai:b"
    )
    assert (finished.code, "from a local --model" in finished.err) == (2, True)


def test_the_held_out_images_and_the_others_can_go_by_the_batch_api(pets):
    with pets.served("anthropic") as server:
        assert escalate(pets, batch_api=True, shots=1).summary["escalated"] == 30
    assert all(call.batch for call in server.calls)


def test_a_cross_validated_team_reports_every_fold(blurry, cli):
    pets = blurry(2.2, shots=40, tests=1)
    right, asked_so_far = PixelReader(pets.labels), []

    def fails_in_the_last_fold(call):
        asked_so_far.extend(filter(examples, [call]))
        return right(call) if len(asked_so_far) <= 12 else PixelReader({}, default="cat")(call)

    with pets.served(reader=fails_in_the_last_fold):
        command = ["eval", "-e", "examples", "--escalate-to", *pets.flags[1:]]
        planned = cli(*command, "--dry-run", "--json").json
        summary, printed = cli(*command, "--json").json, cli(*command).out
    assert summary["escalation_by_fold"] == [*["better"] * 4, "not better"]
    assert (summary["escalation"], summary["escalated"], summary["checks"]) == ("better", 24, 200)
    assert "better in 4, not better in 1" in printed
    assert "Escalated 24" in printed
    assert "nothing was escalated" not in printed
    assert "for 200 held-out images" in planned["notes"][0]
    assert "the 30 least sure" in planned["notes"][0]


@pytest.mark.parametrize("classes", [3, 1000])
def test_a_second_model_that_shifts_its_answers_is_stopped(blurry, classes):
    pets = blurry(0.9, classes=[f"kind {n}" for n in range(classes)], shots=1, tests=100)

    def shifts(call):
        shown = [name for _, name in examples(call)] or ["none"]
        right = [pets.labels.get(pic.key) for _, pic in queries(call)]
        given = [name if name in shown else shown[0] for name in right[1:] + right[:1]]
        return write_reply(call, [(n, name, 90) for n, name in enumerate(given, 1)])

    with pets.served(reader=shifts, max_images=100):
        summary = escalate(pets, escalate_share=0.3).summary
    assert "beside its own" in summary["stopped"]
    assert not summary["escalated"]
