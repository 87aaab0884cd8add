"""The built-in encoders on ONNX Runtime, held to what transformers computes."""

import random
import shutil
import string
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from manyshot.core.errors import ModelError
from manyshot.encoders import graphs, hardware
from manyshot.encoders.checkpoint import fetch_checkpoint
from manyshot.encoders.graphs import quantised, quantised_for_pixels
from manyshot.encoders.onnx_tower import OnnxTower, cache_folder, siglip_tokens
from manyshot.encoders.presets import DINO, SIGLIP
from manyshot.encoders.tower import Stage
from manyshot.encoders.weights import Weights

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from manyshot.encoders.torch_tower import StagedTower, TorchTower  # noqa: E402

LEAST_AGREEMENT = {"float32": 0.9999, "int8": 0.96}


def crops():
    photos = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    return [photo.crop((left, 0, left + 300, 400)) for photo in photos for left in (0, 300)]


def encode(tower, images, *depth):
    return tower.encode_images([tower.prepare(image) for image in images], *depth)


def agreement(found, reference):
    """The worst row's cosine with its reference, less what all the rows share."""
    a, b = (rows - reference.mean(axis=0) for rows in (found, reference))
    return ((a * b).sum(axis=-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)).min()


def inner_stages(checkpoint, pixels):
    model = transformers.AutoModel.from_pretrained(checkpoint.folder)
    with torch.inference_mode():
        tower = model.vision_model if checkpoint.reads_text else model
        states = tower(torch.from_numpy(np.stack(pixels)), output_hidden_states=True).hidden_states
    statistics = []
    for tokens in states[:: len(states) // 6][1:5]:
        patches = torch.nn.functional.layer_norm(tokens, tokens.shape[-1:], eps=1e-6).numpy()
        patches = patches[:, int(not checkpoint.reads_text) :]
        statistics += [patches.mean(axis=1), patches.std(axis=1)]
    halves = np.hstack(statistics[:4]), np.hstack(statistics[4:])
    return [half / np.linalg.norm(half, axis=1, keepdims=True) for half in halves]


def check_images(name, size, precisions):
    reference = TorchTower(checkpoint := fetch_checkpoint(name), size)
    inner = inner_stages(checkpoint, [reference.prepare(image) for image in crops()])
    expected = [*inner, encode(reference, crops())[Stage.LAST]]
    for precision in precisions:
        found = encode(OnnxTower(checkpoint, size, precision), crops())
        for stage in Stage:
            assert agreement(found[stage], expected[stage]) > LEAST_AGREEMENT[precision]


def check_patches(name):
    """On an oblong image, for which the patches' places are resized in two ways."""
    checkpoint, pixels = fetch_checkpoint(name), np.asarray(crops()[0].resize((126, 70)))
    reference = StagedTower(checkpoint, 56)
    (expected,) = (one.astype(np.float32) for one in reference.encode_patches([pixels]))
    assert expected.shape[:2] == (2, 9 * 5)
    nearest = (expected[:, :9] @ expected[:, 9:].transpose(0, 2, 1)).max(axis=2)
    towers = {precision: OnnxTower(checkpoint, 56, precision) for precision in LEAST_AGREEMENT}
    for precision, least in LEAST_AGREEMENT.items():
        (found,) = towers[precision].encode_patches([pixels])
        assert (found * expected).sum(axis=2).mean() > min(least, 0.999)
    for one, error in (towers["int8"], 5e-3), (towers["float32"], 1e-5), (reference, 1e-5):
        cosines = one.nearest_cosines(expected[:, :9].copy(), expected[:, 9:].copy())
        assert cosines == pytest.approx(nearest, abs=error)


def test_patches_are_what_transformers_computes(tiny_models):
    check_patches(str(tiny_models / "dinov2"))


@pytest.mark.real_model
def test_the_real_encoders_patches_are_what_transformers_computes():
    check_patches(DINO)


@pytest.fixture
def dino(tiny_models, tmp_path, monkeypatch):
    monkeypatch.setenv("MANYSHOT_CACHE", str(tmp_path / "cache"))
    return lambda: OnnxTower(fetch_checkpoint(str(tiny_models / "dinov2")), 56, "int8")


@pytest.mark.parametrize(("name", "size"), [("siglip", 16), ("dinov2", 56), ("dinov2", 28)])
def test_every_stage_is_what_transformers_computes(tiny_models, name, size):
    check_images(str(tiny_models / name), size, LEAST_AGREEMENT)


@pytest.mark.real_model
@pytest.mark.parametrize(("name", "size"), [(SIGLIP, 224), (DINO, 224), (DINO, 112)])
def test_the_real_encoders_keep_their_features(name, size):
    check_images(name, size, LEAST_AGREEMENT)


@pytest.mark.real_model
def test_the_real_text_tower_keeps_its_features():
    texts = ["A photo of a Sea/Lake.", "caf\xe9:  au lait, 4x4!", "\u732b", "a long story " * 40]
    reference = TorchTower(checkpoint := fetch_checkpoint(SIGLIP), 224)
    expected = reference.encode_texts(texts)
    for precision, least in LEAST_AGREEMENT.items():
        tower = OnnxTower(checkpoint, 224, precision)
        assert agreement(tower.encode_texts(texts), expected) > least
        assert tower.logit_scale() == pytest.approx(reference.logit_scale())


@pytest.mark.real_model
def test_every_text_gets_the_same_tokens_with_pytorch_and_without(monkeypatch):
    parts = [
        *string.printable,
        *"\u732b\u0130\u03a3\uff0f\u2581\xa0\u0301",
        "</s>",
        "<unk>",
        " a cat",
    ]
    draw = random.Random(0)
    texts = ["a cat/dog", "", *("".join(draw.choices(parts, k=n % 90)) for n in range(500))]
    reference, given = TorchTower(checkpoint := fetch_checkpoint(SIGLIP), 224), {}
    features = SimpleNamespace(pooler_output=torch.ones(1, 1))
    monkeypatch.setattr(
        reference._model, "get_text_features", lambda **tokens: given.update(tokens) or features
    )
    reference.encode_texts(texts)
    found = siglip_tokens(Weights(checkpoint), texts)
    np.testing.assert_array_equal(found, given["input_ids"])
    np.testing.assert_array_equal(found[:1], siglip_tokens(Weights(checkpoint), ["A catdog."]))


def test_cells_are_what_transformers_computes(tiny_models):
    checkpoint = fetch_checkpoint(str(tiny_models / "dinov2"))
    found, expected = (
        tower.encode_cells(crops(), 2)
        for tower in (OnnxTower(checkpoint, 56, "float32"), TorchTower(checkpoint, 56))
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_feature_ignores_its_batch_mates_and_how_far_the_network_goes(dino):
    together, alone = encode(dino(), crops()), encode(dino(), crops()[1:2], Stage.MIDDLE, True)
    assert [*alone] == [Stage.EARLY, Stage.MIDDLE]
    np.testing.assert_allclose(together[Stage.MIDDLE][1], alone[Stage.MIDDLE][0], atol=1e-4)


@pytest.mark.parametrize("quantise", [quantised, quantised_for_pixels])
def test_no_two_products_overflow_16_bits(quantise):
    exact = np.random.default_rng(0).uniform(-1, 1, (48, 500))
    weight, scale = quantise(exact)
    assert abs(weight - exact / scale).max() <= 1
    pairs = 255 * weight.astype(int).reshape(-1, 2, 500)
    assert pairs.clip(0).sum(axis=1).max() < 2**15
    assert pairs.clip(None, 0).sum(axis=1).min() >= -(2**15)


def test_rounding_errors_do_not_add_up_over_a_patch_of_one_colour():
    exact = np.random.default_rng(0).normal(size=(3 * 14**2, 50))
    weight, scale = quantised_for_pixels(exact)
    assert abs(np.tile(np.eye(3), 14**2) @ (weight - exact / scale)).max() <= 0.5


def test_a_graph_is_built_once_and_again_if_it_is_damaged(dino, monkeypatch):
    built, build = [], graphs.image_graph
    monkeypatch.setattr(graphs, "image_graph", lambda *a: built.append(a[-1]) or build(*a))
    runs = [encode(dino(), crops())[Stage.LAST] for _ in range(2)]
    assert built == [*Stage]
    next(cache_folder().glob("*/*.onnx")).write_bytes(b"cut")
    np.testing.assert_array_equal(encode(dino(), crops())[Stage.LAST], runs[0])
    assert len(built) == len(Stage) + 1


def test_a_cache_that_cannot_be_written_only_costs_time(dino, caplog):
    cache_folder().write_text("a file")
    assert len(encode(dino(), crops())[Stage.LAST]) == 4
    assert "set MANYSHOT_CACHE" in caplog.text


def test_damaged_weights_get_a_sentence(tiny_models, tmp_path):
    folder = shutil.copytree(tiny_models / "dinov2", tmp_path / "model")
    (folder / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(ModelError, match="cannot be read"):
        encode(OnnxTower(fetch_checkpoint(str(folder)), 56, "int8"), crops())


@pytest.mark.parametrize(
    ("instructions", "asked", "used"),
    [
        (["AVX2"], "auto", "int8"),
        (["ASIMD"], "auto", "int8"),
        (["SSE42"], "auto", "float32"),
        (["AVX2"], "float32", "float32"),
    ],
)
def test_8_bits_are_used_where_they_win(tiny_models, monkeypatch, instructions, asked, used):
    monkeypatch.setattr(hardware, "cpu_instructions", lambda: instructions)
    checkpoint = fetch_checkpoint(str(tiny_models / "dinov2"))
    assert (
        hardware.load_tower(checkpoint, 56, True, hardware.Hardware("cpu", asked)).precision == used
    )
