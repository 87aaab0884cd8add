import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from manyshot.encoders.encoder import EncoderSpec, LazyModel
from manyshot.encoders.presets import PRESETS

torch = pytest.importorskip("torch")

from manyshot.encoders.hardware import is_int8_fastest  # noqa: E402
from manyshot.encoders.int8 import Int8Tower  # noqa: E402


@pytest.fixture(autouse=True)
def quick_products(monkeypatch):
    """Without VNNI, PyTorch's 8-bit product takes minutes. In doubles it is exactly the same."""
    if not is_int8_fastest():
        monkeypatch.setattr(torch, "_int_mm", lambda a, b: (a.double() @ b.double()).int())


def crops():
    photos = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    return [photo.crop((left, 0, left + 300, 400)) for photo in photos for left in (0, 300)]


def encode(tower, images):
    return tower.encode_images([tower.prepare(image) for image in images])


def agreement(spec):
    """Each image's cosine with what transformers gives, less what all the images share."""
    model = LazyModel(spec)
    reference = encode(model.network, crops())
    quantised = encode(Int8Tower(model.checkpoint, spec.size), crops())
    a, b = (rows - reference.mean(axis=0) for rows in (reference, quantised))
    return (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


@pytest.mark.parametrize(("name", "size"), [("siglip", 16), ("dinov2", 56), ("dinov2", 28)])
def test_the_towers_compute_what_transformers_does(tiny_models, name, size):
    assert agreement(EncoderSpec(str(tiny_models / name), size)).min() > 0.99


@pytest.mark.real_model
@pytest.mark.parametrize("spec", [s for specs in PRESETS.values() for s in specs], ids=str)
def test_the_real_encoders_keep_their_features(spec):
    assert agreement(spec).min() > 0.95


def test_a_feature_ignores_its_batch_mates_and_threads_are_left_as_found(tiny_models):
    threads = torch.get_num_threads()
    tower = Int8Tower(LazyModel(EncoderSpec(str(tiny_models / "dinov2"))).checkpoint, 56)
    np.testing.assert_allclose(encode(tower, crops())[1], encode(tower, crops()[1:2])[0], atol=1e-4)
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(("has_vnni", "is_known"), [(True, True), (True, False), (False, True)])
def test_8_bits_need_the_instructions_and_a_known_model(
    tiny_models, monkeypatch, has_vnni, is_known
):
    monkeypatch.setattr("manyshot.encoders.hardware.is_int8_fastest", lambda: has_vnni)
    tower = LazyModel(EncoderSpec(str(tiny_models / "dinov2"), 56, int8=is_known)).tower
    assert (tower.precision == "int8") == (has_vnni and is_known)
