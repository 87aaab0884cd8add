"""Claims about audits: the planner's forecast, the certificate, and counts from the checks."""

import shutil
from importlib.util import find_spec

import numpy as np
import pandas as pd

from benchmarks.trust.trial import (
    Claim,
    Run,
    by,
    held,
    mark,
    percent,
    scored_counts,
    tally,
)
from manyshot.jobs.certify import CertifySettings, certify_job

MAX_ERROR = {"eurosat": 0.05, "ucmerced": 0.03, "ham10000": 0.2, "coffee": 0.1, "traps": 0.05}
USUAL_ERROR = 0.05
DRAWS = 15
CHECKED_SHARE = 0.4


def audits(trial, run, max_error, size):
    """Each is of a copy of the run's table, whose rows gain `checked` and `certified`."""
    truth = run.rows.truth.set_axis(pd.read_csv(run.path).image)
    for seed in range(DRAWS):
        folder = shutil.copytree(run.path.parent, trial.new_folder(), dirs_exist_ok=True)
        path = folder / run.path.name
        file = certify_job(path, CertifySettings(max_error, size, seed=seed))["checks"]
        checks = pd.read_csv(file)
        checks.assign(label=checks.image.map(truth)).to_csv(file, index=False)
        summary = certify_job(path, CertifySettings())
        certified = pd.read_csv(summary["output"]).certified
        rows = run.rows.assign(checked=truth.index.isin(checks.image), certified=certified)
        yield Run(path, summary, rows)


def measure_certificates(trial):
    run, max_error = trial.first, MAX_ERROR.get(trial.sample.name, USUAL_ERROR)
    forecasts = certify_job(run.path, CertifySettings(max_error))["forecast"]
    forecast = min(forecasts, key=lambda row: abs(row["draw"] - CHECKED_SHARE * len(run.rows)))
    figures = {"max_error": max_error, "draw": forecast["draw"], "forecast": forecast["coverage"]}
    for audit in audits(trial, run, max_error, forecast["draw"]):
        coverage, certified = audit.summary["coverage"], audit.rows.certified
        yield figures | {
            "coverage": coverage,
            "in_range": forecast["low"] <= coverage <= forecast["high"],
            "broken": (~audit.rows.right[certified]).mean() > max_error,
        }


def certificates_table(runs):
    for name, some in by(runs, "set"):
        forecast, coverage = some.groupby("seed")[["forecast", "coverage"]].mean().mean()
        yield {
            "Set": name,
            "Bound": f"{some.max_error.max():.0%}",
            "Checks": f"{some.draw.mean():.0f}",
            "Forecast": percent(forecast),
            "Certified": percent(coverage),
            "Within its 80% range": tally(some.in_range),
            "Broke the bound": tally(some.broken),
        } | mark(some.broken.mean() <= 0.05, abs(forecast - coverage) <= 0.15)


def measure_checked_counts(trial):
    run, classes = trial.catching, trial.sample.classes
    is_wanted = run.rows.truth.isin(trial.to_catch)
    missed = 1 - run.rows.flagged[is_wanted].astype(bool).mean()
    # So loose a bound is never refused, and the counts do not depend on it.
    for audit in audits(trial, run, 0.5, size := round(CHECKED_SHARE * len(run.rows))):
        figures = scored_counts(audit.count()["counts"], run.rows.truth)
        figures |= {"checks": size, "bounded": missed <= audit.summary["catch"]["miss_bound"]}
        yield figures | (ppi_intervals(audit.rows, classes) if find_spec("ppi_py") else {})


def ppi_intervals(rows, classes):
    from ppi_py import ppi_mean_ci

    holds, widths, checked = [], [], rows.checked.to_numpy()
    for name in classes:
        said, has = ((column == name).to_numpy(float) for column in (rows.label, rows.truth))
        shares = ppi_mean_ci(has[checked], said[checked], said[~checked], alpha=0.05)
        low, high = np.ravel(shares) * len(rows)
        holds.append(low - 1e-6 <= has.sum() <= high + 1e-6)
        widths.append(high - low)
    return {"ppi_held": np.mean(holds), "ppi_width": np.nanmean(widths)}


def checked_counts_table(runs):
    for name, some in by(runs, "set"):
        row = {
            "Set": name,
            "Checks": f"{some.checks.mean():.0f}",
            "Intervals held": held(some),
            "Their width": f"{some.width.mean():.1f}",
            "Bound on misses held": tally(some.bounded),
        }
        if "ppi_held" in some:
            row["ppi-python's intervals held"] = percent(some.ppi_held)
            row["Width of those"] = f"{some.ppi_width.mean():.1f}"
        yield row | mark(
            some.held.sum() >= 0.95 * some.intervals.sum(), some.bounded.mean() >= 0.95
        )


CLAIMS = {
    "audit": Claim(
        "At most 5% of certificates break their bound, and the share that they certify is within "
        "15 points of the planner's forecast.",
        (*MAX_ERROR, "tiles"),
        measure_certificates,
        certificates_table,
    ),
    "checked-counts": Claim(
        "After an audit, 95% of `count`'s intervals hold, and 95% of the bounds on misses.",
        ("eurosat", "tiles"),
        measure_checked_counts,
        checked_counts_table,
    ),
}
