"""The `transformers` command, with a SmolVLM that looks at each distinct image only once.

An image takes a core several seconds, and every request and retry shows the same examples.
"""

import torch
from transformers.cli.transformers import app
from transformers.modeling_outputs import BaseModelOutputWithPooling
from transformers.models.idefics3 import Idefics3VisionTransformer


def remembering(forward):
    seen = {}

    def states_of(tower, pixels, mask):
        if (key := (pixels.numpy().tobytes(), mask.numpy().tobytes())) not in seen:
            seen[key] = forward(tower, pixels[None], mask[None]).last_hidden_state
        return seen[key]

    def forward_once(tower, pixel_values, patch_attention_mask, **_):
        images = zip(pixel_values, patch_attention_mask, strict=True)
        states = torch.cat([states_of(tower, *image) for image in images])
        return BaseModelOutputWithPooling(last_hidden_state=states)

    return forward_once


if __name__ == "__main__":
    Idefics3VisionTransformer.forward = remembering(Idefics3VisionTransformer.forward)
    app()
