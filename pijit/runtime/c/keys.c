/* Searches and walks the tables of real dicts and sets. A lookup would run a program's own `__eq__`
   if its probe sequence met another key with the same hash, of a class that compares in Python. */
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

/* A borrowed value, or NULL with no error if there is none or the search would run Python. */
static PyObject *pijit_dict_item(PyObject *dict, PyObject *key) {
    PyDictKeysObject *keys = PyDict_Check(dict) ? ((PyDictObject *)dict)->ma_keys : NULL;
    Py_hash_t hash = keys && !DK_IS_UNICODE(keys) ? PyObject_Hash(key) : -1;
    /* Most often the first key with this hash is the very one, or an equal int. */
    if (hash != -1) {
        size_t mask = ((size_t)1 << keys->dk_log2_size) - 1, perturb = hash, slot = hash & mask;
        for (Py_ssize_t at; (at = entry_at(keys, slot)) != DKIX_EMPTY;) {
            PyDictKeyEntry *entry = at >= 0 ? &DK_ENTRIES(keys)[at] : NULL;
            if (entry && entry->me_hash == hash) {
                int are_ints = PyLong_CheckExact(key) && PyLong_CheckExact(entry->me_key);
                if (entry->me_key == key ||
                    (are_ints && PyObject_RichCompareBool(entry->me_key, key, Py_EQ) > 0))
                    return entry->me_value;
                break;
            }
            perturb >>= PERTURB_SHIFT;
            slot = (slot * 5 + perturb + 1) & mask;
        }
    } else if (keys && !DK_IS_UNICODE(keys)) {
        PyErr_Clear();
        return NULL;
    }
    PyObject *found = pijit_is_plain_lookup(dict, key) ? PyDict_GetItemWithError(dict, key) : NULL;
    if (!found)
        PyErr_Clear();
    return found;
}

/* Puts the key and the value of the first entry from a cursor on in `found`, and gives the cursor
   after it. If there is none, it puts None twice and gives -1. */
static int64_t pijit_dict_entry(PyObject *dict, Py_ssize_t cursor, PyObject **found) {
    if (PyDict_Next(dict, &cursor, &found[0], &found[1]))
        return cursor;
    found[0] = found[1] = Py_None;
    return -1;
}

/* As Objects/dictobject.c has it. */
typedef struct {
    PyObject_HEAD
    PyObject *dict;
    Py_ssize_t size, cursor;
    PyObject *pair;
    Py_ssize_t left;
} DictIterator;

static PyObject *place_iterator(PyObject *module, PyObject *args) {
    PyObject *iterator;
    Py_ssize_t cursor, left, size;
    if (!PyArg_ParseTuple(args, "Onnn", &iterator, &cursor, &left, &size))
        return NULL;
    PyTypeObject *type = Py_TYPE(iterator);
    int is_known = type == &PyDictIterKey_Type || type == &PyDictIterValue_Type ||
                   type == &PyDictIterItem_Type;
    if (!is_known || type->tp_basicsize != sizeof(DictIterator) || cursor < 0)
        return PyErr_Format(PyExc_TypeError, "expected a dict's iterator and a cursor");
    DictIterator *self = (DictIterator *)iterator;
    self->cursor = cursor;
    self->left = left;
    self->size = size;
    return Py_NewRef(iterator);
}

static PyObject *is_plain_lookup(PyObject *module, PyObject *args) {
    PyObject *table, *key;
    if (!PyArg_ParseTuple(args, "OO", &table, &key))
        return NULL;
    return PyBool_FromLong(pijit_is_plain_lookup(table, key));
}

static PyMethodDef functions[] = {
    {"is_plain_lookup", is_plain_lookup, METH_VARARGS, "Whether `key in table` runs no Python."},
    {"place_iterator", place_iterator, METH_VARARGS,
     "Give a dict's iterator a cursor, a count of items left, and the size that it expects."},
    {NULL},
};

int pijit_keys_init(PyObject *module) {
    if (pijit_export("pijit_is_plain_lookup", pijit_is_plain_lookup) < 0 ||
        pijit_export("pijit_dict_item", pijit_dict_item) < 0 ||
        pijit_export("pijit_dict_entry", pijit_dict_entry) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
