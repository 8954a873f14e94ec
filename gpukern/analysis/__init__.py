"""Facts about kernel IR: dependences, effects, uniformity and integer ranges."""
