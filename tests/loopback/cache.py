"""The two kinds of prompt cache.

A lookup returns the tokens read, the tokens charged as written, and the entries to keep. Those
are kept only once the reply is ready, so concurrent first calls all miss.
"""

import json

from .calls import text_tokens


class PromptCache:
    def __init__(self):
        self.expiry = {}

    def keep(self, lifetimes, now):
        for prefix, seconds in lifetimes.items():
            self.expiry[prefix] = max(self.expiry.get(prefix, 0), now + seconds)

    def automatic(self, call, now, minimum, lifetime):
        """Read the longest prefix shared with an earlier call, to the line."""
        prefixes = [p for part in _prefixes(call) for p in part if p[1] >= minimum]
        return self._longest(prefixes, now), 0, dict.fromkeys(prefixes, lifetime)

    def marked(self, call, now, minimum, lookback):
        """Read what an earlier call wrote at a mark, or up to `lookback` parts before one."""
        ends = [part[-1] for part in _prefixes(call)]
        marks = {mark: life for mark, life in call.marks.items() if ends[mark - 1][1] >= minimum}
        seen = [end for mark in marks for end in ends[max(0, mark - 1 - lookback) : mark]]
        read = self._longest(seen, now)
        renewed = {end: min(marks.values()) for end in seen if end[1] == read}
        written = max((ends[mark - 1][1] for mark in marks), default=0) - read
        return read, written, renewed | {ends[mark - 1]: life for mark, life in marks.items()}

    def _longest(self, prefixes, now):
        return max((p[1] for p in prefixes if self.expiry.get(p, 0) > now), default=0)


def _prefixes(call):
    """Yield, for each part, the (hash, tokens) of the prompt up to each of its lines."""
    digest = hash(json.dumps([call.model, call.schema, call.effort]))
    total = call.schema_tokens
    for part, tokens in zip(call.parts, call.tokens, strict=True):
        prefixes, text = [], ""
        if isinstance(part, str):
            *lines, part = part.split("\n")
            for line in lines:
                digest, text = hash((digest, line)), f"{text}{line}\n"
                prefixes.append((digest, total + text_tokens(text)))
        total += tokens
        digest = hash((digest, part, total))
        yield [*prefixes, (digest, total)]
