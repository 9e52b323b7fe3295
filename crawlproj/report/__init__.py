"""What the user sees of a run: its losses, its progress and its summary."""
