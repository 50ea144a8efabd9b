"""The QoS service's decisions, with no clock, I/O or randomness."""
