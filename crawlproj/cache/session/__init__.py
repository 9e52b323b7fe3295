"""Keeps the cache from changing what a server's session gives. docs/sessions.md has the rule."""
