"""Keeping keys and passwords out of what is printed or stored, however a server spells them."""

import base64
import html
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import parse_qsl, unquote, urlsplit
from urllib.request import getproxies

_MASK = "[key]"
# This many letters and digits of a secret give it away. One with fewer counts only when whole.
_FRAGMENT = 8
_SHORTEST_FRAGMENT = 6
_WORD = re.compile(r'[^\s|"]+')
_ESCAPE = re.compile(r"\\+(?:u([0-9a-f]{4})|x([0-9a-f]{2}))?", re.IGNORECASE)
_SECRET_HEADER = re.compile("auth|key|token|secret|cookie")
_TOKEN_IN_A_PATH = re.compile(r"[^/]*[A-Za-z0-9]{16}[^/]*")


def without_credentials(url: str) -> str:
    """The URL without its user, password and query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def masked_url(url: str) -> str:
    """The URL with a word in capitals for each part that may be secret."""
    parts = urlsplit(url)
    user, _, host = parts.netloc.rpartition("@")
    path = _TOKEN_IN_A_PATH.sub("SECRET", parts.path)
    query = parts.query and "?QUERY"
    return f"{parts.scheme}://{user and 'USER:PASSWORD@'}{host}{path}{query}"


class Secrets:
    """The credentials that go to one server, or to a proxy on the way there.

    A word is masked if, with its escapes undone, it holds a stretch of a secret as plain text,
    base64 or hex. So a secret is found inside a header or a URL, and when it is cut short.
    """

    def __init__(self, key: str, url: str) -> None:
        self._short = frozenset[str]()
        self._fragments = self._unlike_words = frozenset[str]()
        proxies = [proxy for name, proxy in getproxies().items() if name != "no"]
        self._add([key, *_secrets_of(url), *(one for proxy in proxies for one in _login(proxy))])

    def add_headers(self, headers: Mapping[str, str]) -> None:
        """Learn those that an SDK adds by itself, such as Google Cloud's access token."""
        values = (value for name, value in headers.items() if _SECRET_HEADER.search(name.lower()))
        self._add(value.rpartition(" ")[2] for value in values)

    def hide(self, text: str) -> str:
        return _masked(text, self._fragments, self._short)

    def hide_in_answer(self, text: str) -> str:
        """Spare what could be a label: vLLM's dummy key is EMPTY, and so is many a class."""
        return _masked(text, self._unlike_words, frozenset())

    def _add(self, secrets: Iterable[str]) -> None:
        for secret in filter(None, secrets):
            as_bytes = secret.encode(errors="replace")
            spellings = {secret, as_bytes.decode("latin-1")}
            pieces = spellings.union(*map(_WORD.findall, spellings))
            plain = {fragment for piece in pieces for fragment in _fragments(piece)}
            coded = {fragment for code in _codes(as_bytes) for fragment in _fragments(code)}
            pieces.add(base64.b64encode(as_bytes).decode().rstrip("="))
            # Each set is replaced whole, since other threads may be reading it.
            self._short |= {piece.casefold() for piece in pieces if not _fragments(piece)}
            self._fragments |= plain | coded
            self._unlike_words |= coded | {one for one in plain if not one.isalpha()}


def _secrets_of(url: str) -> Iterator[str]:
    parts = urlsplit(url)
    yield from _login(url)
    yield from (value or name for name, value in parse_qsl(parts.query, keep_blank_values=True))
    yield from _TOKEN_IN_A_PATH.findall(parts.path)


def _login(url: str) -> list[str]:
    """The password, or the user if that is all there is, and the pair as a header sends it."""
    login = re.sub(r"^\w+://", "", url).rpartition("@")[0]
    user, _, password = map(unquote, login.partition(":"))
    return [password or user, f"{user}:{password}"] if login else []


def _codes(secret: bytes) -> Iterator[str]:
    """Its hex, and its base64 wherever it starts within a group of three bytes."""
    yield secret.hex()
    for start in range(3):
        rest = secret[start:]
        yield base64.b64encode(rest[: len(rest) // 3 * 3]).decode()
    yield base64.b64encode(secret).decode()


def _fragments(text: str) -> set[str]:
    letters = _letters(text)
    length = max(min(len(letters), _FRAGMENT), _SHORTEST_FRAGMENT)
    return set(_stretches(letters, length))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _stretches(text: str, length: int) -> Iterator[str]:
    return (text[start : start + length] for start in range(len(text) - length + 1))


def _unescaped(word: str) -> str:
    """Undo the escapes of URLs, HTML, JSON and Python, twice, since gateways nest errors."""
    for _ in range(2):
        word = html.unescape(unquote(word))
        word = _ESCAPE.sub(lambda m: chr(int(m[1] or m[2], 16)) if m.lastindex else "", word)
    return word


def _masked(text: str, fragments: frozenset[str], short: frozenset[str]) -> str:
    lengths = set(map(len, fragments))
    whole = re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, short))})(?![^\W_])")

    def is_secret(word: str) -> bool:
        letters = _letters(word)
        if any(not fragments.isdisjoint(_stretches(letters, length)) for length in lengths):
            return True
        return bool(short and whole.search(word.casefold()))

    def mask(found: re.Match[str]) -> str:
        word = found[0]
        if not any(map(is_secret, {word, _unescaped(word)})):
            return word
        return _MASK + word[len(word.rstrip(".,")) :]

    return _WORD.sub(mask, text) if fragments or short else text
