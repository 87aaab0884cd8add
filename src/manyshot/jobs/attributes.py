"""A job for each attribute, planned together, and their results as one."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property, reduce
from html import escape
from operator import add
from typing import TYPE_CHECKING

from manyshot.core.errors import InputError
from manyshot.core.options import Options
from manyshot.core.paths import AnyPath
from manyshot.core.replacing import file_stamp, would_lose
from manyshot.core.summary import Json, Spending
from manyshot.inputs.tables.writing import check_output
from manyshot.jobs.asking import Ask, Steps, finish
from manyshot.jobs.result import Interrupted, Result
from manyshot.labelers.factory import is_prompted, is_saved
from manyshot.labelers.interface import Plan
from manyshot.labels.attributes import AttributeTables, Joined
from manyshot.store import Store

if TYPE_CHECKING:
    from pandas import DataFrame

logger = logging.getLogger(__name__)

_FOR_ONE_ATTRIBUTE = ("classes", "catch", "class_mix", "background")


class Results(Result):
    """`attributes` has each attribute's own result, and `table` joins theirs."""

    def __init__(self, summary: Json, attributes: Mapping[str, Result]) -> None:
        super().__init__(summary, next(iter(attributes.values())).rows)
        self.attributes = dict(attributes)

    @cached_property
    def table(self) -> DataFrame:
        import pandas as pd

        joined = Joined.of({name: result.sheet for name, result in self.attributes.items()})
        return pd.DataFrame([row.cells for row in joined.rows], columns=joined.columns)

    def _repr_html_(self) -> str:
        each = self.attributes.items()
        return "".join(f"<h4>{escape(name)}</h4>{one._repr_html_()}" for name, one in each)


def label_attributes(
    steps_for: Callable[[AnyPath | None, Options], Steps],
    output: AnyPath | None,
    inputs: Sequence[AnyPath],
    options: Options,
) -> Result:
    """The attributes that an earlier run wrote to the output stay, unless it is overwritten."""
    if not output:
        return run_attributes(lambda _, own: steps_for(None, own), options)
    tables, names = AttributeTables(output), [one.name for one in options.attribute]
    if not options.dry_run:
        check_output(output, inputs, options.overwrite)
        if options.overwrite:
            tables.names = []
        elif not (tables := AttributeTables.up_to_date(output)).names and file_stamp(output):
            raise would_lose(output, "exists and is not an earlier output with attributes")
    if len({*map(tables.path_of, names)}) < len(names):
        raise InputError("The attributes' names must differ in more than their punctuation.")
    stamps = {name: file_stamp(tables.path_of(name)) for name in names}
    try:
        result = run_attributes(lambda name, own: steps_for(tables.path_of(name), own), options)
    finally:
        if written := [n for n in names if file_stamp(tables.path_of(n)) != stamps[n]]:
            if tables.names:  # Someone may have edited it while the job ran.
                tables = AttributeTables.up_to_date(output)
            tables.rewrite(written)
    result.summary["output"] = str(output) if written else None
    return result


def run_attributes(steps_for: Callable[[str, Options], Steps], options: Options) -> Result:
    """Every job is checked before any is run. After Ctrl-C, the later ones are left out."""
    _refuse_what_attributes_cannot_share(options)
    started, results, is_interrupted = time.monotonic(), dict[str, Result](), False
    with ExitStack() as stack:
        jobs, own = dict[str, Steps](), options
        for one in options.attribute:
            steps = steps_for(one.name, replace(own, attribute=(one,)))
            jobs[one.name] = stack.enter_context(closing(steps))
            own = replace(own, save_request=None)  # Only the run's first request is saved.
        asks = {name: next(steps) for name, steps in jobs.items()}
        plans = _plan(asks, stack.enter_context(Store(options.store)))
        _warn_if_paid_apart([some[0] for some in plans.values()], options)
        for name, steps in jobs.items():
            try:
                results[name] = finish(steps, plans[name])
            except Interrupted as interruption:
                results[name], is_interrupted = interruption.result, True
                break
        every = [plan for some in plans.values() for plan in some]
        if options.dry_run:
            totals = {"dry_run": True} | reduce(add, (plan.estimate() for plan in every)).as_json()
        else:
            totals = sum((plan.spent() for plan in every), Spending()).as_json()
    each = {name: result.summary for name, result in results.items()}
    summary = totals | {
        "model": options.model,
        "items": max(one["items"] for one in each.values()),
        "labelled": min(one["labelled"] for one in each.values()),
        "failures": [failure for one in each.values() for failure in one.get("failures", ())],
        "stopped": next(filter(None, (one.get("stopped") for one in each.values())), None),
        "seconds": round(time.monotonic() - started, 2),
        "attributes": each,
    }
    if options.save_request:
        summary["saved_request"] = next(iter(each.values()))["saved_request"]
    if is_interrupted:
        raise Interrupted(Results(summary, results))
    return Results(summary, results)


def _plan(asks: Mapping[str, Ask], store: Store) -> dict[str, list[Plan]]:
    """With one store and budget, and together if they are about the same images."""
    first, *others = asks.values()
    factory = replace(first.factory, store=store)
    if not (others and all(_go_together(first, other) for other in others)):
        return {name: replace(ask, factory=factory).plans() for name, ask in asks.items()}
    asked = {name: (ask.task, ask.folds[0][0]) for name, ask in asks.items()}
    plans = factory.build(first.options).plan_together(asked, first.folds[0][1])
    return {name: [plan] for name, plan in plans.items()}


def _warn_if_paid_apart(plans: Sequence[Plan], options: Options) -> None:
    if plans[1:] and is_prompted(options.escalate_to or options.model):
        recipes = {plan.paid.recipe for plan in plans}
        if len(recipes) > 1 or None in recipes:
            logger.warning(
                "In this run the attributes cannot share requests, so each is paid for apart."
            )


def _go_together(one: Ask, other: Ask) -> bool:
    """Folds and held-out images belong to one attribute."""
    if len(one.folds) > 1 or len(other.folds) > 1 or one.options.held_out is not None:
        return False
    shown = [(ask.options.value_range, ask.options.collage) for ask in (one, other)]
    (_, items), (_, others) = one.folds[0], other.folds[0]
    pairs = zip(items, others, strict=True)
    is_alike = shown[0] == shown[1] and len(items) == len(others)
    return is_alike and all((a.name, a.part) == (b.name, b.part) for a, b in pairs)


def _refuse_what_attributes_cannot_share(options: Options) -> None:
    if flags := options.given("tune", "find") or ["a saved labeler"] * is_saved(options.model):
        raise InputError(f"--attribute does not work with {flags[0]}; use --label-column.")
    if options.attribute[1:] and (flags := options.given(*_FOR_ONE_ATTRIBUTE)):
        raise InputError(
            f"{flags[0]} is about one attribute, so give it in a run with just that --attribute. "
            "The output keeps the others."
        )
