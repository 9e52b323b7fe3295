"""Questions about a cache. They return data, which the command line prints."""
