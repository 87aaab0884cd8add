"""Frozen encoders that turn images and class names into features."""
