"""Reads a checkpoint into new tensors, or into those of a live model."""

from ckpt._objects import Object

__all__ = ["Object"]  # Pickles made with the first release look for it here.
