"""Tiles between the front end and `flatten`: their check, and what their lowerings share."""
