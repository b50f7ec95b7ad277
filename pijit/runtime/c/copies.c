/* `copy.copy` of an instance, and `copy.deepcopy`, for objects whose copying would run none of the
   program's Python: numbers, strings, arrays, the builtin containers, and instances of classes that
   leave copying to `object`. The copy is made at one go, so giving up midway leaves no trace. */
#include "recycling.h"

#include <structmember.h>

#define KNOWN_CLASSES 16
#define DEEPEST_COPY 200
/* The frames that `deepcopy` takes for each level, and those of the callers that were inlined. */
#define FRAMES_PER_LEVEL 4
#define INLINED_FRAMES 64

typedef struct {
    PyObject *protocol; /* the names by which a class would decide how it is copied */
    PyObject *reducers; /* copyreg.dispatch_table */
    PyObject *memo;     /* the copies by address, or NULL until there is one */
    int is_deep, levels_left;
} Copier;

/* All of these give NULL, with or without an error, if CPython must do it. */
static PyObject *copy_of(Copier *copier, PyObject *original, int is_shared);

static inline int is_atom(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    if (is_plain(object))
        return type != &PyDoubleArrType_Type;
    return type == &PyFunction_Type || type == &PyCFunction_Type || type == &PyComplex_Type ||
           type == &PyRange_Type || type == &PyType_Type;
}

static inline PyObject *copy_of_part(Copier *copier, PyObject *part) {
    if (!copier->is_deep || is_atom(part))
        return Py_NewRef(part);
    return copy_of(copier, part, Py_REFCNT(part) > 1);
}

/* Borrowed. */
static PyObject *recall(Copier *copier, PyObject *original) {
    PyObject *address = copier->memo ? PyLong_FromVoidPtr(original) : NULL;
    PyObject *found = address ? PyDict_GetItemWithError(copier->memo, address) : NULL;
    Py_XDECREF(address);
    return found;
}

/* Steals the copy, and gives it back. An object with one holder cannot be met again. */
static PyObject *noted(Copier *copier, PyObject *original, int is_shared, PyObject *copy) {
    if (!copy || !is_shared)
        return copy;
    PyObject *address = PyLong_FromVoidPtr(original);
    copier->memo = copier->memo ? copier->memo : PyDict_New();
    if (!address || !copier->memo || PyDict_SetItem(copier->memo, address, copy) < 0)
        Py_CLEAR(copy);
    Py_XDECREF(address);
    return copy;
}

/* Steals the new list or tuple, and gives it back. */
static PyObject *filled(Copier *copier, PyObject *made, PyObject *original) {
    for (Py_ssize_t at = 0; made && at < Py_SIZE(original); at++) {
        PyObject *item = copy_of_part(copier, PySequence_Fast_GET_ITEM(original, at));
        if (item)
            PySequence_Fast_ITEMS(made)[at] = item;
        else
            Py_CLEAR(made);
    }
    return made;
}

/* It is its own copy if its items are, and a cycle may have led to it while they were copied. */
static PyObject *copy_tuple(Copier *copier, PyObject *original, int is_shared) {
    PyObject *made = filled(copier, PyTuple_New(Py_SIZE(original)), original);
    PyObject *earlier = made && is_shared ? recall(copier, original) : NULL;
    size_t size = Py_SIZE(original) * sizeof made;
    if (made && !earlier &&
        !memcmp(PySequence_Fast_ITEMS(made), PySequence_Fast_ITEMS(original), size))
        earlier = original;
    if (!earlier)
        return noted(copier, original, is_shared, made);
    Py_DECREF(made);
    return Py_NewRef(earlier);
}

static int put_entry(PyObject *dict, PyObject *key, PyObject *value) {
    return pijit_is_plain_key(key) ? PyDict_SetItem(dict, key, value) : -1;
}

