"""The host's side of derivatives."""
