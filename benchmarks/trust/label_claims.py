"""Claims about a run's labels: their confidence, what it warns of, its flags and its forecast."""

import pandas as pd
from PIL import Image, ImageFilter

import manyshot
from benchmarks.trust.samples import GROUPS, SINGLE_LABEL_SETS, mislabelled, mixed
from benchmarks.trust.trial import (
    ROTATION,
    Claim,
    by,
    held,
    mark,
    percent,
    points,
    scored_counts,
    tally,
)
from tests.trust.calibration import brier, calibration_error

MIXED_SETS = ("eurosat", "coffee", "traps")
"""These have enough images of each class to make collections of other mixes."""
ROUNDS, PAGE = 2, 48
FOUND_BY_SHARE = {0.3: 0.95, 0.15: 0.7}
BLURRED = 60


def measure_confidence(trial):
    run, path = trial.first, trial.new_folder() / "labels.csv"
    reviewed, each_round = run.rows.head(0), min(PAGE, len(run.rows) // 8)
    for done in range(ROUNDS + 1):
        rows = run.rows[~run.rows.image.isin(reviewed.image)]
        confidence, right = rows.confidence.to_numpy(), rows.right.to_numpy()
        yield {
            "rounds": done,
            "confidence": confidence.mean(),
            "accuracy": right.mean(),
            "calibrated": rows.calibrated.mean(),
            "error": calibration_error(confidence, right),
            "brier": brier(confidence, right),
            "constant": brier(right.mean(), right),
        }
        if not done:  # The other claims go on with the first table as it is.
            for file in run.path.parent.glob("labels.*"):
                path.with_name(file.name).write_bytes(file.read_bytes())
        if done < ROUNDS:
            reviewed = pd.concat([reviewed, rows.nsmallest(each_round, "confidence")])
            run = trial.relabel(path, reviewed)


def confidence_table(runs):
    runs = runs.assign(gap=runs.confidence - runs.accuracy)
    for name, some in by(runs, "set"):
        first, gaps = some[some.rounds == 0], some.groupby("rounds").gap.mean()
        yield {
            "Set": name,
            "Calibrated": percent(some.calibrated),
            "Confidence": percent(first.confidence),
            "Accuracy": percent(first.accuracy),
            "Gap": points(gaps[0]),
            **{f"After round {n}": points(gaps[n]) for n in range(1, ROUNDS + 1)},
            "Worst run": points(max(some.gap, key=abs)),
            "Calibration error": f"{first.error.mean():.3f}",
            "Brier score (constant)": f"{first.brier.mean():.3f} ({first.constant.mean():.3f})",
        } | mark(some.calibrated.min() == 1, gaps.abs().max() <= 0.08)


def measure_skew(trial):
    for common, run in trial.skewed.items():
        rare = run.rows[run.rows.label != common]
        likeliest = trial.label(trial.skewed_collections[common], aim="accuracy")
        yield {
            "confidence": run.rows.confidence.mean(),
            "accuracy": run.rows.right.mean(),
            "rare": len(rare),
            "rare_right": rare.right.sum(),
            "rare_confidence": rare.confidence.sum(),
            "aimed": likeliest.rows.right.mean(),
        }


def skew_table(runs):
    for name, some in by(runs, "set"):
        yield {
            "Set": name,
            "Confidence": percent(some.confidence),
            "Accuracy": percent(some.accuracy),
            "Rare labels' confidence": percent(some.rare_confidence.sum() / some.rare.sum()),
            "Their accuracy": percent(some.rare_right.sum() / some.rare.sum()),
            "Accuracy with `--aim accuracy`": percent(some.aimed),
        } | mark(abs(some.confidence.mean() - some.accuracy.mean()) <= 0.08)


def measure_missing(trial):
    sample = trial.sample
    for name in sample.rotation(ROTATION) if len(sample.classes) > 2 else ():
        is_missing = sample.examples.label == name
        examples = sample.examples[~is_missing]
        images = pd.concat([sample.collection, sample.examples[is_missing]])
        for share in FOUND_BY_SHARE:
            collection = mixed(images, name, share, sample.seed)
            run = trial.label(collection, examples)
            is_new = run.rows.truth == name
            purity = is_new.groupby(run.unfamiliar).mean().drop(0, errors="ignore")
            figures = {
                "class": name,
                "share": share,
                "found": (purity > 0.5).any(),
                "grouped": (run.unfamiliar[is_new] > 0).mean(),
                "confidence": run.rows.confidence.mean(),
                "accuracy": run.rows.right.mean(),
            } | scored_counts(run.count()["counts"], run.rows.truth)
            if share == max(FOUND_BY_SHARE):
                rows = trial.label(collection, examples, allow_unknown=True).rows
                unknown = rows.status == "unknown"
                figures |= {"caught": unknown[is_new].mean(), "lost": unknown[~is_new].mean()}
            yield figures


def missing_table(runs):
    together = pd.concat([runs, runs.assign(set="All")]).sort_values(
        "share", ascending=False, kind="stable"
    )
    for (share, name), some in by(together, "share", "set"):
        yield {
            "Share": f"{share:.0%}",
            "Set": name,
            "Found": tally(some.found),
            "Its images in a group": percent(some.grouped),
            "Confidence": percent(some.confidence),
            "Accuracy": percent(some.accuracy),
            "Count intervals held": held(some),
            "`unknown`: its images": percent(some.caught),
            "`unknown`: others": percent(some.lost),
        } | mark(
            some.found.mean() >= FOUND_BY_SHARE[share],
            abs(some.confidence.mean() - some.accuracy.mean()) <= 0.1,
            some.held.sum() >= 0.9 * some.intervals.sum(),
        )


def measure_alarms(trial):
    runs = [("Clean", trial.first)]
    if trial.sample.name in MIXED_SETS:
        runs += [("One class is 90%", run) for run in trial.skewed.values()]
    for kind, run in runs:
        yield {"kind": kind, "unfamiliar": run.unfamiliar.any(), "drift": run.summary["drift"]}


def alarms_table(runs):
    for kind, some in by(runs.sort_values("kind", kind="stable"), "kind"):
        drift = some.drift.fillna(False).astype(bool)
        yield {
            "Collection": kind,
            "An unfamiliar group": tally(some.unfamiliar),
            "A drift warning": tally(drift),
            "On": ", ".join(some.set[some.unfamiliar | drift].unique()),
        } | mark(some.unfamiliar.mean() <= 0.05, drift.mean() <= 0.05)


def measure_drift(trial):
    # The first images are much the same in every seed, so few have to be encoded.
    collection, folder = trial.sample.collection.head(BLURRED), trial.new_folder()
    paths = [str(folder / f"{number}.png") for number in range(len(collection))]
    for image, path in zip(collection.image, paths, strict=True):
        Image.open(image).convert("RGB").filter(ImageFilter.GaussianBlur(2)).save(path)
    run = trial.label(collection.assign(image=paths))
    yield {"drift": bool(run.summary["drift"]), "accuracy": run.rows.right.mean()}


def drift_table(runs):
    for name, some in by(runs, "set"):
        row = {"Set": name, "Accuracy": percent(some.accuracy), "Warned": tally(some.drift)}
        yield row | mark(some.drift.all())


def measure_catch(trial):
    examples = mislabelled(trial.sample.examples, 0.1, trial.sample.seed)
    spoilt = trial.label(examples=examples, catch=trial.to_catch)
    figures = {}
    for suffix, run in {"": trial.catching, "_spoilt": spoilt}.items():
        flagged, wanted = run.rows.flagged.astype(bool), run.rows.truth.isin(trial.to_catch)
        figures |= {f"caught{suffix}": flagged[wanted].mean(), f"flagged{suffix}": flagged.mean()}
    total = trial.catching.count()["catch"]
    yield figures | {
        "wanted": wanted.mean(),
        "total": total["low"] <= wanted.sum() <= total["high"],
    }


def catch_table(runs):
    for name, some in by(runs, "set"):
        yield {
            "Set": name,
            "Images to catch": percent(some.wanted),
            "Flagged": percent(some.flagged),
            "Caught": percent(some.caught),
            "Worst run": percent(some.caught.min()),
            "`count`'s total held": tally(some.total),
            "Flagged, with wrong examples": percent(some.flagged_spoilt),
            "Caught then": percent(some.caught_spoilt),
        } | mark(some.caught.mean() >= 0.9, some.flagged_spoilt.mean() <= 2 * some.flagged.mean())


def measure_groups(trial):
    if trial.sample.name.endswith(GROUPS):
        pooled = trial.label(label_groups=True)
        yield {"apart": trial.first.rows.right.mean(), "pooled": pooled.rows.right.mean()}


def groups_table(runs):
    for name, some in by(runs, "set"):
        yield {
            "Set": name,
            "Accuracy": percent(some.apart),
            "With `--label-groups`": percent(some.pooled),
        } | mark(some.pooled.mean() >= some.apart.mean())


def measure_forecast(trial):
    sample, cases = trial.sample, {"": (None, trial.first)}
    if sample.name in MIXED_SETS:
        is_whole = sample.examples.label.isin(sample.rotation(len(sample.classes) // 3))
        few = sample.examples.groupby("label").cumcount() < 3
        unequal = sample.examples[is_whole | few]
        cases[", most classes cut to 3 examples"] = unequal, trial.label(examples=unequal)
    for case, (examples, run) in cases.items():
        summary = manyshot.evaluate(None, trial.table_of(examples), **trial.options).summary
        yield {
            "set": sample.name + case,
            "forecast": summary["balanced_accuracy"],
            "low": summary["balanced_low"],
            "high": summary["balanced_high"],
            "own_mix": summary["accuracy"],
            "actual": run.rows.groupby("truth").right.mean().mean(),
        }


def forecast_table(runs):
    for name, some in by(runs, "set"):
        yield {
            "Set": name,
            "Forecast": percent(some.forecast),
            "Its interval": f"{percent(some.low)} to {percent(some.high)}",
            "On the collection": percent(some.actual),
            "Intervals held": tally(some.actual.between(some.low, some.high)),
            "At the examples' mix": percent(some.own_mix),
        } | mark(abs(some.forecast.mean() - some.actual.mean()) <= 0.08)


CLAIMS = {
    "confidence": Claim(
        "Every row is calibrated, and mean confidence is within 8 points of accuracy, at first and "
        "after each round of review.",
        SINGLE_LABEL_SETS,
        measure_confidence,
        confidence_table,
    ),
    "skew": Claim(
        "Where one class is 90% of the images, mean confidence is within 8 points of accuracy.",
        (*MIXED_SETS, "tiles"),
        measure_skew,
        skew_table,
    ),
    "missing": Claim(
        "A class that the examples lack is found in 95% of runs at a share of 30%, and in 70% at "
        "15%. Mean confidence is within 10 points of accuracy, and 90% of count intervals hold.",
        ("ucmerced", *MIXED_SETS),
        measure_missing,
        missing_table,
    ),
    "alarms": Claim(
        "Where no class is missing, at most 5% of runs raise each alarm.",
        SINGLE_LABEL_SETS,
        measure_alarms,
        alarms_table,
    ),
    "drift": Claim(
        "Blurring the images by 2 pixels always raises the drift warning.",
        ("eurosat",),
        measure_drift,
        drift_table,
    ),
    "catch": Claim(
        "`--catch` at 95% catches 90%. With a tenth of the examples wrong, it flags at most twice "
        "as many rows.",
        ("eurosat", "pcb", "tiles", "tiles" + GROUPS),
        measure_catch,
        catch_table,
    ),
    "groups": Claim(
        "`--label-groups` loses no accuracy where each group has one class.",
        ("tiles" + GROUPS, "traps" + GROUPS),
        measure_groups,
        groups_table,
    ),
    "eval": Claim(
        "The balanced accuracy that `eval` forecasts is within 8 points of the collection's.",
        SINGLE_LABEL_SETS,
        measure_forecast,
        forecast_table,
    ),
}
