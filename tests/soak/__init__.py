"""A seeded run of faults, under which no item may be lost and no wrong page served."""
