import pytest

import manyshot
from manyshot import InputError
from tests.loopback import Pic, examples, queries


def label(pets, context, **options):
    options |= {"classes": pets.classes, "context": context, "context_size": 4}
    return manyshot.label(pets.images, output="labels.csv", **pets.model, **options)


def test_unlabelled_context_comes_from_the_collection_and_survives_additions(pets):
    with pets.served("openai") as server:
        assert pets.is_right(label(pets, "unlabelled"))
        for number in range(20):
            pets.add(pets.images / f"new{number}.png", "cat")
        assert label(pets, "unlabelled").summary["reused"] == 12
    first = server.calls[0]
    assert (sum(isinstance(part, Pic) for part in first.parts), examples(first)) == (4 + 12, [])


def test_self_labelled_context_shows_the_models_own_single_answers(pets):
    with pets.served("openai") as server:
        assert label(pets, "self-labelled", dry_run=True).summary["requests"] == 5
        assert pets.is_right(label(pets, "self-labelled"))
        assert label(pets, "self-labelled", dry_run=True).summary["requests"] == 0
    *singles, last = server.calls
    own = {pic.key: pets.labels[pic.key] for call in singles for _, pic in queries(call)}
    assert [len(queries(call)) for call in singles] == [1] * 4
    assert {pic.key: name for pic, name in examples(last)} == own


def test_context_is_refused_beside_examples(pets):
    with pets.served(), pytest.raises(InputError, match="no examples"):
        pets.label(context="unlabelled")
