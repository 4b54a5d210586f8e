"""Sandboxes, images and checkpoints."""
