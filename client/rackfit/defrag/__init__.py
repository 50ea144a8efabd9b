"""Defragmenting: moving small tasks together, so that large ones that wait can start.

`planning` proves each step on a fork of the pool, with the very events that `applying` then sends.
"""
