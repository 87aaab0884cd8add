"""From what a labeler says of each image to what holds for this collection."""
