"""Our DINOv2 against Hugging Face's. It needs torch and transformers, which mimljax does not."""

import numpy as np
import torch
from skimage.data import astronaut
from transformers import Dinov2Model

from mimljax.vision import dinov2, tokens

if __name__ == "__main__":
    network = dinov2.load(dinov2.find_files(None), tokens.GRID)
    side = dinov2.picture_side(network)
    pixels = astronaut()[:side, :side]
    ours = dinov2.encode(network, pixels)
    standard = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    reference = Dinov2Model.from_pretrained(
        dinov2.HUB_NAME, revision=dinov2.HUB_REVISION, attn_implementation="eager"
    )
    with torch.no_grad():
        theirs = reference(
            torch.tensor(standard.transpose(2, 0, 1)[None]).float(), output_attentions=True
        )
    hidden, attention = (
        theirs.last_hidden_state[0].numpy(),
        theirs.attentions[-1][0, :, 0, 1:].numpy(),
    )
    for name, own, expected in zip(
        ours._fields, ours, (hidden[0], hidden[1:], attention), strict=True
    ):
        print(f"{name}: off by up to {np.abs(own - expected).max():.0e}, of {expected.max():.0e}")
