"""Summaries for people. Plain text only, so that users' words are never read as markup."""

import json
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from manyshot.cli.finds_display import score_rows, search_lines
from manyshot.core.terminal import printable
from manyshot.core.wording import abridged, counted, dollars, in_points, percent, useless_flags
from manyshot.report import unfamiliar_groups
from manyshot.report.headline import score_sentences, scores_one_class, tested_mix

EXIT_WITH_FAILURES, EXIT_STOPPED = 3, 4

_FAR_FROM_EQUAL = 0.25
_STRANGEST_TO_NAME = 3
_SOURCES = {
    "given": "as you gave it",
    "estimated": "as estimated from the images",
    "estimated with the held-out images": "as estimated from the images and the held-out ones",
}


Summary = dict[str, Any]

CLASSES_TO_LIST = 25


def show(summary: Summary, lines: Iterable[str], as_json: bool) -> None:
    print(json.dumps(summary) if as_json else printable("\n".join(lines)))
    if summary.get("stopped"):
        print(printable(summary["stopped"]), file=sys.stderr)


def show_summary(summary: Summary, as_json: bool) -> None:
    describe = _estimate if summary.get("dry_run") else _outcome
    lines = chain(each_attribute(summary, describe), _of_all_attributes(summary))
    show(summary, lines, as_json)


def each_attribute(s: Summary, describe: Callable[[Summary], Iterable[str]]) -> Iterator[str]:
    """Under its name. A summary with no attributes is described as it is."""
    if "attributes" not in s:
        yield from describe(s)
    for name, own in s.get("attributes", {}).items():
        yield from (f"{name}:", *(f"  {line}".rstrip() for line in describe(own)), "")


def _of_all_attributes(s: Summary) -> Iterator[str]:
    if "attributes" in s and "requests" in s:
        yield f"In all: {_tokens(s)}{_priced(s)}"
    if "attributes" in s and s.get("output"):
        yield f"Wrote {s['output']}, with a column for each attribute."


def show_fit(s: Summary, as_json: bool) -> None:
    basis = "calibrated on the examples" if s["calibrated"] else "raw, not tested against labels"
    lines = [
        f"Fitted {s['model']} to {counted(s['examples'], 'example')} in {s['seconds']:,.1f} s.",
        f"{counted(s['classes'], 'class')}: {abridged(s['class_names'])}.",
        *search_lines(s),
        *_escalation(s),
        *(_spending(s) if "requests" in s else ()),
        *_closer_look(s),
        *_threshold(s),
        *([] if _has_one_class(s) else [f"Its confidence is {basis}."]),
        f"Wrote {s['output']}",
        f"Next: {shlex.join(['manyshot', 'label', 'IMAGES', '--model', s['output']])}",
    ]
    show(s, lines, as_json)


def show_demo(points: Sequence[Summary], as_json: bool) -> None:
    rows = [
        (
            f"{p['shots']:>16}",
            f"{p['accuracy']:8.1%}",
            f"{p['low']:.0%} to {p['high']:.0%}",
            "#" * round(40 * p["accuracy"]),
        )
        for p in points
    ]
    last = points[-1]
    lines = [
        f"Labelled {last['items']} handwritten digits from scikit-learn, with no training.",
        *table([("Examples a class", "Accuracy", "95% interval", ""), *rows]),
        "Now try your own: manyshot label photos/ --examples labelled/",
    ]
    cost = None if last["cost_usd"] is None else sum(point["cost_usd"] for point in points)
    summary = {key: last[key] for key in ("items", "labelled", "accuracy", "std")}
    show(summary | {"cost_usd": cost, "points": points}, lines, as_json)


def exit_status(summary: Summary) -> int:
    if summary.get("stopped"):
        return EXIT_STOPPED
    return EXIT_WITH_FAILURES if summary.get("failures") else 0


def show_study(summary: Summary, as_json: bool) -> None:
    cells = summary.pop("table", [])
    lines = [*filter(None, [summary.get("finding")]), *table(cells), *trial_lines(summary)]
    written = [f"Wrote {summary['report']}"] if "report" in summary else []
    show(summary, [*lines, *summary.get("notes", ()), *written], as_json)


def trial_lines(s: Summary) -> Iterator[str]:
    """The trials that are planned or have no score, then the totals."""
    if planned := [point for point in s["points"] if point["state"] == "planned"]:
        yield from _cost_table("Dry run", "name", planned)
    for point in s["points"]:
        if "reason" in point:
            yield f"Not scored, {point['state']}: {point['name']} ({point['reason'].rstrip('.')})."
    yield from trial_totals(s)


