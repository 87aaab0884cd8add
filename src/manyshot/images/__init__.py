"""Decoding images to what a person sees, and encoding them for a prompt."""
