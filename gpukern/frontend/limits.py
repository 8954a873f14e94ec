"""How large a kernel may be. Each bound is far above real kernels, and refuses a runaway early."""

UNROLLED_ITEMS = 1024
"""Items in a comprehension or an unrolled `for`, which is compiled once for each."""

SMALL_ELEMENTS = 256
"""Elements in an array that a kernel makes, or works on without a loop."""

TILE_ELEMENTS = 1 << 20
"""Elements in a tile. A device may hold far fewer, which its lowering checks."""

CONSTANT_EXTENT = 16
"""An extent of an argument that a kernel may be compiled for."""

CALL_DEPTH = 32
"""Helpers inside one another."""

NESTING = 100
"""Branches and loops inside one another. A long chain of `elif`s takes only a few levels."""

EXTRA_RECURSION = 4000
"""What a translation adds to Python's recursion limit, by which Python's own compiler goes."""

EXPRESSIONS = 200_000
"""Expressions in a kernel, with every helper inlined and every loop over a tuple unrolled."""

LOCAL_BYTES = 256 * 1024
"""All the local arrays of one thread."""

ARRAY_BYTES = 2**31 - 1
"""One shared or captured array. Devices have far less shared memory, which a launch checks."""

INTEGER_BITS = 8192
"""A Python int at compile time."""
