"""The placer's decisions: events in, replies out, with no clock, I/O or randomness."""
