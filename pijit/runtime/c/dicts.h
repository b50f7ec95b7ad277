/* CPython's dicts, as each version lays them out. Include this first. */
#ifndef PIJIT_DICTS_H
#define PIJIT_DICTS_H

#include "internals.h"

#define PERTURB_SHIFT 5

#define ABSENT (-1)

static inline Py_ssize_t entry_at(PyDictKeysObject *keys, size_t slot) {
    switch (keys->dk_log2_index_bytes - keys->dk_log2_size) {
    case 0: return ((int8_t *)keys->dk_indices)[slot];
    case 1: return ((int16_t *)keys->dk_indices)[slot];
    case 2: return ((int32_t *)keys->dk_indices)[slot];
    default: return ((int64_t *)keys->dk_indices)[slot];
    }
}

static inline Py_hash_t stored_hash(PyObject *text) { return ((PyASCIIObject *)text)->hash; }

/* The number of the entry for an exact string, among keys that are all such. */
static inline Py_ssize_t find_text(PyDictKeysObject *keys, PyObject *text) {
    Py_hash_t hash = LIKELY(stored_hash(text) != -1) ? stored_hash(text) : PyObject_Hash(text);
    size_t mask = ((size_t)1 << keys->dk_log2_size) - 1, perturb = hash, slot = hash & mask;
    for (Py_ssize_t at; (at = entry_at(keys, slot)) != DKIX_EMPTY;) {
        PyObject *key = at >= 0 ? DK_UNICODE_ENTRIES(keys)[at].me_key : NULL;
        if (key == text || (key && stored_hash(key) == hash && !PyUnicode_Compare(key, text)))
            return at;
        perturb >>= PERTURB_SHIFT;
        slot = (slot * 5 + perturb + 1) & mask;
    }
    return ABSENT;
}

/* The place of the value for a string, among keys that are all such, or NULL if they lack it.
   `hint` remembers the position. */
static inline PyObject **text_value(PyDictKeysObject *keys, PyDictValues *values, PyObject *text,
                                    int *hint) {
    PyDictUnicodeEntry *entries = DK_UNICODE_ENTRIES(keys);
    Py_ssize_t at = *hint;
    if (UNLIKELY(at >= keys->dk_nentries || entries[at].me_key != text)) {
        if ((at = find_text(keys, text)) == ABSENT)
            return NULL;
        *hint = at;
    }
    return values ? &values->values[at] : &entries[at].me_value;
}

/* A borrowed value, or NULL with no error set. */
static inline PyObject *hinted_lookup(PyObject *dict, PyObject *key, int *hint) {
    PyDictObject *table = (PyDictObject *)dict;
    if (LIKELY(DK_IS_UNICODE(table->ma_keys) && PyUnicode_CheckExact(key))) {
        PyObject **place = text_value(table->ma_keys, table->ma_values, key, hint);
        return place ? *place : NULL;
    }
    PyObject *value = PyDict_GetItemWithError(dict, key);
    if (!value)
        PyErr_Clear();
    return value;
}

/* Whether a value may be put in place of another with no word to the dict. A watcher would have to
   be told, and a dict that holds only numbers and strings may be unknown to the collector. */
static inline int is_open_to_stores(PyDictObject *dict) {
#if SINCE(14)
    uint8_t watchers = dict->_ma_watcher_tag;
#else
    uint8_t watchers = SINCE(12) ? dict->ma_version_tag : 0;
#endif
    return !watchers && _PyObject_GC_IS_TRACKED((PyObject *)dict);
}

#endif
