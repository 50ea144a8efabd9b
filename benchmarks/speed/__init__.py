"""`make bench`: each measure against its target, as ratios from one run."""
