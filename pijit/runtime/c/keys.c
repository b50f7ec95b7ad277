/* Searches and walks the tables of real dicts and sets. A lookup would run a program's own `__eq__`
   if its probe sequence met another key with the same hash, of a class that compares in Python. */
#include "recycling.h"

#define LINEAR_PROBES 9
#define DEEPEST_KEY 8

static PyObject *equality; /* the name "__eq__" */
static PyObject *none;     /* the value of each key of a set */

static inline PyTypeObject *static_base(PyTypeObject *type) {
    while (type->tp_flags & Py_TPFLAGS_HEAPTYPE)
        type = type->tp_base;
    return type;
}

/* A class that defines only its order has a slot of its own, but equality is still its base's. */
static inline int inherits_equality(PyTypeObject *type, PyTypeObject *base) {
    if (type->tp_richcompare == base->tp_richcompare)
        return 1;
    static uint32_t last_version;
    if (type->tp_version_tag && type->tp_version_tag == last_version)
        return 1;
    int inherits = _PyType_Lookup(type, equality) == _PyType_Lookup(base, equality);
    last_version = inherits ? type->tp_version_tag : last_version;
    return inherits;
}

/* Whether it is a tuple of ints that are each under 2**30 in size, as a point on a grid is. */
static inline int is_point(PyObject *key) {
    if (!PyTuple_CheckExact(key))
        return 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); i++)
        if (!is_small_int(PyTuple_GET_ITEM(key, i)))
            return 0;
    return 1;
}

/* CPython's hash of a tuple, which is a lane of xxHash64. */
static inline Py_hash_t hash_of_point(PyObject *point) {
    const uint64_t first = 11400714785074694791u, second = 14029467366897019727u,
                   fifth = 2870177450012600261u;
    uint64_t hash = fifth;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(point); i++) {
        int64_t item = small_value(PyTuple_GET_ITEM(point, i));
        hash += (uint64_t)(item == -1 ? -2 : item) * second;
        hash = (hash << 31 | hash >> 33) * first;
    }
    hash += PyTuple_GET_SIZE(point) ^ fifth ^ 3527539;
    return hash == UINT64_MAX ? 1546275796 : (Py_hash_t)hash;
}

static inline int is_same_point(PyObject *point, PyObject *other) {
    if (!PyTuple_CheckExact(other) || PyTuple_GET_SIZE(other) != PyTuple_GET_SIZE(point))
        return 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(point); i++) {
        PyObject *ours = PyTuple_GET_ITEM(point, i), *theirs = PyTuple_GET_ITEM(other, i);
        if (ours != theirs && !(is_small_int(theirs) && small_value(ours) == small_value(theirs)))
            return 0;
    }
    return 1;
}

static int compares_in_c(PyObject *key) {
    if (PyTuple_Check(key))
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); i++)
            if (!is_plain(PyTuple_GET_ITEM(key, i)) && !compares_in_c(PyTuple_GET_ITEM(key, i)))
                return 0;
    return inherits_equality(Py_TYPE(key), static_base(Py_TYPE(key)));
}

/* The keys that a table holds under one hash, of which a lookup would compare some. */
typedef struct {
    int count, are_plain, are_leaves;
    int is_point, is_certain; /* of the key that is sought, and that the first is equal to it */
    PyObject *first, **first_value;
} Matches;

static int is_mere_key(PyObject *key) { return is_plain(key) || is_leaf(key); }

static inline int is_surely_equal(const Matches *matches, PyObject *key, PyObject *held) {
    if (key == held || matches->is_point)
        return key == held || is_same_point(key, held);
    return is_small_int(key) && is_small_int(held) && small_value(key) == small_value(held);
}

/* Gives whether a lookup would end there. */
static inline int add_match(Matches *matches, PyObject *key, PyObject *held, PyObject **value) {
    int is_equal = is_surely_equal(matches, key, held);
    if (!matches->count++) {
        matches->first = held;
        matches->first_value = value;
        matches->is_certain = is_equal;
    } else {
        matches->are_leaves &= is_mere_key(matches->first) && is_mere_key(held);
    }
    matches->are_plain &= is_equal || is_plain(held) || compares_in_c(held);
    return is_equal;
}

static inline void match_in_dict(Matches *matches, PyDictKeysObject *keys, PyObject *key,
                                 Py_hash_t hash) {
    size_t mask = ((size_t)1 << keys->dk_log2_size) - 1, perturb = hash, slot = hash & mask;
    for (Py_ssize_t at; (at = entry_at(keys, slot)) != DKIX_EMPTY;) {
        PyDictKeyEntry *entry = at >= 0 ? &DK_ENTRIES(keys)[at] : NULL;
        if (entry && entry->me_hash == hash &&
            add_match(matches, key, entry->me_key, &entry->me_value))
            return;
        perturb >>= PERTURB_SHIFT;
        slot = (slot * 5 + perturb + 1) & mask;
    }
}

