/* CPython's instances, tuples and integers, as each version lays them out. Include this first. */
#ifndef PIJIT_INSTANCES_H
#define PIJIT_INSTANCES_H

#include "dicts.h"

#include <internal/pycore_long.h>

/* The values of an instance with a managed dict, or NULL if it has given them to its dict. */
static inline PyDictValues *values_of(PyObject *owner, PyDictObject **dict) {
#if SINCE(13)
    *dict = _PyObject_GetManagedDict(owner);
    int is_inline = Py_TYPE(owner)->tp_flags & Py_TPFLAGS_INLINE_VALUES &&
                    _PyObject_InlineValues(owner)->valid;
    _Static_assert(offsetof(PyDictValues, valid) == 3, "abi.HAS_VALUES");
    return is_inline ? _PyObject_InlineValues(owner) : NULL;
#elif SINCE(12)
    PyDictOrValues either = *_PyObject_DictOrValuesPointer(owner);
    int has_values = _PyDictOrValues_IsValues(either);
    *dict = has_values ? NULL : (PyDictObject *)_PyDictOrValues_GetDict(either);
    return has_values ? _PyDictOrValues_GetValues(either) : NULL;
#else
    *dict = (PyDictObject *)*_PyObject_ManagedDictPointer(owner);
    return *_PyObject_ValuesPointer(owner);
#endif
}

static inline PyDictKeysObject *shared_keys(PyObject *owner) {
    return ((PyHeapTypeObject *)Py_TYPE(owner))->ht_cached_keys;
}

/* An instance keeps its attributes in an array of values, whose keys its class has, until something
   asks for its dict, or it gets more attributes than the array has room for. That dict may share
   the array. This gives the place for an attribute, which may be empty, or NULL if it has none or
   that is not found quickly. `hint` remembers the position, and `dict` is set to the dict, if any.
 */
static inline PyObject **instance_value(PyObject *owner, PyObject *name, int *hint,
                                        PyDictObject **dict) {
    PyDictValues *values = values_of(owner, dict);
    if (!*dict && !values)
        return NULL;
    PyDictKeysObject *keys = values ? shared_keys(owner) : (*dict)->ma_keys;
    values = values ? values : (*dict)->ma_values;
    return DK_IS_UNICODE(keys) ? text_value(keys, values, name, hint) : NULL;
}

/* What generated code adds an offset to, or NULL if the instance has no values. */
static inline char *values_base(PyObject *owner) {
#if SINCE(13)
    return ((PyDictValues *)(owner + 1))->valid ? (char *)owner : NULL;
#elif SINCE(12)
    PyDictOrValues either = *_PyObject_DictOrValuesPointer(owner);
    return _PyDictOrValues_IsValues(either) ? either.values : NULL;
#else
    return (char *)*_PyObject_ValuesPointer(owner);
#endif
}

/* The offset of a position, or -1 if generated code cannot reach this class's values. */
static inline int64_t value_offset(PyTypeObject *type, int position) {
    int64_t offset = offsetof(PyDictValues, values) + position * sizeof(PyObject *);
#if SINCE(13)
    return type->tp_basicsize == sizeof(PyObject) ? (int64_t)sizeof(PyObject) + offset : -1;
#else
    return SINCE(12) ? offset + 1 : offset; /* 3.12 marks the pointer by taking one from it */
#endif
}

/* The positions of an instance's attributes, in their order, are `step` bytes apart. */
typedef struct {
    const uint8_t *positions;
    int step, count;
} InsertionOrder;

static inline InsertionOrder insertion_order(PyDictValues *values) {
#if SINCE(13)
    return (InsertionOrder){get_insertion_order_array(values), 1, values->size};
#else
    return (InsertionOrder){(uint8_t *)values - 3, -1, ((uint8_t *)values)[-2]};
#endif
}

static inline void forget_insertions(PyDictValues *values) {
#if SINCE(13)
    values->size = 0;
#else
    ((uint8_t *)values)[-2] = 0;
#endif
}

