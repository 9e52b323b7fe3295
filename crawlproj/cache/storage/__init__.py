"""Turns entries into compressed bytes in a store, and back."""

from crawlproj.cache.storage.storage import Storage, TooLarge

__all__ = ["Storage", "TooLarge"]
