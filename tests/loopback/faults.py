"""What can go wrong with a request, and when."""

import json
import random
import re

ERRORS = ("rate_limit", "server_error", "overloaded", "bad_image", "quota", "error_200")
BAD_REPLIES = ("reordered", "incomplete", "cut_off", "prose", "empty_reasoning")
FAULTS = (*ERRORS, *BAD_REPLIES, "drop", "refusal", "blocked")
_USAGE_FIELDS = {
    "input": ("prompt_tokens", "input_tokens", "promptTokenCount"),
    "cached": ("cached_tokens", "cache_read_input_tokens", "cachedContentTokenCount"),
    "output": ("completion_tokens", "output_tokens", "candidatesTokenCount"),
}

PROSE = "I looked at these pictures closely. Several could fit more than 1 of the categories."


def scripted(*names):
    """Give the first calls these faults in turn (None for none), and later calls none."""
    remaining = iter(names)
    return lambda call: next(remaining, None)


def random_faults(rate, names, seed=0):
    """Give each call one of the named faults with probability `rate`."""
    names, generator = list(names), random.Random(seed)
    return lambda call: generator.choice(names) if generator.random() < rate else None


def spoil(text, fault):
    """Return a reply's text and stop reason under a fault."""
    if fault == "prose":
        return PROSE, "stop"
    if fault in ("refusal", "blocked"):
        return "", fault
    if fault not in ("reordered", "incomplete", "cut_off"):
        return text, "stop"

    opening, answers, separator, closing = _split(text)
    if fault == "cut_off":
        *whole, last = answers[: len(answers) // 2 + 1] or [""]
        # Stop inside a label, where what is left could pass for another one.
        label = re.match(r'(.*)(\||","confidence"|\nConfidence)', last, re.DOTALL)
        stump = label[1][:-1] if label else last[: len(last) // 2]
        return opening + separator.join([*whole, stump]), "length"
    kept = answers[::-1] if fault == "reordered" else [a for i, a in enumerate(answers) if i % 3]
    return opening + separator.join(kept) + closing, "stop"


def _split(text):
    if text.startswith('{"answers"'):
        rows = [json.dumps(row, separators=(",", ":")) for row in json.loads(text)["answers"]]
        return '{"answers":[', rows, ",", "]}"
    separator = "\n\n" if text.startswith("---BEGIN") else "\n"
    return "", text.split(separator), separator, ""


def wrapped(reader, frame):
    """A reader whose replies stand at the `%s` of a model's own markers."""
    return lambda call: frame % reader(call)


def misreport(server, **counts):
    """Make a server report these counts, live and in batch jobs, and bill as before.

    The names are input, cached and output. None leaves a count out.
    """
    render = server.render

    def misreported(call):
        body = render(call)
        usage = body.get("usage") or body["usageMetadata"]
        for name, count in counts.items():
            _replace(usage, _USAGE_FIELDS[name], count)
        if "output" in counts:  # A total would give the true count away.
            _replace(usage, ("total_tokens", "totalTokenCount"), None)
        return body

    server.render = misreported


def _replace(usage, names, count):
    for name, value in list(usage.items()):
        if isinstance(value, dict):
            _replace(value, names, count)
        elif name in names:
            del usage[name]
            usage |= {} if count is None else {name: count}
    if "promptTokenCount" in usage and "cachedContentTokenCount" in names and count:
        usage["cachedContentTokenCount"] = count  # Google leaves out a true count of 0.
