/* Tells whether looking a key up in a dict or set would run a program's own `__eq__`. That is so if
   the probe sequence meets another key with the same hash, of a class that compares in Python. */
#include "internals.h"
#include "support.h"

#define PERTURB_SHIFT 5
#define LINEAR_PROBES 9

static int compares_in_c(PyObject *key) {
    if (PyTuple_Check(key))
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); i++)
            if (!compares_in_c(PyTuple_GET_ITEM(key, i)))
                return 0;
    PyTypeObject *base = Py_TYPE(key);
    while (base->tp_flags & Py_TPFLAGS_HEAPTYPE)
        base = base->tp_base;
    return Py_TYPE(key)->tp_richcompare == base->tp_richcompare;
}

static Py_ssize_t entry_at(PyDictKeysObject *keys, size_t slot) {
    switch (keys->dk_log2_index_bytes - keys->dk_log2_size) {
    case 0: return ((int8_t *)keys->dk_indices)[slot];
    case 1: return ((int16_t *)keys->dk_indices)[slot];
    case 2: return ((int32_t *)keys->dk_indices)[slot];
    default: return ((int64_t *)keys->dk_indices)[slot];
    }
}

static int is_plain_in_dict(PyDictKeysObject *keys, Py_hash_t hash) {
    size_t mask = ((size_t)1 << keys->dk_log2_size) - 1, perturb = hash, slot = hash & mask;
    for (Py_ssize_t at; (at = entry_at(keys, slot)) != DKIX_EMPTY;) {
        PyDictKeyEntry *entry = at >= 0 ? &DK_ENTRIES(keys)[at] : NULL;
        if (entry && entry->me_hash == hash && !compares_in_c(entry->me_key))
            return 0;
        perturb >>= PERTURB_SHIFT;
        slot = (slot * 5 + perturb + 1) & mask;
    }
    return 1;
}

static int is_plain_in_set(PySetObject *set, Py_hash_t hash) {
    size_t mask = set->mask, perturb = hash, slot = hash & mask;
    for (;;) {
        size_t last = slot + LINEAR_PROBES <= mask ? slot + LINEAR_PROBES : slot;
        for (setentry *entry = &set->table[slot]; entry <= &set->table[last]; entry++) {
            if (!entry->key)
                return 1;
            if (entry->hash == hash && !compares_in_c(entry->key))
                return 0;
        }
        perturb >>= PERTURB_SHIFT;
        slot = (slot * 5 + perturb + 1) & mask;
    }
}

/* The key's own hash runs no Python. */
int pijit_is_plain_lookup(PyObject *table, PyObject *key) {
    int is_dict = PyDict_Check(table);
    if (is_dict ? DK_IS_UNICODE(((PyDictObject *)table)->ma_keys) : !PyAnySet_Check(table))
        return 1;
    Py_hash_t hash = PyObject_Hash(key);
    if (hash == -1) {
        PyErr_Clear();
        return 0;
    }
    return is_dict ? is_plain_in_dict(((PyDictObject *)table)->ma_keys, hash)
                   : is_plain_in_set((PySetObject *)table, hash);
}

static PyObject *is_plain_lookup(PyObject *module, PyObject *args) {
    PyObject *table, *key;
    if (!PyArg_ParseTuple(args, "OO", &table, &key))
        return NULL;
    return PyBool_FromLong(pijit_is_plain_lookup(table, key));
}

static PyMethodDef functions[] = {
    {"is_plain_lookup", is_plain_lookup, METH_VARARGS, "Whether `key in table` runs no Python."},
    {NULL},
};

int pijit_keys_init(PyObject *module) {
    if (pijit_export("pijit_is_plain_lookup", pijit_is_plain_lookup) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
