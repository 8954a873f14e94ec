"""Devices, arrays and kernels as HTML, for the `_repr_html_` methods that notebooks call.

The markup has no scripts and sets no text colour, so it works in any viewer, light or dark.
"""
