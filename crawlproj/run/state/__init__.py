"""Carries the record of runs and a SQLite cache to and from STATE_URL."""

from crawlproj.run.state.carrying import NotSaved, carried_state, fetch_state

__all__ = ["NotSaved", "carried_state", "fetch_state"]
