"""Bytes in, items out. Nothing here does any I/O."""
