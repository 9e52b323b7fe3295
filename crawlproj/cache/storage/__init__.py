"""Turns entries into compressed bytes in a store, and back."""

from crawlproj.cache.storage.pages import TooLarge
from crawlproj.cache.storage.storage import Storage

__all__ = ["Storage", "TooLarge"]