/* As an update of its dict, which no descriptor sees. */
static int put_attribute(PyObject *owner, PyObject *name, PyObject *value) {
    PyObject *member = PyUnicode_CheckExact(name) ? _PyType_Lookup(Py_TYPE(owner), name) : NULL;
    if (!PyUnicode_CheckExact(name) || (member && Py_TYPE(member)->tp_descr_set))
        return -1;
    return PyObject_GenericSetAttr(owner, name, value);
}

/* Steals the new object, and gives it back. */
static PyObject *with_entries(Copier *copier, PyObject *made, PyObject *dict,
                              int (*put)(PyObject *, PyObject *, PyObject *)) {
    PyObject *old_key, *old_value;
    for (Py_ssize_t cursor = 0; made && PyDict_Next(dict, &cursor, &old_key, &old_value);) {
        PyObject *value = copy_of_part(copier, old_value);
        PyObject *key = value ? copy_of_part(copier, old_key) : NULL;
        if (!key || put(made, key, value) < 0)
            Py_CLEAR(made);
        Py_XDECREF(key);
        Py_XDECREF(value);
    }
    return made;
}

/* A set is rebuilt from a list of its items, which decides the order of the copy's. */
static PyObject *copy_set(PyObject *original) {
    PyObject *items = PySequence_List(original);
    int is_of_atoms = items != NULL;
    for (Py_ssize_t at = 0; is_of_atoms && at < Py_SIZE(items); at++) {
        PyObject *item = PyList_GET_ITEM(items, at);
        is_of_atoms = is_atom(item) || (PyTuple_CheckExact(item) && is_leaf(item));
        for (Py_ssize_t n = 0; is_of_atoms && PyTuple_CheckExact(item) && n < Py_SIZE(item); n++)
            is_of_atoms = is_atom(PyTuple_GET_ITEM(item, n));
    }
    PyObject *made = is_of_atoms ? PySet_New(items) : NULL;
    Py_XDECREF(items);
    return made;
}

/* Slots are copied by `getattr` and `setattr`, so nothing may hide one. */
static int has_open_slots(PyTypeObject *type) {
    for (PyTypeObject *base = type; base != &PyBaseObject_Type; base = base->tp_base) {
        for (PyMemberDef *member = base->tp_members; member < base->tp_members + Py_SIZE(base);
             member++) {
            PyObject *name = PyUnicode_InternFromString(member->name);
            PyObject *found = name ? _PyType_Lookup(type, name) : NULL;
            Py_XDECREF(name);
            if (!found || !Py_IS_TYPE(found, &PyMemberDescr_Type) ||
                ((PyMemberDescrObject *)found)->d_member != member ||
                type->tp_setattro != PyObject_GenericSetAttr)
                return 0;
        }
    }
    return 1;
}

static int leaves_copying_to_object(Copier *copier, PyTypeObject *type) {
    static uint32_t known[KNOWN_CLASSES];
    if (!type->tp_version_tag ||
        known[type->tp_version_tag % KNOWN_CLASSES] != type->tp_version_tag) {
        for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(copier->protocol); at++) {
            PyObject *name = PyTuple_GET_ITEM(copier->protocol, at);
            if (_PyType_Lookup(type, name) != _PyType_Lookup(&PyBaseObject_Type, name))
                return 0;
        }
        if (!shape_of(type)->is_plain || !has_open_slots(type) ||
            type->tp_flags & Py_TPFLAGS_IS_ABSTRACT)
            return 0;
        known[type->tp_version_tag % KNOWN_CLASSES] = type->tp_version_tag;
    }
    return pijit_is_plain_key((PyObject *)type) &&
           pijit_is_plain_lookup(copier->reducers, (PyObject *)type) &&
           !pijit_dict_item(copier->reducers, (PyObject *)type);
}

