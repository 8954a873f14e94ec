"""How a call into the stand-in driver fails."""

import enum


class Status(enum.IntEnum):
    """CUDA's runtime, its driver and HIP number these alike."""

    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    INVALID_HANDLE = 400
    NOT_FOUND = 500
    NOT_READY = 600
    ILLEGAL_ADDRESS = 700
    TIMED_OUT = 702
    LAUNCH_FAILED = 719
    NOT_SUPPORTED = 801
    CAPTURE_UNSUPPORTED = 900
    CAPTURE_UNJOINED = 904
    CAPTURE_ISOLATION = 905
    CAPTURE_IMPLICIT = 906
    CAPTURED_EVENT = 907
    UNKNOWN = 999


class Refusal(Exception):
    """The caller gets `status`, and `reason` when it asks for the error's text."""

    def __init__(self, status, reason):
        super().__init__(reason)
        self.status, self.reason = status, reason
