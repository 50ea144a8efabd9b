"""Replaying a period with and without a change."""
