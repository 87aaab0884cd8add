"""An image's features never depend on chance, and wrong ones in a store are not used."""

import numpy as np
import pytest

from manyshot.core.errors import ModelError
from manyshot.core.items import Item, fingerprint
from manyshot.encoders.images import encode_images
from manyshot.encoders.presets import encoders_for
from manyshot.store.features import Features
from tests.local.test_graphs import crops
from tests.tiny_models import SQUARE, TOWER

torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")

VISION = TOWER | {"image_size": 16, "patch_size": 4}


def saved(model, folder):
    model.save_pretrained(folder)
    hf.ViTImageProcessorPil(size=SQUARE).save_pretrained(folder)
    return f"local:{folder}"


def features(name, store):
    items = [Item(image) for image in crops()]
    return np.array([parts[0] for parts in encode_images(encoders_for(name, store), items)])


def test_a_masked_autoencoder_sees_every_patch_in_its_place(store, tmp_path):
    """So it gives what a plain ViT with the same weights gives."""
    torch.manual_seed(0)
    masked = hf.ViTMAEModel(hf.ViTMAEConfig(**VISION))
    plain = hf.ViTModel(hf.ViTConfig(**VISION), add_pooling_layer=False)
    plain.load_state_dict(masked.state_dict())
    names = saved(masked, tmp_path / "masked"), saved(plain, tmp_path / "plain")
    encoders = [encoders_for(name, store)[0] for name in names]
    earlier = Features(store, f"{encoders[0].checkpoint.revision} v2 size=None float32")
    earlier.save({Item(image).key: np.full(64, 1 / 8, np.float32) for image in crops()})
    np.testing.assert_allclose(*(features(name, store) for name in names), atol=1e-3)
    cells = [encoder.model.tower.encode_cells(crops(), 2) for encoder in encoders]
    np.testing.assert_allclose(*cells, atol=1e-3)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda tokens: torch.nn.functional.dropout(tokens, 0.1),
        lambda tokens: tokens[:, torch.randperm(tokens.shape[1])],
    ],
    ids=["masks", "shuffles"],
)
def test_any_other_random_network_is_refused(store, tmp_path, monkeypatch, spoil):
    torch.manual_seed(0)
    model = hf.ViTModel(hf.ViTConfig(**VISION))
    kind, embed = type(model.embeddings), type(model.embeddings).forward
    monkeypatch.setattr(kind, "forward", lambda *given, **named: spoil(embed(*given, **named)))
    with pytest.raises(ModelError, match="other features each time; choose another encoder"):
        features(saved(model, tmp_path / "model"), store)


def test_a_missing_pooler_is_refused_where_the_features_pass_through_it(store, tmp_path):
    text = TOWER | {"vocab_size": 8}
    config = hf.VisionTextDualEncoderConfig.from_vision_text_configs(
        hf.ViTConfig(**VISION), hf.BertConfig(**text)
    )
    model = hf.VisionTextDualEncoderModel(config)
    model.vision_model.pooler = None
    with pytest.raises(ModelError, match=r"its weights lack vision_model\.pooler"):
        features(saved(model, tmp_path / "model"), store)


def test_text_features_from_the_tokeniser_that_kept_slashes_are_not_used(tiny_models, store):
    (encoder,) = encoders_for(f"local:{tiny_models / 'clip'}", store)
    encoder.save({fingerprint("text", "a/b"): np.full(16, 1 / 4, np.float32)}, "float32")
    expected = encoder.model.tower.encode_texts(["a/b"])
    np.testing.assert_allclose(encoder.encode_texts(["a/b"]), expected, atol=1e-3)
