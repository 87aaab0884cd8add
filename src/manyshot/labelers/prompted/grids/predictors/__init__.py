"""Networks that predict how well a collage will be read. They need PyTorch."""
