"""What the planner says that a sample will certify, against what samples then certify."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, logit

from manyshot.trust.audit_forecast import SimulatedAudits
from manyshot.trust.bounds import certified_rows
from tests.review.browser import press, reviewing, settle
from tests.review.test_keeping_up import audit
from tests.support import read_rows, write_rows

ROWS, MAX_ERROR, RISK = 1500, 0.05, 0.04
CONFIDENCE = 1 - np.linspace(0.1, 0.9, ROWS) ** 4
CERTIFY = ("certify", "labels.csv")


def wrong_labels(random, shift):
    return random.random(ROWS) < expit(logit(1 - CONFIDENCE) + shift)


def forecast(checked, wrong, more):
    audits = SimulatedAudits(CONFIDENCE, checked, wrong, is_calibrated=True)
    return np.subtract(*audits.passing(np.arange(ROWS), 0, more, MAX_ERROR, RISK))


def outcome(checked, wrong):
    return (certified_rows(CONFIDENCE, checked, wrong, MAX_ERROR, RISK) & ~(checked & wrong)).sum()


@pytest.mark.parametrize("size", [120, 400])
def test_it_is_right_on_average_though_the_confidences_are_somewhat_off(size):
    random, nothing = np.random.default_rng(1), np.zeros(ROWS, bool)
    outcomes = np.array(
        [
            outcome(random.permutation(ROWS) < size, wrong_labels(random, random.normal(0, 0.6)))
            for _ in range(150)
        ]
    )
    trials = forecast(nothing, nothing, size)
    low, high = np.quantile(trials, [0.1, 0.9])
    assert trials.mean() == pytest.approx(outcomes.mean(), abs=0.05 * ROWS)
    assert np.mean((low <= outcomes) & (outcomes <= high)) >= 0.75


@pytest.mark.parametrize("shift", [-2, 1.5])
def test_a_further_round_learns_from_the_checks_how_far_off_they_are(shift):
    random, gaps = np.random.default_rng(2), []
    for _ in range(25):
        lots, wrong = random.permutation(ROWS), wrong_labels(random, shift)
        gaps.append(forecast(lots < 300, wrong, 300).mean() - outcome(lots < 600, wrong))
    assert abs(np.mean(gaps)) < 0.05 * ROWS


def test_modest_confidences_do_not_make_an_audit_look_hopeless(predicted, cli):
    pets = predicted(tests=300, wrong=0, shots=0, edge=8)
    rows = [row | {"confidence": 0.92} for row in read_rows("labels.csv")]
    write_rows("labels.csv", [rows[0], *(row.values() for row in rows)])
    plan = cli(*CERTIFY, "--max-error", 0.05, "--json").json
    (row,) = (row for row in plan["forecast"] if row["draw"] == plan["suggested_draw"])
    assert row["low"] < row["coverage"] < 0.5 < 0.95 < row["high"]
    assert audit(cli, pets, row["draw"], max_error=0.05)["coverage"] == 1


def test_a_sample_of_nearly_every_row_is_not_suggested(predicted, cli):
    predicted(tests=385, wrong=0, shots=0, edge=8)
    rows = [row | {"confidence": 0.95} for row in read_rows("labels.csv")]
    write_rows("labels.csv", [rows[0], *(row.values() for row in rows)])
    plan = cli(*CERTIFY, "--max-error", 0.05, "--json").json
    assert plan["suggested_draw"] < 385 / 2 < 300 < plan["forecast"][-2]["draw"]


@pytest.mark.parametrize("flags", [(), ("--per-class",)])
def test_a_draw_too_small_to_certify_anything_is_refused(predicted, cli, flags):
    predicted(tests=300, wrong=0, shots=0, edge=8)
    terms = (*CERTIFY, "--max-error", 0.1, *flags)
    fewest = cli(*terms, "--json").json["fewest_draw"]
    refused = cli(*terms, "--draw", fewest - 1)
    assert (refused.code, f"Draw {fewest} or more" in refused.err) == (2, True)
    assert [path.name for path in Path().glob("labels*")] == ["labels.csv"]
    cli(*terms, "--draw", fewest)
    Path("labels.checks.csv").write_text(Path("truth.csv").read_text())
    assert cli(*CERTIFY, "--json").json["certified"] >= 100


def test_the_pages_errors_speak_of_percent_and_of_no_flag(predicted, browser):
    predicted(tests=60)
    with reviewing(browser, "labels.csv") as page:
        page.click("[data-tab=audit]")
        settle(page)
        page.fill("#draw", "5")
        press(page, "Enter")
        assert "too small to certify any label at 5% error" in page.inner_text("#problems")
        assert page.locator("#confirm[open]").count() == 0
        page.fill("#max-error", "150")
        page.click("[data-tab=audit]")
        settle(page)
        assert "less than 100%" in page.inner_text("#problems")
        assert "--" not in page.inner_text("#problems")
    assert not Path("labels.audit.json").exists()


def test_a_further_round_that_cannot_certify_is_neither_offered_nor_drawn(predicted, cli):
    predicted(tests=300, wrong=0, shots=0, edge=8)
    cli(*CERTIFY, "--max-error", 0.2, "--draw", 20)
    rows = [(row["image"], "wolf") for row in read_rows("labels.checks.csv")]
    write_rows("labels.checks.csv", [("image", "label"), *rows])
    assert cli(*CERTIFY, "--json").json["next_round"] is None
    assert "cannot certify any label" in cli(*CERTIFY, "--draw", 20).err
    assert len(read_rows("labels.checks.csv")) == 20


def test_a_further_round_of_little_hope_is_said_to_be_so(predicted, browser, cli):
    predicted(tests=300, wrong=0, edge=8)
    rows = [row | {"confidence": 0.2} for row in read_rows("labels.csv")]
    write_rows("labels.csv", [rows[0], *(row.values() for row in rows)])
    cli(*CERTIFY, "--max-error", 0.5, "--draw", 20)
    labels = {row["image"]: row["label"] for row in rows}
    drawn = [row["image"] for row in read_rows("labels.checks.csv")]
    checks = [(image, labels[image] if n < 8 else "wolf") for n, image in enumerate(drawn)]
    write_rows("labels.checks.csv", [("image", "label"), *checks])
    found = cli(*CERTIFY, "--json").json
    assert found["certified"] + found["human_only"] + found["for_review"] == 300
    assert "is unlikely to certify any more" in cli(*CERTIFY).out
    with reviewing(browser, "labels.csv") as page:
        page.click("[data-tab=audit]")
        page.click("#draw-more")
        assert "unlikely to certify any more" in page.inner_text("#confirm[open]")
        page.click("#confirm [value=no]")
        settle(page)
    assert len(read_rows("labels.checks.csv")) == 20


def test_a_further_round_that_will_help_is_forecast_within_its_range(predicted, cli):
    pets = predicted(tests=300, wrong=0, shots=0, edge=8)
    audit(cli, pets, 30, max_error=0.1)
    rows = read_rows("labels.checks.csv")
    least_sure = min(rows, key=lambda row: int(Path(row["image"]).stem))
    write_rows(
        "labels.checks.csv",
        [
            ("image", "label"),
            *((r["image"], "wolf" if r is least_sure else r["label"]) for r in rows),
        ],
    )
    first = cli(*CERTIFY, "--json").json
    assert (first["certified"], first["next_round"]["saves_work"]) == (0, True)
    added = audit(cli, pets, 30, max_error=0.1)["certified"] - 60
    assert 0 < added <= first["next_round"]["high"] == 240
