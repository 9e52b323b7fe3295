"""What each run asked for and got, kept in the cache so that a replay can give the same."""
