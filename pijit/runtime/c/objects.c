/* Reads and writes of Python objects. A reader gives a borrowed object, or NULL with no error. */
#include "support.h"

#include <structmember.h>

_Static_assert(offsetof(PyTypeObject, tp_flags) == 168, "abi.TYPE_FLAGS");
_Static_assert(offsetof(PyDictObject, ma_used) == 16, "abi.OBJECT_SIZE");
_Static_assert(offsetof(PySetObject, used) == 24, "abi.SET_SIZE");
_Static_assert(offsetof(PyListObject, ob_item) == 24, "abi.LIST_ITEMS");
_Static_assert(offsetof(PyArrayObject_fields, strides) == 40, "abi.ARRAY_STRIDES");

static PyObject *pijit_dict_item(PyObject *dict, PyObject *key) {
    PyObject *found = pijit_is_plain_lookup(dict, key) ? PyDict_GetItemWithError(dict, key) : NULL;
    if (!found)
        PyErr_Clear();
    return found;
}

/* Gives -1 if the answer would take Python. */
static int pijit_contains(PyObject *table, PyObject *key) {
    int found = pijit_is_plain_lookup(table, key) ? PySequence_Contains(table, key) : -1;
    if (found < 0)
        PyErr_Clear();
    return found;
}

/* What is known of one attribute of a class, for as long as the class keeps its version. */
typedef struct {
    unsigned version;
    enum { ELSEWHERE, IN_SLOT, IN_INSTANCE } home;
    int position;
    PyObject *name;
} Attribute;

#define KNOWN_BITS 9
static Attribute known[1 << KNOWN_BITS];

static __attribute__((noinline)) void learn(Attribute *entry, PyTypeObject *type, PyObject *name) {
    PyObject *found = _PyType_Lookup(type, name);
    Py_XSETREF(entry->name, Py_NewRef(name));
    *entry = (Attribute){type->tp_version_tag, ELSEWHERE, 0, name};
    if (!entry->version || type->tp_flags & Py_TPFLAGS_TYPE_SUBCLASS)
        return;
    if (found && Py_IS_TYPE(found, &PyMemberDescr_Type)) {
        PyMemberDef *member = ((PyMemberDescrObject *)found)->d_member;
        if (member->type == T_OBJECT_EX && !member->flags &&
            PyType_IsSubtype(type, PyDescr_TYPE(found)))
            *entry = (Attribute){entry->version, IN_SLOT, member->offset, name};
    } else if (!found || !Py_TYPE(found)->tp_descr_set) {
        entry->home = type->tp_flags & Py_TPFLAGS_MANAGED_DICT ? IN_INSTANCE : ELSEWHERE;
    }
}

/* The place of an instance's own attribute. CPython's interpreter is as quick as this, so the
   generic functions alone would make a loop over objects slower than it was. */
static inline PyObject **place_of(PyObject *owner, PyObject *name, int *is_in_dict) {
    unsigned version = Py_TYPE(owner)->tp_version_tag;
    uint64_t hash = ((uintptr_t)name + version) * 0x9e3779b97f4a7c15;
    Attribute *entry = &known[hash >> (64 - KNOWN_BITS)];
    if (UNLIKELY(entry->version != version || entry->name != name || !version))
        learn(entry, Py_TYPE(owner), name);
    if (entry->home == IN_INSTANCE)
        return pijit_instance_value(owner, name, &entry->position, is_in_dict);
    return entry->home == IN_SLOT ? (PyObject **)((char *)owner + entry->position) : NULL;
}

static __attribute__((noinline)) PyObject *find_attribute(PyObject *owner, PyObject *name) {
    if (PyType_Check(owner)) {
        PyObject *found = _PyType_Lookup((PyTypeObject *)owner, name);
        return Py_XNewRef(found ? found : _PyType_Lookup(Py_TYPE(owner), name));
    }
    PyObject *in_class = _PyType_Lookup(Py_TYPE(owner), name), *found;
    PyTypeObject *kind = in_class ? Py_TYPE(in_class) : NULL;
    if (!kind || !kind->tp_descr_get || kind == &PyMemberDescr_Type) {
        found = PyObject_GenericGetAttr(owner, name);
    } else {
        /* The descriptor must not run, though the instance may hide it. */
        PyObject *dict = kind->tp_descr_set ? NULL : PyObject_GenericGetDict(owner, NULL);
        found = dict ? PyDict_GetItemWithError(dict, name) : NULL;
        found = Py_NewRef(found ? found : in_class);
        Py_XDECREF(dict);
    }
    if (PyErr_Occurred())
        PyErr_Clear();
    return found;
}

/* As inspect.getattr_static, except that a slot is read. It gives a new reference. */
static PyObject *pijit_attribute(PyObject *owner, PyObject *name) {
    int is_in_dict;
    PyObject **place = place_of(owner, name, &is_in_dict);
    return place && *place ? Py_NewRef(*place) : find_attribute(owner, name);
}