static inline void match_in_set(Matches *matches, PySetObject *set, PyObject *key, Py_hash_t hash) {
    size_t mask = set->mask, perturb = hash, slot = hash & mask;
    for (;;) {
        size_t last = slot + LINEAR_PROBES <= mask ? slot + LINEAR_PROBES : slot;
        for (setentry *entry = &set->table[slot]; entry <= &set->table[last]; entry++) {
            if (!entry->key || (entry->hash == hash && add_match(matches, key, entry->key, &none)))
                return;
        }
        perturb >>= PERTURB_SHIFT;
        slot = (slot * 5 + perturb + 1) & mask;
    }
}

static inline int has_only_texts(PyObject *table) {
    return PyDict_Check(table) && DK_IS_UNICODE(((PyDictObject *)table)->ma_keys);
}

/* In a set, or a dict that has not only strings. The key's own hash runs no Python. */
static inline __attribute__((always_inline)) Matches matches_of(PyObject *table, PyObject *key) {
    int is_a_point = is_point(key);
    Py_hash_t hash = is_a_point                                  ? hash_of_point(key)
                     : is_small_int(key) && small_value(key) >= 0 ? small_value(key)
                                                                  : PyObject_Hash(key);
    Matches matches = {.are_plain = hash != -1, .are_leaves = 1, .is_point = is_a_point};
    if (hash == -1)
        PyErr_Clear();
    else if (PyDict_Check(table))
        match_in_dict(&matches, ((PyDictObject *)table)->ma_keys, key, hash);
    else
        match_in_set(&matches, (PySetObject *)table, key, hash);
    return matches;
}

int pijit_is_plain_lookup(PyObject *table, PyObject *key) {
    if (PyDict_Check(table) ? has_only_texts(table) : !PyAnySet_Check(table))
        return 1;
    return matches_of(table, key).are_plain;
}

/* Gives 1 and a borrowed value, which for a set is None. Otherwise gives 0 if the key is absent,
   or -1 if the answer would take Python. No error is set. */
static inline int find(PyObject *table, PyObject *key, PyObject **value) {
    int is_found;
    if (!has_only_texts(table)) {
        Matches matches = matches_of(table, key);
        if (!matches.are_plain || !matches.count)
            return matches.are_plain ? 0 : -1;
        *value = *matches.first_value;
        is_found = matches.is_certain ? 1 : PyObject_RichCompareBool(matches.first, key, Py_EQ);
        if (is_found > 0 || (!is_found && matches.count == 1))
            return is_found;
        PyErr_Clear();
    } else if (PyUnicode_CheckExact(key)) {
        PyDictObject *dict = (PyDictObject *)table;
        Py_ssize_t at = find_text(dict->ma_keys, key);
        if (at == ABSENT)
            return 0;
        *value = dict->ma_values ? dict->ma_values->values[at]
                                 : DK_UNICODE_ENTRIES(dict->ma_keys)[at].me_value;
        return *value != NULL;
    }
    *value = PyDict_Check(table) ? PyDict_GetItemWithError(table, key) : Py_None;
    is_found = PyDict_Check(table) ? *value != NULL : PySet_Contains(table, key);
    if (!PyErr_Occurred())
        return is_found;
    PyErr_Clear();
    return -1;
}

/* Gives -1 if the answer would take Python. A table that is no dict or set is a tuple of strings.
 */
static int pijit_contains(PyObject *table, PyObject *key) {
    PyObject *value;
    if (PyDict_Check(table) || PyAnySet_Check(table))
        return find(table, key, &value);
    int is_found = PySequence_Contains(table, key);
    if (is_found < 0)
        PyErr_Clear();
    return is_found;
}

PyObject *pijit_dict_item(PyObject *dict, PyObject *key) {
    PyObject *value;
    return PyDict_Check(dict) && find(dict, key, &value) > 0 ? value : NULL;
}

PyObject **pijit_value_place(PyObject *dict, PyObject *key) {
    if (has_only_texts(dict) || !is_open_to_stores((PyDictObject *)dict))
        return NULL;
    Matches matches = matches_of(dict, key);
    return matches.is_certain ? matches.first_value : NULL;
}

static int is_plain_key(PyObject *key, int depth) {
    PyTypeObject *type = Py_TYPE(key),
                 *model = PyTuple_Check(key) ? &PyTuple_Type : &PyBaseObject_Type;
    if (is_plain(key) || type == &PyInt64ArrType_Type)
        return 1;
    PyTypeObject *base = static_base(type);
    if (type->tp_hash != model->tp_hash || base->tp_richcompare != model->tp_richcompare ||
        !inherits_equality(type, base))
        return 0;
    for (Py_ssize_t at = 0; model == &PyTuple_Type && at < PyTuple_GET_SIZE(key); at++)
        if (!is_plain(PyTuple_GET_ITEM(key, at)) &&
            (depth == DEEPEST_KEY || !is_plain_key(PyTuple_GET_ITEM(key, at), depth + 1)))
            return 0;
    return 1;
}