def trial_totals(s: Summary) -> Iterator[str]:
    """What all the trials cost, or would, and their failures."""
    if s["failures"]:
        yield "Counted as wrong, over all the points:"
        yield from _failures(s)
    if s["requests"] or s["dry_run"]:
        share = s["cached_tokens"] / max(s["input_tokens"], 1)
        yield _tokens(s | {"cached_share": share}) + _priced(s)
    if s.get("cost_usd_without_cache"):
        yield f"If the cache never hits: {dollars(s['cost_usd_without_cache'])}."


def _cost_table(heading: str, name_key: str, plans: Sequence[Summary]) -> Iterator[str]:
    rows = [
        (p[name_key], f"{p['requests']:,}", f"{p['input_tokens']:,}", dollars(p["cost_usd"]))
        for p in plans
    ]
    return table([(heading, "Requests", "Input tokens", "Cost"), *rows])


def _failures(s: Summary) -> Iterator[str]:
    return (f"  {f['count']:,} {f['status']}: {f['reason']}" for f in s.get("failures", ()))


def _priced(s: Summary) -> str:
    return "." if s["cost_usd"] is None else f": {dollars(s['cost_usd'])}."


def _outcome(s: Summary) -> Iterator[str]:
    yield from search_lines(s)
    headline = f"Labelled {s['labelled']:,} of {s['items']:,}"
    if "model" in s:
        headline += f" with {s['model']} in {s['seconds']:,.1f} s ({_setting(s)})"
    yield headline + "."
    statuses, empty = Counter[str](s["statuses"]), s.get("nothing_to_label", 0)
    statuses += Counter({"unknown": -empty, "with nothing to label": empty})
    if others := [f"{n:,} {status}" for status, n in statuses.items() if status != "ok"]:
        yield f"Not labelled: {', '.join(others)}."
    yield from _failures(s)
    if s.get("forced_choice") and s["labelled"]:
        where = "manyshot fit " if s["model"].lower().endswith(".manyshot") else ""
        yield f"Every image was forced into a class; {where}--allow-unknown lets none fit."
    yield from table(score_rows(s)) if "average_precision" in s else ()
    if is_scored := "std" in s:
        yield from _scores(s)
    else:
        yield from _unknown(s)
    if s.get("mean_confidence") is not None and not _has_one_class(s):
        mix = f", for {tested_mix(s)}" if is_scored else ""
        if mix and s.get("class_mix_basis") == "given":
            mix += "; each row's is weighed by the mix that you gave"
        yield f"Mean confidence: {s['mean_confidence']:.1%} ({_basis(s)}){mix}."
    yield from [s["tuning"]["finding"]] if "tuning" in s else ()
    yield from _local_work(s)
    yield from _escalation(s)
    if "requests" in s:
        yield from _spending(s)
    yield from _collection(s)
    yield from _unfamiliar(s)
    yield from (f"Wrote {s[key]}" for key in ("output", "report") if s.get(key))
    if maps := s.get("maps"):
        more = f", and {len(maps) - 1} more beside it" if maps[1:] else ""
        yield f"Wrote the map {maps[0]}{more}"
    if "report" in s and s["report"] is None:
        yield "For the predictions and a report with plots, add -o DIR."


def _has_one_class(s: Summary) -> bool:
    return s.get("classes") == 1 and not s["multi_label"]


def _threshold(s: Summary) -> Iterator[str]:
    if (threshold := s.get("oddness_threshold")) is not None:
        yield (
            f"An image is unknown above an oddness of {threshold:.2f}, as about "
            f"{100 * s['false_alarms']:g}% of ordinary ones are; --false-alarms sets that share."
        )


def _unknown(s: Summary) -> Iterator[str]:
    if "false_alarms" not in s:
        return
    if not (rows := s["labelled"] + s["statuses"].get("unknown", 0) - s.get("nothing_to_label", 0)):
        return
    yield from _threshold(s)
    if s["oddness_threshold"] is not None:
        by_chance = rows * s["false_alarms"]
        yield (
            f"Unknown: {rows - s['labelled']:,} of {rows:,}. If all were ordinary, that rate alone "
            f"would give about {by_chance:,.{int(by_chance < 10)}f} false alarms."
        )
    yield "Sort by the column oddness, highest first, to see the most unusual images."


def _closer_look(s: Summary) -> Iterator[str]:
    if s.get("looked_closely"):
        yield "It looks closely, comparing each image's patches with those of the examples."


