"""`@kernel`: binds the arguments, chooses the device, specialises and launches."""
