/* CPython's instances and integers, as each version lays them out. Include this first. */
#ifndef PIJIT_INSTANCES_H
#define PIJIT_INSTANCES_H

#include "internals.h"

#define MOST_SCANNED 64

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
   asks for its dict. That dict may share the array. A value that a dict holds may be read in place,
   but not replaced. */
typedef enum { IN_VALUES, IN_SHARED_VALUES, IN_DICT } Storage;

/* Where an instance with a managed dict keeps an attribute, or NULL if that is not found quickly.
   `hint` remembers the position. */
static inline PyObject **instance_value(PyObject *owner, PyObject *name, int *hint,
                                        Storage *storage) {
    PyDictObject *dict;
    PyDictValues *values = values_of(owner, &dict);
    if (!dict && !values)
        return NULL;
    *storage = !values ? IN_DICT : dict ? IN_SHARED_VALUES : IN_VALUES;
    PyDictKeysObject *keys = values ? shared_keys(owner) : dict->ma_keys;
    values = values ? values : dict->ma_values;
    if (!DK_IS_UNICODE(keys))
        return NULL;
    PyDictUnicodeEntry *entries = DK_UNICODE_ENTRIES(keys);
    int at = *hint;
    if (UNLIKELY(at >= keys->dk_nentries || entries[at].me_key != name)) {
        int count = keys->dk_nentries <= MOST_SCANNED ? keys->dk_nentries : 0;
        for (at = 0; at < count && entries[at].me_key != name;)
            at++;
        if (at == count)
            return NULL;
        *hint = at;
    }
    return values ? &values->values[at] : &entries[at].me_value;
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

/* Puts last in the order of an instance's attributes one that has just been stored IN_VALUES. */
static inline void note_insertion(PyObject *owner, int position) {
    PyDictObject *dict;
    _PyDictValues_AddToInsertionOrder(values_of(owner, &dict), position);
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

static inline int shared_position(PyDictKeysObject *keys, PyObject *name) {
    for (int at = 0; at < keys->dk_nentries; at++) {
        PyObject *key = DK_UNICODE_ENTRIES(keys)[at].me_key;
        int may_equal = !(PyUnicode_CHECK_INTERNED(key) && PyUnicode_CHECK_INTERNED(name));
        if (key == name || (may_equal && !PyUnicode_Compare(key, name)))
            return at;
    }
    return -1;
}

/* Where the class counts the keys of its instances' values, if this one has values that generated
   code can read, and the name is not among their keys. Otherwise NULL. */
static inline const Py_ssize_t *count_of_other_keys(PyObject *owner, PyObject *name) {
    PyDictObject *dict;
    if (!values_of(owner, &dict) || value_offset(Py_TYPE(owner), 0) < 0)
        return NULL;
    return shared_position(shared_keys(owner), name) < 0 ? &shared_keys(owner)->dk_nentries : NULL;
}

/* Whether an object that has one holder is an int that could be given this value, and has been. */
static inline int reuse_int(PyObject *number, int64_t value) {
    if (!PyLong_CheckExact(number) || value < _PY_NSMALLPOSINTS || value > PyLong_MASK)
        return 0;
    _Static_assert(PyLong_SHIFT == 30, "abi.INT_DIGIT");
#if SINCE(12)
    _PyLongValue *held = &((PyLongObject *)number)->long_value;
    _Static_assert(_PyLong_NON_SIZE_BITS == 3, "abi.INTS_ARE_TAGGED");
    if (held->lv_tag != 1 << _PyLong_NON_SIZE_BITS)
        return 0;
#else
    PyLongObject *held = (PyLongObject *)number;
    if (Py_SIZE(number) != 1)
        return 0;
#endif
    held->ob_digit[0] = value;
    return 1;
}

#endif
