"""One run: its outcome, summary, workers and record. `Addon` brings them to any project."""

from crawlproj.run.addon import Addon
from crawlproj.run.state import carried_state

__all__ = ["Addon", "carried_state"]
