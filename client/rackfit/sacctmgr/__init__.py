"""QoS records in the words of Slurm's sacctmgr."""