def _local_work(s: Summary) -> Iterator[str]:
    yield from _closer_look(s)
    if _has_one_class(s):  # There is no second route, and nothing to learn.
        return
    if s.get("small_encoder_only"):
        rest = f"{s['both_encoders']:,} also needed" if s["both_encoders"] else "none needed"
        yield f"The small encoder alone labelled {s['small_encoder_only']:,}; {rest} the large one."
    elif s.get("both_encoders"):
        yield f"Both encoders saw all {s['both_encoders']:,}."
    if count := s.get("self_trained_on"):
        yield f"It also learned from {count:,} unlabelled images; --no-self-train turns that off."


def _basis(s: Summary) -> str:
    if s.get("drift"):
        return "not calibrated for these images"
    if "escalation" in s:
        return "calibrated" if s["calibrated"] else "raw in the rows not marked calibrated"
    if not s["calibrated"]:
        hint = "; --calibrate would test it" if "requests" in s and "checks" not in s else ""
        return f"raw, not tested against labels{hint}"
    return "calibrated on " + (
        f"{s['checks']} held-out images" if s.get("checks") else "the examples"
    )


def _escalation(s: Summary) -> Iterator[str]:
    if "escalation" not in s:
        return
    model, outcomes = s["escalate_to"], Counter(s.get("escalation_by_fold") or [s["escalation"]])
    if s["checks"]:
        yield (
            f"Test on the {s['checks']:,} least sure held-out images: asking {model} fixed "
            f"{s['checks_fixed']:,} labels and broke {s['checks_broken']:,}."
        )
    if outcomes.keys() == {"unfinished"}:
        yield f"The test of {model} did not finish, so nothing was escalated."
        return
    if outcomes.keys() == {"not better"}:
        yield "That does not show it to be worth its price, so nothing was escalated."
        return
    if len(outcomes) > 1:
        each = ", ".join(f"{outcome} in {count}" for outcome, count in outcomes.most_common())
        yield f"Each of the {outcomes.total()} folds has its own test: {each}."
    caveat = ", untested" if outcomes.keys() == {"unchecked"} else ""
    yield (
        f"Escalated {s['escalated']:,} to {model}{caveat}, "
        f"which changed {counted(s['escalated_changed'], 'label')}."
    )
    if s["taught"]:
        rounds = counted(s["rounds"], "round")
        yield f"In {rounds}, {s['taught']:,} of those answers also taught the local labeler."
    if s["stopped_at_little_gain"]:
        yield "It stopped there, since the other images would gain too little for the price."
    if s["disputed"]:
        yield f"The two disagreed on {s['disputed']:,}, which the column disputed marks for review."
    if s["escalated_failed"]:
        yield f"It failed on {s['escalated_failed']:,} more, which keep their local labels."


def _setting(s: Summary) -> str:
    facts = ["multiple choice" if "questions" in s else counted(s["classes"], "class")]
    if "examples" in s:
        facts.append(counted(s["examples"], "example"))
    if "batch_size" in s:
        facts.append(f"{s['batch_size']} a request")
    if "folds" in s:
        facts.append(f"cross-validated in {s['folds']} folds")
    return ", ".join(facts)


def _tokens(s: Summary) -> str:
    return (
        f"{counted(s['requests'], 'request')}, {s['input_tokens']:,} input tokens "
        f"({s['cached_share']:.0%} cached), {s['output_tokens']:,} output tokens"
    )


def _spending(s: Summary) -> Iterator[str]:
    yield _tokens(s) + _priced(s)
    if s["requests_without_usage"]:
        silent = counted(s["requests_without_usage"], "request")
        yield f"{silent} reported no usage or only part of it, and may add to this."
    if s.get("asked_again"):
        yield f"{counted(s['asked_again'], 'unsure cell')} got a second look, as single images."
    if s["reused"]:
        yield f"{counted(s['reused'], 'answer')} came from the store, at no cost."
    if "budget_usd" in s:
        yield f"Budget used: {dollars(s['budget_used_usd'])} of {dollars(s['budget_usd'])}."


