/* Reads and writes of Python objects. A reader gives a borrowed object, or NULL with no error. */
#include "support.h"

_Static_assert(offsetof(PyTypeObject, tp_flags) == 168, "abi.TYPE_FLAGS");
_Static_assert(offsetof(PyDictObject, ma_used) == 16, "abi.OBJECT_SIZE");
_Static_assert(offsetof(PySetObject, used) == 24, "abi.SET_SIZE");
_Static_assert(offsetof(PyListObject, ob_item) == 24, "abi.LIST_ITEMS");
_Static_assert(offsetof(PyArrayObject_fields, strides) == 40, "abi.ARRAY_STRIDES");

static PyObject *pijit_lookup(PyObject *dict, PyObject *key) {
    PyObject *found = PyDict_GetItemWithError(dict, key);
    if (!found)
        PyErr_Clear();
    return found;
}

/* As inspect.getattr_static, except that a slot is read. It gives a new reference. */
static PyObject *pijit_attribute(PyObject *owner, PyObject *name) {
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
    EXPORT(pijit_lookup),       EXPORT(PySequence_Contains),     EXPORT(pijit_attribute),
    EXPORT(pijit_text),         EXPORT(pijit_make_sequence),     EXPORT(PyList_Append),
    EXPORT(PyDict_SetItem),     EXPORT(PyObject_GenericSetAttr), EXPORT(PyCell_Set),
    EXPORT(PyFloat_FromDouble), EXPORT(PyLong_FromLongLong),     {0}};
