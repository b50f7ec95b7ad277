"""The layouts that generated code shares with CPython, NumPy and the C extension, in bytes."""

import enum

# The release. Processes that exchange work must have the same one.
VERSION = "0.2.0"

WORD = 8
ENTRY, INPUT_COUNT = "pijit_entry", "pijit_input_count"
# The first line of a module that has work for LLVM's late loop passes.
LOOP_PASSES = "; loop passes\n"
# A function with this attribute gets LLVM's whole first level, and any other only a clean-up.
SCALAR_PASSES = '"scalar-passes"'

# Call, in pijit.h. Its first field holds the pending floating-point errors.
CALL_OBJECTS = 8
CALL_GENERATOR, CALL_STREAM = 56, 72


class ErrorMode(enum.IntFlag):
    """What `np.errstate` and the warnings filters ask of code, beyond warnings that can wait.

    `pijit.h` has the same numbers.
    """

    QUIET = 0
    TRAPS = 1  # an error may raise or call back, so it is left to NumPy where it happens
    UNDERFLOW = 2  # underflow is not ignored
    CALLBACKS = 4  # an error may call, print or log, which must not be done twice


# CPython. A reference count's low 32 bits come first, and are negative if it is immortal.
OBJECT_TYPE = 8
OBJECT_SIZE = 16  # of a list, tuple, dict, str or bytes
OBJECT_PAYLOAD = 16  # of a float, complex, cell or NumPy scalar
SET_SIZE = 24
LIST_ITEMS = 24
TUPLE_ITEMS = tuple.__basicsize__
TYPE_FLAGS = 168
LIST_FLAG = 1 << 25
SIZED_FLAGS = 0b11111 << 25  # list, tuple, bytes, str and dict

# ndarray
ARRAY_DATA, ARRAY_SIZES, ARRAY_STRIDES = 16, 32, 40

# Buffer and Container, in support.h
BUFFER_LAYOUT, BUFFER_DATA = 40, 128
BUFFER_RANK = 10
WHOLE, READ_ONLY = 1, 2  # the marks of a Span
CONTAINER_ITEMS, CONTAINER_LENGTH, CONTAINER_CAPACITY = 16, 24, 32
