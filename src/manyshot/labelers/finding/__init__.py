"""Finding things like those in some example boxes, from DINOv2's patches. Labelers name them."""
