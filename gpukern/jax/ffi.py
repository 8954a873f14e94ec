"""The structures of XLA's foreign function interface, as jaxlib's `c_api.h` lays them out.

Each starts with its size and a list of extensions. A C `int` is followed by padding in all but a
version, whose two numbers are therefore one word here.
"""

from __future__ import annotations

from collections.abc import Callable

from gpukern.core.subset import Int32, Struct, Words

MAJOR, MINOR = 0, 3
"""The version that this file follows. XLA supports a minor version for at least a year."""
METADATA = 1
"""The type of the extension with which XLA asks a handler to describe itself."""
EXECUTE = 3
"""The stage in which a handler does its work."""
INVALID_ARGUMENT, RESOURCE_EXHAUSTED, FAILED_PRECONDITION = 3, 8, 9
VERSION_BYTES = 24


class Sized(Struct):
    size: int
    extension: Extension


class Metadata(Struct):
    size: int
    version_size: int
    version_extension: int
    version: int
    traits: Int32
    state_type: int


class Extension(Struct):
    size: int
    type: Int32
    next: int
    metadata: Metadata


class Buffer(Sized):
    dtype: Int32
    data: int


class Scalar(Struct):
    dtype: Int32
    value: Words


class ErrorRequest(Sized):
    message: int
    code: Int32


class StreamRequest(Sized):
    context: int
    stream: int


class AllocationRequest(Sized):
    context: int
    nbytes: int
    alignment: int
    data: int


class ReleaseRequest(Sized):
    context: int
    nbytes: int
    data: int


class ErrorRelease(Sized):
    error: int


class Api(Sized):
    """Its functions give an error or null, unless they give nothing."""

    version_size: int
    version_extension: int
    version: int
    internal: int
    create_error: Callable[[ErrorRequest], int]
    get_message: int
    destroy_error: Callable[[ErrorRelease], None]
    register_handler: int
    get_stream: Callable[[StreamRequest], int]
    register_type: int
    get_user_data: int
    set_state: int
    get_state: int
    allocate: Callable[[AllocationRequest], int]
    release: Callable[[ReleaseRequest], int]


class CallFrame(Sized):
    """Its three lists are structures in C, which lie in it whole."""

    api: Api
    context: int
    stage: Int32

    arguments_size: int
    arguments_extension: int
    argument_count: int
    argument_types: int
    arguments: Words

    results_size: int
    results_extension: int
    result_count: int
    result_types: int
    results: Words

    attributes_size: int
    attributes_extension: int
    attribute_count: int
    attribute_types: int
    attribute_names: int
    attributes: Words
