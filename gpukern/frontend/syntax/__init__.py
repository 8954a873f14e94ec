"""Finds a function's syntax tree and walks it, giving each expression a term."""
