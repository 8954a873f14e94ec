"""Devices, their memory and streams, and adapters for foreign arrays."""
