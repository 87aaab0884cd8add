"""What the user wants of a collection's labels, checked against the task before anything runs."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from manyshot.core.errors import InputError
from manyshot.core.options import TrustOptions
from manyshot.core.task import Task
from manyshot.inputs.class_names import ClassIndex

BALANCED, ACCURACY, EQUAL = "balanced", "accuracy", "equal"
DEFAULT_CATCH_RATE = TrustOptions.catch_rate

_SHARE = re.compile(r"\s*([^=]+?)\s*=\s*([^,]*?)\s*(?:,|$)")
_LEAST_SHARE = 1e-6
_ROUNDING = 0.02


def trust_for(task: Task, options: TrustOptions) -> TrustOptions:
    """The options in their plain form: a share for every class, and a list of classes to catch."""
    if task.multi_label and (options.class_mix is not None or options.aim != BALANCED):
        raise InputError("--aim and --class-mix are for tasks with one label an image.")
    if options.catch is None and options.given("catch_rate"):
        raise InputError("--catch-rate needs --catch, with the classes to catch.")
    leaves = ClassIndex(task.classes, task.is_tree, branches=False)
    mix = None if options.class_mix is None else _read_mix(options.class_mix, task, leaves)
    catch = None if options.catch is None else read_catch(options.catch, leaves)
    if catch and len(catch) == len(task.classes) and not task.multi_label:
        raise InputError("--catch names every class, so it would flag every image.")
    empty = options.background and leaves.require(options.background, "--background")
    return replace(options.only(TrustOptions), class_mix=mix, catch=catch, background=empty)


def read_catch(given: Any, index: ClassIndex) -> list[str]:
    if isinstance(given, str):
        given = [given] if index.find(given) else filter(str.strip, given.split(","))
    names = given if isinstance(given, Iterable) else [given]
    if not (found := [index.require(str(name).strip(), "--catch") for name in names]):
        raise InputError("--catch needs the name of a class, or several with commas between.")
    return list(dict.fromkeys(found))


def _read_mix(given: Any, task: Task, index: ClassIndex) -> dict[str, float]:
    """Shares, of which unnamed classes split the rest; or counts, if every class has one."""
    if isinstance(given, str) and given.strip().lower() == EQUAL:
        given = dict.fromkeys(task.classes, 1)
    elif isinstance(given, str) and not _SHARE.sub("", given):
        given = dict(_SHARE.findall(given))
    elif hasattr(given, "to_dict"):  # As pandas' value_counts gives.
        given = given.to_dict()
    if not isinstance(given, Mapping) or not given:
        raise InputError(
            f"--class-mix takes shares such as {task.classes[0]}=0.9, with commas between, "
            "or the word equal."
        )
    shares = {index.require(str(n), "--class-mix"): _number(n, s) for n, s in given.items()}
    total, rest = sum(shares.values()), [name for name in task.classes if name not in shares]
    if rest and total > 1 + _ROUNDING:
        raise InputError(
            f"The shares of --class-mix add up to {total:g}, and leave out {rest[0]!r}; "
            "give shares of 1, such as 0.9 or 90%, or a count for every class."
        )
    shares |= dict.fromkeys(rest, max(1 - total, 0) / max(len(rest), 1))
    if not (total := sum(shares.values())):
        raise InputError("--class-mix gives every class a share of 0.")
    return {name: max(shares[name] / total, _LEAST_SHARE) for name in task.classes}


def _number(name: object, share: object) -> float:
    text = str(share).strip()
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"--class-mix gives {name} the share {text!r}; write one such as 0.9.")
    return number