int pijit_is_plain_key(PyObject *key) { return is_plain_key(key, 0); }

/* The rest are for a key whose search runs no Python. */

static int pijit_set_add(PyObject *set, PyObject *key) {
    note_store(key);
    return PySet_Add(set, key);
}

/* Takes a key out of a dict or set, if it is there. If it gives -1 instead, nothing has changed and
   no error is set, and CPython must do it. A value that `is_kept` has been read, and does not die.
 */
static int pijit_discard(Call *call, PyObject *table, PyObject *key, int64_t is_kept,
                         PyObject *const *frame, Form live) {
    int is_dict = PyDict_Check(table);
    Matches matches = {.are_plain = 1, .first = Py_None};
    if (!has_only_texts(table))
        matches = matches_of(table, key);
    /* Among several with one hash, as -1 and -2 have, any may be the one. */
    if (!matches.are_plain || (matches.count > 1 && !matches.are_leaves))
        return -1;
    PyObject *dropped[] = {matches.first, matches.count ? *matches.first_value : NULL};
    int is_found = matches.is_certain ? 1 : find(table, key, &dropped[1]);
    if (is_found <= 0)
        return is_found;
    if (pijit_deaths_are_due(call, frame, live, dropped, is_kept ? 1 : 2, 1))
        return -1;
    int status = is_dict ? PyDict_DelItem(table, key) : PySet_Discard(table, key);
    if (status < 0)
        PyErr_Clear();
    return status < 0 ? -1 : 0;
}

static int64_t set_entry(PySetObject *set, Py_ssize_t cursor, PyObject **found) {
    found[0] = found[1] = Py_None;
    for (; cursor >= 0 && cursor <= set->mask; cursor++)
        if (set->table[cursor].key && set->table[cursor].hash != -1) { /* which marks a removal */
            found[0] = set->table[cursor].key;
            return cursor + 1;
        }
    return -1;
}

/* Puts the key and the value of the first entry from a cursor on in `found`, and gives the cursor
   after it. If there is none, it puts None twice and gives -1. The table may also be a set. */
static int64_t pijit_dict_entry(PyObject *dict, Py_ssize_t cursor, PyObject **found) {
    if (PySet_CheckExact(dict))
        return set_entry((PySetObject *)dict, cursor, found);
    PyDictKeysObject *keys = PyDict_Check(dict) ? ((PyDictObject *)dict)->ma_keys : NULL;
    if (keys && !DK_IS_UNICODE(keys) && (size_t)cursor < (size_t)keys->dk_nentries) {
        found[0] = DK_ENTRIES(keys)[cursor].me_key;
        if ((found[1] = DK_ENTRIES(keys)[cursor].me_value))
            return cursor + 1;
    }
    if (PyDict_Next(dict, &cursor, &found[0], &found[1]))
        return cursor;
    found[0] = found[1] = Py_None;
    return -1;
}

/* As Objects/setobject.c and Objects/dictobject.c have them. */
typedef struct {
    PyObject_HEAD
    PyObject *set;
    Py_ssize_t size, cursor, left;
} SetIterator;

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
    if (type == &PySetIter_Type && type->tp_basicsize == sizeof(SetIterator) && cursor >= 0) {
        SetIterator *self = (SetIterator *)iterator;
        self->cursor = cursor;
        self->left = left;
        self->size = size;
        return Py_NewRef(iterator);
    }
    int is_known = type == &PyDictIterKey_Type || type == &PyDictIterValue_Type ||
                   type == &PyDictIterItem_Type;
    if (!is_known || type->tp_basicsize != sizeof(DictIterator) || cursor < 0)
        return PyErr_Format(PyExc_TypeError, "expected a dict's or set's iterator and a cursor");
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
     "Give a table's iterator a cursor, a count of items left, and the size that it expects."},
    {NULL},
};

int pijit_keys_init(PyObject *module) {
    none = Py_None;
    if (!(equality = PyUnicode_InternFromString("__eq__")) ||
        pijit_export("pijit_is_plain_lookup", pijit_is_plain_lookup) < 0 ||
        pijit_export("pijit_is_plain_key", pijit_is_plain_key) < 0 ||
        pijit_export("pijit_contains", pijit_contains) < 0 ||
        pijit_export("pijit_set_add", pijit_set_add) < 0 ||
        pijit_export("pijit_discard", pijit_discard) < 0 ||
        pijit_export("pijit_dict_item", pijit_dict_item) < 0 ||
        pijit_export("pijit_dict_entry", pijit_dict_entry) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
