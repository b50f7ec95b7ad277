"""The layouts that generated code shares with CPython, NumPy and the C extension, in bytes."""

import enum
import sys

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
# A word in which each input sets one bit, whose number is the top of its address times this.
CALL_INPUT_FILTER, FILTER_MULTIPLIER = 152, 0x61C8864680B583EB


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
OBJECT_SIZE = 16  # of a list, tuple, deque, dict, str or bytes
OBJECT_PAYLOAD = 16  # of a float, complex, cell or NumPy scalar
SET_SIZE = 24
LIST_ITEMS = 24
BYTEARRAY_ITEMS = 40
# An array.array. All those of one typecode point to one descriptor.
TYPED_ITEMS, TYPED_DESCRIPTOR = 24, 40
TUPLE_ITEMS = tuple.__basicsize__
TYPE_FLAGS = 168
LIST_FLAG = 1 << 25
SIZED_FLAGS = 0b11111 << 25  # list, tuple, bytes, str and dict

# The wrapper that `functools.cache` makes. Its flag `typed` is a C int, and no limit is -1.
CACHE_TYPED, CACHE_TABLE, CACHE_FUNCTION, CACHE_LIMIT = 64, 72, 88, 96
CACHE_HITS, CACHE_MISSES = 80, 104

# The next value of an `itertools.count`, unless that is COUNTS_OBJECTS.
COUNTER_VALUE, COUNTS_OBJECTS = 16, 2**63 - 1

TYPE_VERSION = 384
# An int of one digit has it here, after a word that is its signed length or else a tag.
INT_DIGIT, INTS_ARE_TAGGED = 24, sys.version_info >= (3, 12)
# An instance's attributes are in its array of values if the word at INSTANCE_VALUES has a bit of
# HAS_VALUES. That word points to the array, unless the array is inline, and the word its header.
VALUES_ARE_INLINE = sys.version_info >= (3, 13)
INSTANCE_VALUES, HAS_VALUES = {11: (-32, -1), 12: (-24, 1)}.get(
    sys.version_info[1], (16, 255 << 24)
)

MOST_PIECES = 16  # of a string that objects.c makes

# Site, in instances.c. Its first three words are a version, a name and a `Store`.
SITE_WORDS = 9
SITE_OFFSET, SITE_MEMBER, SITE_KEY_COUNT, SITE_KNOWN_COUNT = 24, 32, 40, 48


class Store(enum.IntFlag):
    """What C is told of a store to an object, or a release. support.h and instances.c agree."""

    DISPLACED = 1
    OWNS_INPUTS = 2
    MAY_EXIT = 4
    EXPECTS_SLOT = 8
    EXPECTS_CLASS = 16
    IS_REAL = 32  # the value is a number, to be boxed
    IS_INTEGER = 64
    IS_NUMPY = 128


# ndarray
ARRAY_DATA, ARRAY_SIZES, ARRAY_STRIDES = 16, 32, 40

# Buffer and Container, in support.h
BUFFER_LAYOUT, BUFFER_DATA = 40, 128
BUFFER_RANK = 10
WHOLE, READ_ONLY = 1, 2  # the marks of a Span
CONTAINER_ITEMS, CONTAINER_LENGTH, CONTAINER_CAPACITY, CONTAINER_COUNT = 16, 24, 32, 40

# Struct, in structs.h
STRUCT_FORM, STRUCT_WORDS, MOST_STRUCT_WORDS = 16, 32, 255
