"""The placer: the only writer of a pool's bookings."""
