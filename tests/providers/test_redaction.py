"""No key or password is printed or stored, however a server spells it."""

import base64
import html
import json
import logging
import re
import traceback
from contextlib import closing
from urllib.parse import quote, quote_plus

import pytest

import manyshot
from manyshot.core.errors import InputError
from manyshot.providers.model import connect
from manyshot.providers.redaction import Secrets, masked_url
from tests.loopback.wire import Response, listen
from tests.providers.support import failure_of, model_at

PASSWORDS = ["madeup", "pw7", "Tr0ub4dor&3/x+y=", 'two "wörds"', "пароль-секрет"]


def in_base64(text, encode=base64.b64encode):
    return encode(text.encode()).decode()


SPELLINGS = {
    "plain": str,
    "capitals": str.upper,
    "in a URL": lambda secret: f"http://me:{quote(secret, safe='')}@host/v1",
    "in a form": quote_plus,
    "quoted twice": lambda secret: quote(quote(secret)),
    "JSON in JSON": lambda secret: json.dumps(json.dumps(secret))[3:-3],
    "bytes": lambda secret: repr(secret.encode())[2:-1],
    "HTML": lambda secret: html.escape(secret).encode("ascii", "xmlcharrefreplace").decode(),
    "hex": lambda secret: secret.encode().hex(),
    "base64": in_base64,
    "header": lambda secret: in_base64(f"me:{secret}"),
    "header in a URL": lambda secret: quote(in_base64(f"me:{secret}"), safe=""),
    "URL-safe base64": lambda secret: in_base64(f"me:{secret}", base64.urlsafe_b64encode),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_password_is_hidden_in_each_spelling(spelling):
    for password in PASSWORDS:
        secrets = Secrets("", f"http://me:{quote(password, safe='')}@host/v1")
        hidden = secrets.hide(f"Bad {SPELLINGS[spelling](password)} here.")
        assert re.findall(r"\w+", hidden.replace("[key]", "")) == ["Bad", "here"]


@pytest.mark.parametrize("before", ["", "a", "ab", "Bearer "])
def test_a_key_is_hidden_inside_base64_and_when_cut_short(before):
    secrets = Secrets(key := "sk-0123456789abcdefghij", "http://host")
    assert secrets.hide(f"{in_base64(before + key + '!')} {key[:12]}...") == "[key] [key]..."


def test_a_query_a_path_and_a_proxy_may_hold_secrets(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://me:through@127.0.0.1:1")
    secrets = Secrets("", "http://host/0123456789abcdef/v1?token=q-value")
    words = f"No /0123456789abcdef/v1 ?token=q-value Basic {in_base64('me:through')} through"
    assert secrets.hide(words) == "No [key] [key] Basic [key] [key]"


def test_a_dummy_key_spoils_no_words_and_no_answers():
    assert Secrets("x", "http://host").hide("The maximum context") == "The maximum context"
    answers = "1|empty|90\n2|elephant|90"
    assert Secrets("EMPTY", "http://me:elephant9@host").hide_in_answer(answers) == answers


def test_credentials_reach_the_server_and_neither_an_error_nor_a_log(name, caplog):
    caplog.set_level(logging.INFO)
    seen = []

    def echo(request):
        seen.append(request)
        return Response({"error": f"{request.headers['authorization']} {request.query}"}, 401)

    with listen(echo) as url:
        model = model_at(url.replace("//", "//me:madeup@") + "?token=q-value", name)
        with closing(connect(model)) as provider:
            failure = failure_of(provider)
    assert seen[0].headers["authorization"] == f"Basic {in_base64('me:madeup')}"
    assert "q-value" in str(seen[0].query)
    said = "".join(traceback.format_exception(failure)) + caplog.text + repr(model)
    assert "Basic [key]" in said
    assert not [one for one in ("madeup", in_base64("me:madeup"), "q-value") if one in said]


def test_a_password_in_an_ordinary_reply_is_not_stored(pets, tmp_path):
    with pets.served(reader=lambda call: f"1|{call.headers['authorization']}|90") as server:
        url = server.url.replace("//", "//me:madeup@")
        summary = pets.label(base_url=url, store=tmp_path / "kept", batch_size=1).summary
    assert "Basic [key]" in summary["failures"][0]["reason"]
    stored = b"".join(path.read_bytes() for path in (tmp_path / "kept").glob("store.*"))
    assert b"[key]" in stored
    assert in_base64("me:madeup").encode() not in stored


@pytest.mark.parametrize("password", ["123/madeup", "123?madeup", "123#madeup", "made/up"])
def test_a_password_that_breaks_its_url_is_refused_unseen(pets, password):
    with pytest.raises(InputError, match="%2F") as raised:
        manyshot.label(
            pets.images,
            pets.examples,
            model="compatible:x",
            base_url=f"http://localhost:{password}@127.0.0.1:1",
        )
    assert "made" not in str(raised.value)


def test_a_key_in_place_of_its_variables_name_is_not_repeated(name):
    with pytest.raises(InputError, match="not the key") as raised:
        connect(model_at("http://127.0.0.1:1", name, api_key_env="gsk_0123abcd"))
    assert "0123abcd" not in str(raised.value)


def test_a_url_to_print_keeps_only_its_address():
    assert masked_url("http://localhost:8000/v1") == "http://localhost:8000/v1"
    assert masked_url("http://me:pw@host/v1?k=1") == "http://USER:PASSWORD@host/v1?QUERY"
