"""Random sites and spiders, whose items must be the same with the cache as without it."""
