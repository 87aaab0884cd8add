"""Find the examples and queries in a prompt, and answer in the format that it asks for."""

import json
import re

from .calls import Pic, walk


class PixelReader:
    """Answers by looking up each query's pixel key. An image it does not know gets `default`.

    An image's entry may be a dict: of each attribute's label, or of each question's answer.
    """

    def __init__(self, labels, confidence=90, default=()):
        self.labels, self.confidence, self.default = labels, confidence, default

    def __call__(self, call):
        answers = [
            (number, label, self.confidence)
            for number, pic in queries(call)
            for label in _answers(call, number, self.labels.get(pic.key, self.default))
        ]
        return write_reply(call, answers)


def _answers(call, number, known):
    if not isinstance(known, dict):
        return [known]
    if asked := re.search(rf"^Question {number}: (.*)\n((?:[A-Z]\. .*\n)+)", call.text, re.M):
        letters = {line[3:]: line[0] for line in asked[2].splitlines()}
        return [letters[known[asked[1].strip()]]]
    if attributes := re.findall(r'^Attribute "(.*)" takes', call.text, re.M):
        return [f"{name}={_as_text(known[name])}" for name in attributes if name in known]
    listed = re.findall(r"^- (.*)", call.text, re.M)
    return [label for label in known.values() if label in listed][:1]


def queries(call):
    """List the (id, Pic) of each image to be labelled."""
    images = _in_context(call)
    paper = _is_paper(call)
    heading = re.compile(r"Question (\d+):\s*\Z" if paper else r"(?:Image|Question) (\d+):\s*\Z")
    found = [(heading.search(before), pic) for before, pic, _ in images]
    if paper and not any(match for match, _ in found):
        found = [(_paper_field(after), pic) for _, pic, after in images]
    return [(int(match[1]), pic) for match, pic in found if match and match[1]]


def examples(call):
    """List the (Pic, label text or None) of each example."""
    images = _in_context(call)
    if _is_paper(call):
        found = [(pic, _paper_field(after)) for _, pic, after in images]
        return [(pic, match[2].strip()) for pic, match in found if match and not match[1]]
    return [
        (pic, match[1].strip() if (match := re.match(r"\s*Label: (.*)", after)) else None)
        for before, pic, after in images
        if before.rstrip().endswith("Example:")
    ]


def write_reply(call, answers):
    """Write (id, label or tuple of labels, confidence from 0 to 100) triples as a reply."""
    if call.schema:
        shape = _as_list if _wants_lists(call.schema) else _as_text
        rows = [{"id": n, "label": shape(label), "confidence": c} for n, label, c in answers]
        return json.dumps({"answers": rows}, separators=(",", ":"), ensure_ascii=False)
    if _is_paper(call):
        return "\n\n".join(
            f"---BEGIN FORMAT TEMPLATE FOR QUESTION {n}---\n"
            f"Answer Choice {n}: {_as_text(label)}\n"
            f"Confidence Score {n}: {confidence / 100:g}\n"
            f"---END FORMAT TEMPLATE FOR QUESTION {n}---"
            for n, label, confidence in answers
        )
    if "only the first word of each label" in call.text:
        answers = [(n, _as_text(label).partition(" ")[0], sure) for n, label, sure in answers]
    return "\n".join(f"{n}|{_as_text(label)}|{confidence}" for n, label, confidence in answers)


def _in_context(call):
    """List each image with the text between it and its neighbours."""
    texts, pics = [""], []
    for part in call.parts:
        if isinstance(part, Pic):
            pics.append(part)
            texts.append("")
        else:
            texts[-1] += part
    return list(zip(texts, pics, texts[1:], strict=False))


def _is_paper(call):
    return bool(re.search(r"Answer Choice \d+:", call.text))


def _paper_field(text):
    """Match whichever comes first: a query's number, or an example's label."""
    return re.search(r"Question (\d+):|Answer Choice: (.*)", text)


def _wants_lists(schema):
    fields = [node["label"] for node in walk(schema) if "label" in node]
    return any(str(node.get("type")).lower() == "array" for node in walk(fields))


def _as_list(label):
    return [label] if isinstance(label, str) else list(label or ())


def _as_text(label):
    return ";".join(_as_list(label)) or "none"
