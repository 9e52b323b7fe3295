"""Works out where a request's answer is kept: its fingerprint, and what sets it apart."""

from crawlproj.cache.keys.keys import Address, Keys

__all__ = ["Address", "Keys"]
