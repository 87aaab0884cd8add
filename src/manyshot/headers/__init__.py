"""What an image file's header says. An item's key depends on it, so this lies below `items`."""
