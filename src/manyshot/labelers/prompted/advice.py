"""What a dry run says: the plan's cost, and the cost of its nearest neighbours."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from manyshot.options import Options
from manyshot.prompt import Picture
from manyshot.runner.fit import Fitter, largest, shape_of
from manyshot.runner.forecast import Workload
from manyshot.styles.base import Subject

_SMALLEST_SIZE_TO_SUGGEST = 32


def dry_run_report(
    workload: Workload, fitter: Fitter, shots: int, options: Options
) -> dict[str, Any]:
    forecast = workload.forecast()
    report = {
        "requests": forecast.requests,
        **asdict(forecast.usage),
        "cached_share": forecast.cached_share,
        "cost_usd": forecast.dollars,
        "cost_usd_without_cache": workload.forecast(hits=False).dollars,
    }
    if workload.model.provider not in ("compatible", "vertex") and workload.model.price:
        live, batch = (replace(workload, batch_api=b) for b in (False, True))
        report["cost_usd_live"] = live.forecast().dollars
        report["cost_usd_batch_api"] = batch.forecast().dollars
        report["cost_usd_batch_api_without_cache"] = batch.forecast(hits=False).dollars
    report["alternatives"] = [
        {
            "change": change,
            "requests": other.requests,
            "input_tokens": other.forecast().usage.input_tokens,
            "cost_usd": other.forecast().dollars,
        }
        for change, other in dict(_neighbours(workload, fitter, shots)).items()
        if workload.queries
    ]
    report["notes"] = list(_caveats(workload, fitter, options))
    return report


def shots_below_the_tier(workload: Workload, fitter: Fitter, shots: int) -> int | None:
    """If the plan's requests pay a long-prompt rate, the most shots that would not."""
    price, queries = workload.model.price, min(workload.batch_size, workload.queries)
    if price is None:
        return None

    def is_below(count: int) -> bool:
        return price.rates(round(fitter.shape(count).of(queries).tokens)) == price.rates(0)

    return None if is_below(shots) else largest(shots, is_below)


def _neighbours(workload: Workload, fitter: Fitter, shots: int) -> Iterator[tuple[str, Workload]]:
    for fewer in (shots_below_the_tier(workload, fitter, shots), shots // 2, shots // 4):
        if fewer:
            yield f"--shots {fewer}", replace(workload, shape=fitter.measure(fewer))
    script = fitter.script(shots)
    subjects = [*(shown.subject for shown in script.shown), *fitter.sample]
    edge = max((max(s.width, s.height) for s in subjects if isinstance(s, Picture)), default=0) // 2
    # One measurement of a server cannot tell how its count varies with size.
    if edge >= _SMALLEST_SIZE_TO_SUGGEST and not fitter.meter.measured:
        shown = tuple(replace(s, subject=_shrunk(s.subject, edge)) for s in script.shown)
        sample = [_shrunk(subject, edge) for subject in fitter.sample]
        shape = shape_of(replace(script, shown=shown), fitter.meter, sample)
        yield f"--image-size {edge}", replace(workload, shape=shape)
    larger = fitter.largest_batch(shots, min(2 * workload.batch_size, workload.queries))
    if larger > workload.batch_size:
        yield f"--batch-size {larger}", replace(workload, batch_size=larger)


def _shrunk(subject: Subject, edge: int) -> Subject:
    if (
        not isinstance(subject, Picture)
        or (scale := edge / max(subject.width, subject.height)) >= 1
    ):
        return subject
    width, height = (max(round(side * scale), 1) for side in (subject.width, subject.height))
    return replace(subject, width=width, height=height)


def _caveats(workload: Workload, fitter: Fitter, options: Options) -> Iterator[str]:
    model = workload.model
    if model.price is None:
        yield f"No price is known for {model.name}; give one with --price in=2,out=10."
    if model.profile.image_rule == "unknown" and not fitter.meter.measured:
        yield "Image tokens are a guess until a real run has measured this server."
    if model.profile.reasoning_tokens and model.provider != "compatible":
        yield (
            "Reasoning is billed as output and is not in this estimate; each request leaves "
            f"room for {model.profile.reasoning_tokens:,} tokens of it."
        )
    dollars = workload.forecast().dollars
    if options.budget is not None and dollars is not None and dollars > options.budget:
        yield f"The budget of ${options.budget:g} would stop this run before its end."
