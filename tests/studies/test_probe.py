import pytest

from tests.loopback import examples, queries, write_reply


def simulated(pets, learns, keeps_place_up_to):
    def colour(pic):
        red, green, blue = (channel > 100 for channel in pic.image.getpixel((0, 0)))
        return "blue" if blue else "yellow" if red and green else "red" if red else "green"

    def model(call):
        ids, pics = zip(*queries(call), strict=True)
        if names := {pets.labels[pic.key]: name for pic, name in examples(call)}:
            labels = [names[pets.labels[pic.key]] if learns else "blicket" for pic in pics]
        else:
            labels = [colour(pic) for pic in pics]
        if len(ids) > keeps_place_up_to:
            labels = labels[1:] + labels[:1]
        return write_reply(call, [(n, label, 90) for n, label in zip(ids, labels, strict=True)])

    return model


@pytest.mark.parametrize(("learns", "limit", "safe"), [(True, 30, 25), (False, 100, 100)])
def test_the_probe_tells_learning_and_the_safe_batch_size(collection, cli, learns, limit, safe):
    pets = collection(shots=10)
    with pets.served("openai", simulated(pets, learns, limit)) as server:
        summary = cli("tune", "--probe", "-e", "examples", "--json", *pets.flags).json
        assert (
            f"up to --batch-size {safe}"
            in cli("tune", "--probe", "-e", "examples", *pets.flags).out
        )
    assert (summary["learning"]["learns"], summary["safe_batch_size"]) == (learns, safe)
    assert not any("cat" in call.text for call in server.calls)
    assert server.bill < 0.05


def test_the_probe_needs_no_examples_and_can_be_priced(cli):
    summary = cli("tune", "--probe", "--model=gemini:gemini-3.8-flash", "--dry-run", "--json").json
    assert 0 < summary["cost_usd"] < 0.1
