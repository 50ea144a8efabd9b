"""A pool as plain rows, for the commands and the web page."""