static PyObject *copy_instance(Copier *copier, PyObject *original, int is_shared) {
    PyTypeObject *type = Py_TYPE(original);
    if (!(type->tp_flags & Py_TPFLAGS_HEAPTYPE) || !leaves_copying_to_object(copier, type))
        return NULL;
    PyObject *made = noted(copier, original, is_shared, pijit_new_instance(type));
    PyDictObject *dict = NULL;
    PyDictValues *values =
        type->tp_flags & Py_TPFLAGS_MANAGED_DICT ? values_of(original, &dict) : NULL;
    if (made && dict) {
        if (PyDict_CheckExact(dict) && Py_REFCNT(dict) == 1)
            return with_entries(copier, made, (PyObject *)dict, put_attribute);
        Py_CLEAR(made);
    }
    Fields fields;
    if (made && !fields_of(made, &fields))
        Py_CLEAR(made);
    InsertionOrder order = values ? insertion_order(values) : (InsertionOrder){0};
    for (int n = 0; made && n < (fields.values ? order.count : fields.count); n++) {
        int at = values ? order.positions[order.step * n] : n;
        PyObject **place = values ? &values->values[at] : (PyObject **)(original + 1) + at;
        if (!*place || (char *)place == (char *)original + type->tp_weaklistoffset)
            continue;
        if (!(fields.places[at] = copy_of_part(copier, *place)))
            Py_CLEAR(made);
        else if (values)
            _PyDictValues_AddToInsertionOrder(fields.values, at);
    }
    return made;
}

static PyObject *copy_leaf(PyObject *original) {
    if (PySet_CheckExact(original))
        return copy_set(original);
    if (PyArray_CheckExact(original)) {
        PyArrayObject *array = (PyArrayObject *)original;
        return PyArray_ISNUMBER(array) ? PyArray_NewCopy(array, NPY_KEEPORDER) : NULL;
    }
    return PyObject_CallMethod(original, "__deepcopy__", "O", Py_None);
}

static PyObject *copy_of(Copier *copier, PyObject *original, int is_shared) {
    PyTypeObject *type = Py_TYPE(original);
    PyObject *made = is_shared ? Py_XNewRef(recall(copier, original)) : NULL;
    if (made || PyErr_Occurred() || copier->levels_left <= 0)
        return made;
    copier->levels_left--;
    if (type == &PyList_Type) {
        made = noted(copier, original, is_shared, PyList_New(Py_SIZE(original)));
        made = filled(copier, made, original);
    } else if (type == &PyTuple_Type) {
        made = copy_tuple(copier, original, is_shared);
    } else if (type == &PyDict_Type) {
        made = with_entries(copier, noted(copier, original, is_shared, PyDict_New()), original,
                            put_entry);
    } else if (type == &PySet_Type || type == &PyArray_Type || type == &PyDoubleArrType_Type ||
               type == &PyInt64ArrType_Type || type == &PyBoolArrType_Type) {
        made = noted(copier, original, is_shared, copy_leaf(original));
    } else {
        made = copy_instance(copier, original, is_shared);
    }
    copier->levels_left++;
    return made;
}

static PyObject *plain_copy(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 4 || !PyTuple_CheckExact(args[2]) || !PyDict_CheckExact(args[3]))
        return PyErr_Format(PyExc_TypeError, "expected an object, a bool, a tuple and a dict");
    int frames = pijit_frames_left(PyThreadState_Get()) - INLINED_FRAMES;
    Copier copier = {args[2], args[3], NULL, args[1] == Py_True,
                     Py_MIN(frames / FRAMES_PER_LEVEL, DEEPEST_COPY)};
    int was_collecting = pause_collector();
    PyObject *made =
        copier.is_deep ? copy_of(&copier, args[0], 1) : copy_instance(&copier, args[0], 0);
    Py_XDECREF(copier.memo);
    resume_collector(was_collecting);
    return made || PyErr_Occurred() ? made : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"plain_copy", (PyCFunction)(void (*)(void))plain_copy, METH_FASTCALL,
     "A copy that is deep or not, or None if it would take Python."},
    {NULL},
};

int pijit_copies_init(PyObject *module) { return PyModule_AddFunctions(module, functions); }
