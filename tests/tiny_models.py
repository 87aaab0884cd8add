"""Randomly initialised models, which tell colours apart and nothing else."""

import string

import pytest

TOWER = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SQUARE = {"height": 16, "width": 16}


def save_tiny_models(root):
    torch = pytest.importorskip("torch")
    hf = pytest.importorskip("transformers")
    torch.manual_seed(0)
    vision = TOWER | {"image_size": 16, "patch_size": 8}
    staged = vision | {"num_hidden_layers": 6}
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    vocabulary = {t: i for i, t in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    text = TOWER | {"vocab_size": len(vocabulary), "bos_token_id": 52, "eos_token_id": 53}
    models = {
        "vit": hf.ViTForImageClassification(hf.ViTConfig(**vision)),
        "resnet": hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1])),
        "dinov2": hf.Dinov2Model(hf.Dinov2Config(**staged | {"image_size": 56, "patch_size": 14})),
        "siglip": hf.SiglipModel(hf.SiglipConfig(text_config=text, vision_config=staged)),
        "clip": hf.CLIPModel(
            hf.CLIPConfig(text_config=text, vision_config=vision, projection_dim=16)
        ),
    }
    for name, model in models.items():
        model.save_pretrained(root / name)
        hf.ViTImageProcessorPil(size=SQUARE, resample=3).save_pretrained(root / name)
    hf.CLIPTokenizer(vocab=vocabulary, merges=[]).save_pretrained(root / "clip")
    return root
