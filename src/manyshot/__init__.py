"""Label images from examples with no training."""
