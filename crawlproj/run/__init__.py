"""One run: its outcome, summary, workers and record. `Addon` brings them to any project."""

from crawlproj.run.addon import Addon

__all__ = ["Addon"]
