"""The arguments and the printing of the commands."""
