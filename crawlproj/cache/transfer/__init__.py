"""Moves pages between caches, and to and from other programs' files."""
