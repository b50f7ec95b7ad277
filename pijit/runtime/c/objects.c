/* Reads and writes of Python objects. A reader gives a borrowed object, or NULL with no error. */
#include "support.h"

_Static_assert(offsetof(PyTypeObject, tp_flags) == 168, "abi.TYPE_FLAGS");
_Static_assert(offsetof(PyDictObject, ma_used) == 16, "abi.OBJECT_SIZE");
_Static_assert(offsetof(PySetObject, used) == 24, "abi.SET_SIZE");
_Static_assert(offsetof(PyListObject, ob_item) == 24, "abi.LIST_ITEMS");
_Static_assert(offsetof(PyArrayObject_fields, strides) == 40, "abi.ARRAY_STRIDES");

/* Gives -1 if the answer would take Python. */
static int pijit_contains(PyObject *table, PyObject *key) {
    int found = pijit_is_plain_lookup(table, key) ? PySequence_Contains(table, key) : -1;
    if (found < 0)
        PyErr_Clear();
    return found;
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
    EXPORT(pijit_contains),     EXPORT(pijit_text),          EXPORT(pijit_make_sequence),
    EXPORT(PyList_Append),      EXPORT(PyDict_SetItem),      EXPORT(PyCell_Set),
    EXPORT(PyFloat_FromDouble), EXPORT(PyLong_FromLongLong), {0}};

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
    {"has_keys", (PyCFunction)(void (*)(void))has_keys, METH_FASTCALL,
     "Whether a dict has just these strings as its keys, in this order."},
    {"call_spreading", (PyCFunction)(void (*)(void))call_spreading, METH_FASTCALL,
     "function(*sequence, **keywords), with no frame between."},
    {NULL},
};

int pijit_objects_init(PyObject *module) { return PyModule_AddFunctions(module, functions); }
