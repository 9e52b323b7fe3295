"""The record of runs: their rows as they change, and the checks that catch a bad day."""
