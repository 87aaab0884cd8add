"""The keywords in an XMP packet, which can be changed with nothing else in it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from xml.dom import minidom
from xml.parsers.expat import ExpatError
from xml.sax.saxutils import escape, quoteattr

_NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "manyshot": "urn:manyshot:xmp:1/",
}
_FLAT, _TAGS = "dc:subject", "digiKam:TagsList"
_SEPARATORS = {_TAGS: "/", "lr:hierarchicalSubject": "|", _FLAT: None}
"""Between the levels of a keyword, in each list of them."""
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_BLANK = (
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_NAMESPACES["rdf"]}"/></x:xmpmeta>'
)


class Packet:
    """Raises `ValueError` for what is not XMP, or keeps keywords in an unknown way."""

    def __init__(self, content: bytes | str = _BLANK) -> None:
        try:
            self._document = minidom.parseString(content)
        except (ExpatError, LookupError) as error:
            raise ValueError(error) from error
        roots = self._document.getElementsByTagNameNS(_NAMESPACES["rdf"], "RDF")
        if self._document.doctype or len(roots) != 1:
            raise ValueError("it is not XMP")
        self._root = roots[0]

    def keywords(self) -> dict[str, list[str]]:
        """Those that no export added. A list that has none gets what another one has.

        A photo manager reads only the first list that it finds, so a new one must hide nothing.
        """
        theirs = {}
        for name in (name for name in _SEPARATORS if self._array(name)):
            ours = self._values(_record_of(name))
            theirs[name] = [value for value in self._values(name) if value not in ours]
        first = next((name for name in theirs if theirs[name]), _FLAT)
        between = _SEPARATORS[first]
        paths = [one.split(between) if between else [one] for one in theirs.get(first, ())]
        theirs = {name: theirs.get(name) or _spelt(paths, name) for name in _SEPARATORS}
        # A level that an export added stays once a keyword of theirs is below it.
        levels = {
            one for n, by in _SEPARATORS.items() for v in theirs[n] for one in v.split(by or "\0")
        }
        theirs[_FLAT] += [v for v in self._values(_FLAT) if v in levels - {*theirs[_FLAT]}]
        return theirs

    def label(self, labels: Sequence[str], source: str, theirs: dict[str, list[str]]) -> None:
        """Beside each list is a record of what was added to it, for the next export to replace."""
        for name, kept in theirs.items():
            added = [value for value in _spelt(_paths(labels), name) if value not in kept]
            if added or self._array(_record_of(name)) or not self._array(name):
                self._set(name, kept + added)
                self._set(_record_of(name), added)
        self._set("manyshot:labels", labels)
        self._set("manyshot:labelledBy", [source] if source else [])

    def labelled(self) -> tuple[tuple[str, ...], str] | None:
        """An export's labels and who gave them, unless one has since been taken off the image."""
        labels = self._values("manyshot:labels")
        is_intact = {*_spelt(_paths(labels), _FLAT)} <= {*self._values(_FLAT)}
        sources = self._values("manyshot:labelledBy")
        return (tuple(labels), sources[0]) if sources and is_intact else None

    @property
    def is_labelled(self) -> bool:
        return bool(self._array("manyshot:labelledBy"))

    def __str__(self) -> str:
        return "".join(f"{''.join(_pieces(node))}\n" for node in self._document.childNodes)

    def _array(self, name: str) -> Any:
        """A property of the image itself, and not of something that is nested in it."""
        descriptions = _children(self._root, "rdf:Description")
        found = [one for description in descriptions for one in _children(description, name)]
        arrays = [
            a for one in found for kind in ("rdf:Bag", "rdf:Seq") for a in _children(one, kind)
        ]
        is_attribute = any(one.hasAttributeNS(*_expanded(name)) for one in descriptions)
        if is_attribute or len(found) > 1 or len(arrays) != len(found):
            raise ValueError(f"its {name} is not one list")
        return arrays[0] if arrays else None

    def _values(self, name: str) -> list[str]:
        return [_text(item) for item in _children(self._array(name), "rdf:li")]

    def _set(self, name: str, values: Sequence[str]) -> None:
        values = [_NOT_IN_XML.sub("", value) for value in values]
        if not (array := self._array(name)):
            if not values:
                return
            if not _children(self._root, "rdf:Description"):
                self._add(self._root, "rdf:Description").setAttribute("rdf:about", "")
            holder = self._add(_children(self._root, "rdf:Description")[0], name)
            array = self._add(holder, "rdf:Seq" if name == _TAGS else "rdf:Bag")
        had = self._values(name)
        for item in _children(array, "rdf:li"):
            if _text(item) not in values:
                array.removeChild(item)
        for value in (value for value in values if value not in had):
            self._add(array, "rdf:li").appendChild(self._document.createTextNode(value))
        if not array.getElementsByTagName("*"):
            array.parentNode.parentNode.removeChild(array.parentNode)

    def _add(self, parent: Any, name: str) -> Any:
        element = self._document.createElementNS(_expanded(name)[0], name)
        if (parent.prefix, parent.namespaceURI) != (element.prefix, element.namespaceURI):
            for prefix in dict.fromkeys([name.partition(":")[0], "rdf"]):
                element.setAttribute(f"xmlns:{prefix}", _NAMESPACES[prefix])
        return parent.appendChild(element)


def _paths(labels: Sequence[str]) -> list[list[str]]:
    return [[level.strip() for level in one.split("/") if level.strip()] for one in labels]


def _spelt(paths: Sequence[Sequence[str]], name: str) -> list[str]:
    """The flat list has every level, as Lightroom writes it."""
    between = _SEPARATORS[name]
    values = map(between.join, paths) if between else (one for path in paths for one in path)
    return list(dict.fromkeys(filter(None, (_NOT_IN_XML.sub("", value) for value in values))))


def _record_of(name: str) -> str:
    return f"manyshot:{_expanded(name)[1]}Added"


def _expanded(name: str) -> tuple[str, str]:
    prefix, local = name.split(":")
    return _NAMESPACES[prefix], local


def _children(parent: Any, name: str) -> list[Any]:
    nodes = parent.childNodes if parent else ()
    return [node for node in nodes if (node.namespaceURI, node.localName) == _expanded(name)]


def _text(element: Any) -> str:
    return "".join(node.data for node in element.childNodes if isinstance(node, minidom.Text))


def _pieces(node: Any) -> Iterator[str]:
    """Before Python 3.13, `toxml` loses the line breaks in attributes."""
    if isinstance(node, minidom.Element):
        attributes = "".join(f" {name}={quoteattr(v)}" for name, v in node.attributes.items())
        yield f"<{node.tagName}{attributes}>"
        for child in node.childNodes:
            yield from _pieces(child)
        yield f"</{node.tagName}>"
    else:
        yield escape(node.data, {"\r": "&#13;"}) if isinstance(node, minidom.Text) else node.toxml()
