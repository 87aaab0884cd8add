"""Model servers on 127.0.0.1, for running manyshot through the real SDKs with no real model.

They import no product code, and follow the providers' documents and SDK sources. None has been
compared with a live service, and what a reader scores says nothing about any model.

    reader = PixelReader({pixel_key(path): "forest"})
    with serve("compatible", reader, faults=scripted("rate_limit", "cut_off")) as server:
        ...  # Point the SDK at server.url, with server.key.
    assert [call.status for call in server.calls] == [429, 200, 200]

A reader is any function from a `Call` to the reply's text; `queries`, `examples` and
`write_reply` help to write one. If it raises, so does the `with` block, on exit.

`server.calls` holds each generation request from its arrival, rejected ones too. In `call.usage`,
`input` leaves out cached and written tokens, and `prompt` is the sum of the three. `server.bill`
is in dollars, and errors are free. `server.peak_concurrency` counts requests in flight.

Settings, which are also attributes that can be changed while the server runs:

    key               the key to accept; a compatible server needs none unless this is set
    faults            a function from a call to None or a name in FAULTS: see `scripted` and
                      `random_faults`. It sees only calls that break no rule.
    turns_down        a function from a call to None, or to a kind of error and words of its own,
                      such as ("invalid", "No.")
    answers_as        the model that replies name, in place of the one asked for
    retry_after       seconds in a 429's hint
    delay             seconds from a request's arrival to its reply; errors come at once
    silent_cut        keep only this many tokens, the prompt's last, and report that count
    rejects           parameter names that get a 400, as they are spelled on the wire
    reasoning_tokens  spent from the output cap before each reply
    max_concurrent    a 429 for requests above it
    max_images, max_bytes, context, min_cache_tokens
                      replace the model's documented limit; a compatible server has none
    prices            any of input, cached, written, output and storage (by the hour), in dollars
                      for a million tokens: by default 2, 0.1, 2.5, 10 and 1
    image_tokens      a function of width and height, in place of the provider's rule. Text is
                      four characters a token, rounded up for each part.
    clock             seconds since the epoch, for lifetimes and storage

The hosted servers (openai, anthropic, gemini, vertex) choose their rules by the model's id, and
treat an unknown id as a current model. They bill a schema as input. `call.breakpoint` is the last
cache boundary, so it equals `len(call.parts)` when a default mode marks the end of the request.
`call.stored` says whether the provider would keep the request. Vertex takes `server.key` as an
API key or a bearer token: give its SDK one of them, or it goes looking for default credentials.

`faults.misreport` spoils the usage that a server reports, and `faults.wrapped` puts markers around
a reader's replies. `unsound` has models whose replies are well formed and wrong.

`serve` also takes the names in `limited.LIMITED`: servers with a tight limit of their own.

All but compatible and vertex have files and batches. A job's requests join `server.calls`, with
`call.batch` set, when it ends: on a poll, by `server.finish_jobs()`, or by
`server.expire_jobs(answered=0)`. `server.files`, `server.jobs` and `server.caches` map ids to
what is neither deleted nor timed out, and `server.uploads` counts the files uploaded.

    polls_to_finish   which poll finds a job finished: 1 by default, None for never
    max_batch_bytes, max_batch_requests
                      replace the documented limit on one job
    batch_cache_hits  the chance that a batched request sees the prompt cache: 1 by default
"""

from contextlib import contextmanager

from .anthropic_batches import AnthropicBatches
from .calls import Call, Pic, Usage, pixel_key
from .compatible import Compatible
from .faults import FAULTS, random_faults, scripted
from .gemini import Vertex
from .gemini_batches import GeminiBatches
from .limited import LIMITED
from .openai_batches import OpenAIBatches
from .readers import PixelReader, examples, queries, write_reply
from .wire import listen

__all__ = [
    "FAULTS",
    "PROVIDERS",
    "Call",
    "Pic",
    "PixelReader",
    "Usage",
    "examples",
    "pixel_key",
    "queries",
    "random_faults",
    "scripted",
    "serve",
    "write_reply",
]

PROVIDERS = {
    "compatible": Compatible,
    "openai": OpenAIBatches,
    "anthropic": AnthropicBatches,
    "gemini": GeminiBatches,
    "vertex": Vertex,
}


@contextmanager
def serve(provider, reader, **settings):
    server = (PROVIDERS | LIMITED)[provider](reader, **settings)
    with listen(server.handle) as server.origin:
        try:
            yield server
        finally:
            server.closing.set()
            if server.crashes:
                raise server.crashes[0]
