"""Python source to typed kernel IR."""
