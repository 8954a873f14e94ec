"""What a device provides, its memory and streams, and adapters for foreign arrays."""
