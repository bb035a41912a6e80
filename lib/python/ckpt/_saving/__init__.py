"""Describes live values to `_core`, and saves them."""
