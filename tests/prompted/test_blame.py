"""A failure that every request gets is no image's fault, whatever its words."""

import pytest

import manyshot
from manyshot import InputError, ModelError
from manyshot.providers.model import WITH_A_BATCH_API
from tests.loopback import examples, queries
from tests.support import MODELS, speckled

ACCOUNT = ("invalid", "This organization has been disabled.")
WAYS = [
    *((name, False) for name in MODELS),
    *((n, True) for n in WITH_A_BATCH_API),
]


@pytest.mark.parametrize(("provider", "batch_api"), WAYS)
@pytest.mark.parametrize("answered", [0, 2])
def test_an_accounts_error_stops_the_run_and_blames_no_image(
    collection, cli, provider, batch_api, answered
):
    pets, replies = collection(tests=80), []

    def turns_down(call):
        if len(replies) >= answered:
            return ACCOUNT
        return replies.append(call) if examples(call) else None

    with pets.served(provider, turns_down=turns_down) as server:
        run = cli(
            *("label", pets.images, "-e", pets.examples, *pets.flags, "-o", "out.csv"),
            *("--batch-size", 10, "--concurrency", 1, *["--batch-api"] * batch_api),
        )
        assert run.code
        assert "has been disabled" in " ".join(run.err.split())
        assert sum(call.status == 400 and not call.batch for call in server.calls) <= 7
        assert len(server.calls) <= 12
        assert not answered or "refused" not in (pets.root / "out.csv").read_text()
        server.turns_down = None
        assert pets.is_right(pets.label(batch_api=batch_api))


@pytest.mark.parametrize(("provider", "batch_api"), WAYS)
@pytest.mark.parametrize("kind", ["invalid", "server_error", "blocked"])
def test_the_example_that_fails_every_request_is_named(pets, provider, batch_api, kind):
    speckled("small", 20).save(small := pets.examples / "dog" / "small.png")

    def turns_down(call):
        return (kind, "No.") if any(min(pic.size) < 28 for pic in call.pics) else None

    with pets.served(provider, turns_down=turns_down):
        with pytest.raises(ModelError, match=r"the example .*small\.png \(20 by 20 pixels"):
            pets.label(batch_api=batch_api)
        small.unlink()
        assert pets.is_right(pets.label(batch_api=batch_api))


@pytest.mark.parametrize("kind", ["invalid", "server_error"])
def test_a_limit_on_images_in_unknown_words_is_learned_and_no_example_is_accused(pets, kind):
    with pets.served(turns_down=lambda call: (kind, "No.") if len(call.pics) > 6 else None):
        assert pets.is_right(pets.label())


def test_many_bad_images_are_each_blamed_and_the_rest_are_labelled(collection):
    pets = collection(tests=60)
    bad = set(pets.keys[::5])

    def turns_down(call):
        return ("invalid", "No.") if any(pic.key in bad for _, pic in queries(call)) else None

    with pets.served("openai", turns_down=turns_down):
        assert list(pets.label().table.status) == ["refused", "ok", "ok", "ok", "ok"] * 12


def test_a_server_that_takes_one_image_is_sent_one(pets):
    with pets.served("one image") as server:
        result = manyshot.label(pets.images, classes=pets.classes, progress=False, **pets.model)
        assert pets.is_right(result)
        assert sum(call.status == 500 for call in server.calls) == 1
        with pytest.raises(InputError, match="single image per message"):
            pets.label()
