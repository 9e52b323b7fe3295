"""Turns a run into a test: fixtures, their replay, and the pytest plug-in."""
