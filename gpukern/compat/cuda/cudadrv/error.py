"""The errors that programs catch, as those that gpukern raises in their place."""

from gpukern.errors import CompileError, DeviceError

CudaDriverError = CudaRuntimeError = CudaSupportError = DeviceError
NvvmSupportError = NvrtcSupportError = CCSupportError = DeviceError
NvvmError = NvrtcError = NvrtcCompilationError = NvrtcBuiltinOperationFailure = CompileError


class NvvmWarning(Warning):
    """Never given, but programs filter it."""