def _estimate(s: Summary) -> Iterator[str]:
    yield from search_lines(s)
    yield f"Dry run: {counted(s['items'], 'item')} with {s['model']} ({_setting(s)})."
    if "requests" not in s:
        to_encode = s["images_to_encode"]
        yield "It is free" + ("." if to_encode is None else f", with {to_encode:,} to encode.")
        return
    if s["reused"]:
        yield f"{counted(s['reused'], 'answer')} would come from the store."
    yield _tokens(s) + "."
    if s["cost_usd"] is not None:
        yield (
            f"Cost: {dollars(s['cost_usd'])}, "
            f"or {dollars(s['cost_usd_without_cache'])} if the cache never hits."
        )
    if s.get("cost_usd_live"):
        yield _live_or_batch(s)
    if alternatives := s.get("alternatives"):
        yield from _cost_table("With", "change", alternatives)
    yield from (*s["notes"], *_savings(s))
    if "saved_request" in s:
        yield f"Wrote the first request to {s['saved_request']}, with its images beside it."


def _savings(s: Summary) -> Iterator[str]:
    if cheapest := s.get("cheapest_setting"):
        cost = cheapest["cost_usd"]
        price = f"{cheapest['input_tokens']:,} input tokens" if cost is None else dollars(cost)
        yield f"The cheapest setting would take {price} or more: {cheapest['flags']}."
        if "tuning" not in s:
            yield "It may be less accurate; --tune tests it on your examples before it is used."
    if "tuning" in s:
        yield s["tuning"]["finding"]


def _live_or_batch(s: Summary) -> str:
    live, best, worst = (
        s[f"cost_usd_{way}"] for way in ("live", "batch_api", "batch_api_without_cache")
    )
    if live <= best:
        verdict = "Live calls are cheaper"
    elif worst < live:
        verdict = "--batch-api is cheaper"
    else:
        verdict = "--batch-api is cheaper only if its cache hits, which is not promised"
    batch = dollars(best) + (f" to {dollars(worst)}" if worst > best else "")
    return f"{verdict}: {dollars(live)} live, {batch} in batch."


def _collection(s: Summary) -> Iterator[str]:
    if _has_one_class(s) and s["drift"]:
        yield "As a whole, these images are unlike the examples. If the camera or the light has"
        yield "changed, there are more false alarms than asked for; add examples taken like them."
    if not s.get("label_counts") or not s["labelled"]:
        return
    # The examples are no collection, and their own mix is known.
    if "folds" not in s and "questions" not in s and not _has_one_class(s):
        yield from _classes(s)
    if "groups_labelled" in s:
        yield (
            f"{counted(s['groups_labelled'], 'group')} got one label each; "
            f"in {s['groups_in_conflict']:,} of them the images had disagreed."
        )
    if "catch" in s:
        yield from _catch(s)


def _classes(s: Summary) -> Iterator[str]:
    yield from _counts(s)
    if s["drift"]:
        yield from _drift(s)
    elif s["multi_label"] and s["calibrated"]:
        yield "The confidences assume that each class is as common here as among the examples."
    elif not s["multi_label"]:
        yield from _mix(s)


def _counts(s: Summary) -> Iterator[str]:
    counts = sorted(s["label_counts"].items(), key=lambda pair: -pair[1])
    has_mix = s.get("class_mix_basis") in _SOURCES
    rows = [
        (name, f"{count:>8,}", f"{s['class_mix'][name]:>12.1%}" if has_mix else "")
        for name, count in counts[:CLASSES_TO_LIST]
    ]
    yield from table([("Class", "Labelled", "Likely share" if has_mix else ""), *rows])
    if len(counts) > len(rows):
        yield f"  and {len(counts) - len(rows):,} more classes, which --json lists"


def _unfamiliar(s: Summary) -> Iterator[str]:
    if not (groups := s.get("unfamiliar")):
        return
    yield unfamiliar_groups.finding(groups)
    for group in groups:
        yield f"  {unfamiliar_groups.description(group)}. The most typical:"
        yield from (f"    {name}" for name in group["typical"])
    yield unfamiliar_groups.consequence(
        are_unknown=not s.get("forced_choice") and not _has_one_class(s)
    )
    yield "Add some like them to the examples, under their true class."
    if s.get("output") and "std" not in s:
        command = shlex.join(["manyshot", "review", s["output"], "--examples", "EXAMPLES"])
        yield f"Or name each group in one step: {command}"


def _drift(s: Summary) -> Iterator[str]:
    yield "These images are unlike the examples, so the confidences may be far too high."
    yield "The strangest are:"
    yield from (f"  {name}" for name in s["strangest"][:_STRANGEST_TO_NAME])
    yield "Label some images like them as examples, or measure the error with manyshot certify."


