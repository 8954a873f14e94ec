"""Atomic additions, combined within a gang and privatised for each OS thread."""
