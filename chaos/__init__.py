"""Real processes under faults, and a checker that reads only the public topics."""