/* For an instance that has values, all empty, and is about to be freed. */
static inline void free_values(PyObject *owner) {
#if !SINCE(13)
    PyDictObject *dict;
    uint8_t *values = (uint8_t *)values_of(owner, &dict);
    PyMem_Free(values - values[-1]);
#endif
}

/* Where the class counts the keys of its instances' values, if this one has values that generated
   code can read, and the name is not among their keys. Otherwise NULL. */
static inline const Py_ssize_t *count_of_other_keys(PyObject *owner, PyObject *name) {
    PyDictObject *dict;
    if (!values_of(owner, &dict) || value_offset(Py_TYPE(owner), 0) < 0)
        return NULL;
    return find_text(shared_keys(owner), name) == ABSENT ? &shared_keys(owner)->dk_nentries : NULL;
}

/* For a tuple that has just been allocated. */
static inline void forget_hash(PyObject *tuple) {
#if SINCE(14)
    ((PyTupleObject *)tuple)->ob_hash = -1;
#endif
}

_Static_assert(PyLong_SHIFT == 30, "abi.INT_DIGIT");

#define WORD_DIGITS 3

static inline int is_cached_int(int64_t value) {
    return value >= -_PY_NSMALLNEGINTS && value < _PY_NSMALLPOSINTS;
}

/* They lie in one array, far into a structure that a patch release may add to. */
extern PyLongObject *pijit_cached_zero;

static inline PyObject *cached_int(int64_t value) { return (PyObject *)(pijit_cached_zero + value); }

static inline Py_ssize_t digit_count(PyObject *number) {
#if SINCE(12)
    _Static_assert(_PyLong_NON_SIZE_BITS == 3, "abi.INTS_ARE_TAGGED");
    return _PyLong_DigitCount((PyLongObject *)number);
#else
    return Py_ABS(Py_SIZE(number));
#endif
}

static inline digit *digits_of(PyObject *number) {
#if SINCE(12)
    return ((PyLongObject *)number)->long_value.ob_digit;
#else
    return ((PyLongObject *)number)->ob_digit;
#endif
}

/* Whether it is an int under 2**30 in size. */
static inline int is_small_int(PyObject *object) {
    return PyLong_CheckExact(object) && digit_count(object) <= 1;
}

static inline int64_t small_value(PyObject *number) {
#if SINCE(12)
    return _PyLong_CompactValue((PyLongObject *)number);
#else
    return Py_SIZE(number) * (int64_t)*digits_of(number);
#endif
}

/* Whether an int is under 2**63 in size. If so, this gives its value. */
static inline int read_int(PyObject *number, int64_t *value) {
    Py_ssize_t count = digit_count(number);
    const digit *digits = digits_of(number);
    if (count > WORD_DIGITS || (count == WORD_DIGITS && digits[2] >> (63 - 2 * PyLong_SHIFT)))
        return 0;
    int64_t size = 0;
    while (count--)
        size = size << PyLong_SHIFT | digits[count];
#if SINCE(12)
    *value = _PyLong_IsNegative((PyLongObject *)number) ? -size : size;
#else
    *value = Py_SIZE(number) < 0 ? -size : size;
#endif
    return 1;
}

/* Whether an int that nothing else holds has room for this value, and has been given it. */
static inline int reuse_int(PyObject *number, int64_t value) {
    uint64_t size = value < 0 ? -(uint64_t)value : (uint64_t)value;
    int count = 1 + !!(size >> PyLong_SHIFT) + !!(size >> 2 * PyLong_SHIFT);
    if (is_cached_int(value) || count > digit_count(number))
        return 0;
#if SINCE(12)
    _PyLong_SetSignAndDigitCount((PyLongObject *)number, value < 0 ? -1 : 1, count);
#else
    Py_SET_SIZE(number, value < 0 ? -count : count);
#endif
    for (digit *digits = digits_of(number); size; size >>= PyLong_SHIFT)
        *digits++ = size & PyLong_MASK;
    return 1;
}

#endif