def _mix(s: Summary) -> Iterator[str]:
    basis, mix = s["class_mix_basis"], s["class_mix"]
    if basis not in _SOURCES:
        counts = s["label_counts"]
        is_skewed = _is_skewed({name: count / s["labelled"] for name, count in counts.items()})
        if is_skewed and s["labelled"] >= 5 * len(counts):
            yield (
                "These labels are far from equally common. Rare ones are then often wrong, "
                "whatever their confidence; if you know the true mix, give it with --class-mix."
            )
        elif s["calibrated"]:
            yield "The confidences take the classes to be about equally common."
    elif _is_skewed(mix):
        top = max(mix, key=mix.get)
        yield f"The mix is far from equal: {top} is {mix[top]:.0%}, {_SOURCES[basis]}."
        yield from _aims(s)
    else:
        yield f"The confidences are for this mix of classes, {_SOURCES[basis]}."


def _aims(s: Summary) -> Iterator[str]:
    if s["aim"] == "balanced":
        yield "The labels favour no class, so fewer rare ones are lost, but at low confidence."
    else:
        yield "Each image has its likeliest label, so images of rare classes are more often missed."
    if changes := s.get("other_aim_changes"):
        other = "accuracy" if s["aim"] == "balanced" else "balanced"
        effect = "miss" if other == "accuracy" else "find"
        yield (
            f"--aim {other} would change {counted(changes, 'label')}, get about "
            f"{s['other_aim_confidence']:.0%} right, and {effect} more of the rare classes."
        )


def _catch(s: Summary) -> Iterator[str]:
    names = abridged(s["catch"])
    flagged = f"{counted(s['flagged'], 'row')} ({percent(s['flagged_share'])})"
    if not s["catch_rate"]:
        yield f"Flagged {flagged} as {names}; how many that misses is not known."
    else:
        caveat = ", if the images were like the examples" if s["drift"] else ""
        rate = int(100 * s["catch_rate"] + 1e-9)
        yield (
            f"Flagged {flagged} for a person, to catch about {rate}% of "
            f"{names}{caveat}. manyshot certify can bound the misses."
        )
    yield from filter(None, [useless_flags(s["flagged"], s["items"])])
    if s.get("to_catch"):
        yield f"The flags caught {s['caught']:,} of the {s['to_catch']:,} in the truth."


def _is_skewed(shares: dict[str, float]) -> bool:
    return sum(abs(share - 1 / len(shares)) for share in shares.values()) / 2 > _FAR_FROM_EQUAL


def _scores(s: Summary) -> Iterator[str]:
    name, value = ("Accuracy", s["accuracy"]) if "accuracy" in s else ("Macro-F1", s["macro_f1"])
    form = ".1%" if "accuracy" in s else ".3f"
    yield from score_sentences(s)
    if "levels" in s:
        from manyshot.report.levels import level_sections

        for section in level_sections(s):
            yield from (*table(section.tables[0].cells()), *filter(None, [section.text]))
    if not scores_one_class(s):
        if value < s["majority_baseline"]:
            yield "Always giving the commonest answer would score higher, so judge by class."
        yield from _by_class(s)
    if "against" in s:
        yield from _comparison(s["against"], name, form)


def _by_class(s: Summary) -> Iterator[str]:
    def cell(key: str, name: str, width: int) -> str:
        return f"{s[key][name]:>{width}.1%}" if name in s[key] else f"{'n/a':>{width}}"

    names = sorted(s["f1"], key=s["f1"].get)
    rows = [
        (
            n,
            f"{s['support'][n]:>6,}",
            cell("recall", n, 6),
            cell("precision", n, 9),
            cell("f1", n, 6),
        )
        for n in names[:CLASSES_TO_LIST]
    ]
    yield from table([("Class", "Images", "Recall", "Precision", "    F1"), *rows])
    if len(names) > len(rows):
        yield f"  These have the lowest F1; {len(names) - len(rows):,} more are in --json."


def _comparison(c: Summary, name: str, form: str) -> Iterator[str]:
    yield (
        f"{name} of {c['predictions']}: {c['score']:{form}}. The first table alone is right on "
        f"{c['only_first_right']:,}, and that one alone on {c['only_other_right']:,}."
    )
    verdict = {
        "better": "The first is better.",
        "worse": "The first is worse.",
        "cannot tell": "These images cannot tell which is better.",
    }[c["verdict"]]
    low, high = in_points(c["low"]), in_points(c["high"])
    yield f"Difference: {in_points(c['difference'])} points (95% interval {low} to {high})."
    yield verdict


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield ("  " + "  ".join(map(str.ljust, row, widths))).rstrip()