static int pijit_set_attribute(PyObject *owner, PyObject *name, PyObject *value) {
    int is_in_dict = 0;
    PyObject **place = place_of(owner, name, &is_in_dict);
    if (!place || !*place)
        return PyObject_GenericSetAttr(owner, name, value);
    if (is_in_dict)
        return PyDict_SetItem(*_PyObject_GetDictPtr(owner), name, value);
    Py_SETREF(*place, Py_NewRef(value));
    return 0;
}

typedef struct {
    const void *data;
    int64_t width;
} Text;

/* LLVM may call this early, so it accepts anything. */
static Text pijit_text(PyObject *text) {
    if (text && PyUnicode_Check(text))
        return (Text){PyUnicode_DATA(text), PyUnicode_KIND(text)};
    return (Text){text && PyBytes_Check(text) ? PyBytes_AS_STRING(text) : NULL, 1};
}

static PyObject *pijit_make_sequence(PyObject *const *items, int64_t length, int64_t is_list) {
    PyObject *made = is_list ? PyList_New(length) : PyTuple_New(length);
    for (int64_t at = 0; made && at < length; at++) {
        if (is_list)
            PyList_SET_ITEM(made, at, Py_NewRef(items[at]));
        else
            PyTuple_SET_ITEM(made, at, Py_NewRef(items[at]));
    }
    return made;
}

const Export pijit_object_exports[] = {
    EXPORT(pijit_dict_item),    EXPORT(pijit_contains),          EXPORT(pijit_attribute),
    EXPORT(pijit_text),         EXPORT(pijit_make_sequence),     EXPORT(PyList_Append),
    EXPORT(PyDict_SetItem),     EXPORT(pijit_set_attribute),     EXPORT(PyCell_Set),
    EXPORT(PyFloat_FromDouble), EXPORT(PyLong_FromLongLong),     {0}};

/* A layout is a class and a tuple of the names of attributes. */
static int check_layout(PyObject *layout) {
    if (PyTuple_CheckExact(layout) && PyTuple_GET_SIZE(layout) == 2 &&
        PyType_Check(PyTuple_GET_ITEM(layout, 0)) &&
        PyTuple_CheckExact(PyTuple_GET_ITEM(layout, 1)))
        return 0;
    PyErr_SetString(PyExc_TypeError, "expected a class and a tuple of names");
    return -1;
}

static PyObject *new_instance(PyObject *module, PyObject *layout) {
    PyObject *nothing = check_layout(layout) < 0 ? NULL : PyTuple_New(0);
    if (!nothing)
        return NULL;
    PyTypeObject *type = (PyTypeObject *)PyTuple_GET_ITEM(layout, 0);
    PyObject *made = PyBaseObject_Type.tp_new(type, nothing, NULL);
    Py_DECREF(nothing);
    return made;
}

static PyObject *fill_instance(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (check_layout(count < 2 ? Py_None : args[1]) < 0)
        return NULL;
    PyObject *names = PyTuple_GET_ITEM(args[1], 1);
    if (PyTuple_GET_SIZE(names) != count - 2)
        return PyErr_Format(PyExc_TypeError, "expected a value for each name");
    for (Py_ssize_t at = 2; at < count; at++)
        if (PyObject_GenericSetAttr(args[0], PyTuple_GET_ITEM(names, at - 2), args[at]) < 0)
            return NULL;
    Py_RETURN_NONE;
}

static PyObject *has_keys(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2 || !PyDict_Check(args[0]) || !PyTuple_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "expected a dict and a tuple of strings");
    int are_same = PyDict_GET_SIZE(args[0]) == PyTuple_GET_SIZE(args[1]);
    PyObject *key;
    for (Py_ssize_t position = 0, at = 0; are_same && PyDict_Next(args[0], &position, &key, NULL);) {
        PyObject *wanted = PyTuple_GET_ITEM(args[1], at++);
        are_same = key == wanted || (PyUnicode_CheckExact(key) && PyUnicode_CheckExact(wanted) &&
                                     !PyUnicode_Compare(key, wanted));
    }
    return PyBool_FromLong(are_same);
}

static PyObject *call_spreading(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 3 || !(args[2] == Py_None || PyDict_Check(args[2])))
        return PyErr_Format(PyExc_TypeError, "expected a callable, a sequence, and a dict or None");
    PyObject *positional = PySequence_Tuple(args[1]);
    if (!positional)
        return NULL;
    PyObject *result = PyObject_Call(args[0], positional, args[2] == Py_None ? NULL : args[2]);
    Py_DECREF(positional);
    return result;
}

static PyMethodDef functions[] = {
    {"new_instance", new_instance, METH_O, "An instance of the layout's class, with nothing set."},
    {"fill_instance", (PyCFunction)(void (*)(void))fill_instance, METH_FASTCALL,
     "Set the layout's attributes, as object.__setattr__ does."},
    {"has_keys", (PyCFunction)(void (*)(void))has_keys, METH_FASTCALL,
     "Whether a dict has just these strings as its keys, in this order."},
    {"call_spreading", (PyCFunction)(void (*)(void))call_spreading, METH_FASTCALL,
     "function(*sequence, **keywords), with no frame between."},
    {NULL},
};

int pijit_objects_init(PyObject *module) { return PyModule_AddFunctions(module, functions); }
