"""Rows as tables: their keys, their history from run to run, and what changed."""
