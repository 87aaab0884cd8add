"""The servers enforce the rules that other tests rely on. These speak plain HTTP, with no SDK."""

import base64
import io
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from threading import Barrier

import pytest
from PIL import Image

from tests.loopback import Call, PixelReader, examples, queries, scripted, serve, write_reply
from tests.loopback.calls import decode
from tests.loopback.faults import spoil

MARK = object()
PREFIX = "word" * 5000
EXPLICIT = {"prompt_cache_options": {"mode": "explicit"}}


def png(shade, size=(32, 32)):
    buffer = io.BytesIO()
    Image.new("RGB", size, (shade, 0, 0)).save(buffer, "PNG")
    return buffer.getvalue()


def send(server, method, path, body=None):
    headers = {"Authorization": f"Bearer {server.key}", "x-goog-api-key": str(server.key)}
    with closing(HTTPConnection(server.origin.removeprefix("http://"))) as connection:
        connection.request(method, path, json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, json.load(response)


def claude(*parts, **fields):
    content = []
    for part in parts:
        if part is MARK:
            content[-1]["cache_control"] = {"type": "ephemeral"}
        elif isinstance(part, bytes):
            data = base64.b64encode(part).decode()
            source = {"type": "base64", "media_type": "image/png", "data": data}
            content.append({"type": "image", "source": source})
        else:
            content.append({"type": "text", "text": part})
    messages = [{"role": "user", "content": content}]
    return "/v1/messages", {"model": "claude-x", "max_tokens": 99, "messages": messages} | fields


def gpt(*parts, **fields):
    content = []
    for part in parts:
        if part is MARK:
            content[-1]["prompt_cache_breakpoint"] = {"mode": "explicit"}
        else:
            content.append({"type": "input_text", "text": part})
    messages = [{"role": "user", "content": content}]
    return "/v1/responses", {"model": "gpt-6-luna", "input": messages} | fields


def gemini(*parts, **fields):
    contents = [{"parts": [{"text": part} for part in parts]}]
    return "/v1/models/gemini-3.8-flash:generateContent", {"contents": contents} | fields


def chat(text, **fields):
    messages = [{"role": "user", "content": text}]
    return "/v1/chat/completions", {"model": "any", "messages": messages} | fields


def ask(server, request):
    send(server, "POST", *request)
    return server.calls[-1]


def four_tokens(call):
    return "word" * 4


@pytest.mark.parametrize(
    ("provider", "request_", "error"),
    [
        ("anthropic", claude(*[png(0)] * 601), "too_many_images"),
        ("anthropic", claude(*[png(0)] * 20, png(0, (2001, 1))), "invalid"),
        ("anthropic", claude(b"not an image"), "bad_image"),
        ("anthropic", claude("\n"), "invalid"),
        ("anthropic", claude("hi", temperature=0), "unknown_field"),
        ("openai", gpt("hi", temperature=0), "unsupported"),
        ("openai", gpt("hi", seed=0), "unknown_field"),
        ("openai", gpt("hi", MARK, model="gpt-4.1"), "unsupported"),
        ("openai", gpt(PREFIX * 26, model="gpt-4o"), "context"),
        ("gemini", gemini("hi", cachedContent="cachedContents/1"), "no_cache"),
    ],
)
def test_a_broken_rule_is_rejected_and_not_billed(provider, request_, error):
    with serve(provider, four_tokens) as server:
        call = ask(server, request_)
    assert (call.error, call.status // 100, server.bill) == (error, 4, 0)


@pytest.mark.parametrize(
    ("provider", "request_for", "cached", "written"),
    [
        ("anthropic", lambda query: claude(PREFIX, MARK, query), 5000, 0),
        ("anthropic", lambda query: claude("too short", MARK, query), 0, 0),
        ("anthropic", lambda q: claude(PREFIX, q, cache_control={"type": "ephemeral"}), 0, 5001),
        ("anthropic", lambda q: claude(PREFIX, MARK, q, output_config={"effort": q}), 0, 5000),
        ("openai", lambda query: gpt(PREFIX, MARK, query, **EXPLICIT), 5000, 0),
        ("openai", lambda query: gpt(PREFIX, query, **EXPLICIT), 0, 0),
        ("openai", lambda query: gpt(PREFIX, query), 0, 5001),
        ("openai", lambda query: gpt(PREFIX, query, model="gpt-4.1"), 5000, 0),
        ("gemini", lambda query: gemini(PREFIX, query), 5000, 0),
        ("compatible", lambda query: chat(f"{PREFIX}\n{query}"), 5001, 0),
    ],
)
def test_what_a_second_query_reads_and_writes(provider, request_for, cached, written):
    with serve(provider, four_tokens) as server:
        first, second = (ask(server, request_for(query)).usage for query in ("low", "high"))
    assert (first.cached, second.cached, second.written) == (0, cached, written)


def test_concurrent_first_calls_all_miss():
    together = Barrier(3, timeout=10)
    with serve("anthropic", lambda call: str(together.wait())) as server:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(ask, [server] * 3, [claude(PREFIX, MARK, "hi")] * 3))
        assert [call.usage.written for call in server.calls] == [5000] * 3
        assert server.peak_concurrency == 3


def test_use_renews_a_cache_and_idleness_ends_it():
    with serve("anthropic", four_tokens) as server:
        for now in (0, 299, 598, 899):
            server.clock = lambda now=now: now
            ask(server, claude(PREFIX, MARK, "hi"))
    assert [call.usage.cached for call in server.calls] == [0, 5000, 5000, 0]


def test_a_cache_resource_is_billed_until_it_is_deleted():
    with serve("gemini", four_tokens, clock=lambda: 0) as server:
        body = gemini(PREFIX, model="models/gemini-3.8-flash")[1]
        _, cache = send(server, "POST", "/v1/cachedContents", body)
        assert ask(server, gemini("hi", cachedContent=cache["name"])).parts == [PREFIX, "hi"]
        server.clock = lambda: 1800
        send(server, "DELETE", f"/v1/{cache['name']}")
        server.clock = lambda: 3000
    assert not server.caches
    assert server.bill == pytest.approx((5000 * (2 + 0.5 + 0.1) + 2 + 4 * 10) / 1e6)


def test_a_batch_waits_and_costs_half():
    with serve("anthropic", four_tokens, polls_to_finish=None) as server:
        live = ask(server, claude("hi"))
        requests = [{"custom_id": name, "params": claude("hi")[1]} for name in "ab"]
        _, job = send(server, "POST", "/v1/messages/batches", {"requests": requests})
        send(server, "GET", f"/v1/messages/batches/{job['id']}")
        assert server.calls == [live]
        server.finish_jobs()
    assert [name for name, _ in server.jobs[job["id"]].results] == ["b", "a"]
    assert server.bill == pytest.approx(2 * live.cost)


def test_a_dropped_connection_is_billed():
    with (
        serve("compatible", four_tokens, faults=scripted("drop")) as server,
        pytest.raises(ConnectionError),
    ):
        ask(server, chat("hi"))
    assert server.bill == pytest.approx((2 + 4 * 10) / 1e6)


def test_the_output_cap_and_a_silent_cut_show_in_the_reply():
    with serve("compatible", four_tokens, silent_cut=100) as server:
        _, reply = send(server, "POST", *chat(PREFIX, max_tokens=2))
    assert reply["choices"][0]["message"]["content"] == "wordword"
    assert reply["choices"][0]["finish_reason"] == "length"
    assert reply["usage"]["prompt_tokens"] == 100


def test_a_readers_own_error_fails_the_test():
    with pytest.raises(ZeroDivisionError), serve("compatible", lambda call: 1 / 0) as server:
        ask(server, chat("hi"))


EXAMPLE, FIRST, SECOND = (decode(png(shade)) for shade in range(3))
LAYOUTS = {
    "compact": ["Example:", EXAMPLE, "Label: cat\nImage 1:", FIRST, "\nImage 2:", SECOND],
    "paper": [
        *(EXAMPLE, "Question: Which?\nAnswer Choice: cat\n"),
        *(FIRST, "Question 1: Which?", SECOND, "Question 2: Which?\nAnswer Choice 1: [...]"),
    ],
    "paper3": [
        *("Question:", EXAMPLE, "Answer Choice: cat\nQuestion 1:"),
        *(FIRST, "Question 2:", SECOND, "Answer Choice 1: [...]"),
    ],
}


@pytest.mark.parametrize("style", LAYOUTS)
def test_examples_and_queries_are_told_apart(style):
    call = Call(parts=LAYOUTS[style])
    assert examples(call) == [(EXAMPLE, "cat")]
    assert queries(call) == [(1, FIRST), (2, SECOND)]


def test_labels_follow_the_format_asked_for():
    reader = PixelReader({FIRST.key: ("cat", "dog")})
    call = Call(parts=LAYOUTS["compact"])
    assert reader(call) == "1|cat;dog|90\n2|none|90"
    call.schema = {"properties": {"label": {"type": "array"}}}
    assert [row["label"] for row in json.loads(reader(call))["answers"]] == [["cat", "dog"], []]


@pytest.mark.parametrize(
    "call", [Call(), Call(parts=LAYOUTS["paper"]), Call(schema={"type": "object"})]
)
def test_a_cut_off_reply_ends_inside_a_label(call):
    reply = write_reply(call, [(1, "cat", 90), (2, "dogfish", 90)])
    text, stop = spoil(reply, "cut_off")
    assert (text[-6:], stop) == ("dogfis", "length")
    assert reply.startswith(text)
