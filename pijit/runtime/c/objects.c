/* Reads and writes of Python objects. A reader gives a borrowed object, or NULL with no error. */
#include "support.h"

#define SHORT_LIST 64
#define DEEPEST_TUPLE 8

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

/* Where the characters are, and the width of each. LLVM may call this early, so it accepts
   anything. */
static Pair pijit_text(PyObject *text) {
    if (text && PyUnicode_Check(text))
        return (Pair){(intptr_t)PyUnicode_DATA(text), PyUnicode_KIND(text)};
    return (Pair){text && PyBytes_Check(text) ? (intptr_t)PyBytes_AS_STRING(text) : 0, 1};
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

/* A list that would be left half empty is shrunk by CPython. */
static int pijit_list_remove(PyListObject *list, int64_t position) {
    Py_ssize_t length = Py_SIZE(list) - 1;
    if (length < list->allocated / 2 && list->allocated > SHORT_LIST)
        return PyList_SetSlice((PyObject *)list, position, position + 1, NULL);
    PyObject **place = &list->ob_item[position], *item = *place;
    if (position < length)
        memmove(place, place + 1, (length - position) * sizeof *place);
    Py_SET_SIZE(list, length);
    Py_DECREF(item);
    return 0;
}

/* A deque's layout is private, so its own functions are called. */
static struct {
    PyCFunction append, pop, popleft;
    PyGetSetDef *maxlen;
} deque;

static int find_deque(void) {
    PyObject *module = PyImport_ImportModule("_collections");
    PyTypeObject *type = module ? (PyTypeObject *)PyObject_GetAttrString(module, "deque") : NULL;
    Py_XDECREF(module);
    if (!type)
        return -1;
    for (PyMethodDef *each = type->tp_methods; each->ml_name; each++) {
        if (each->ml_flags == METH_O && !strcmp(each->ml_name, "append"))
            deque.append = each->ml_meth;
        if (each->ml_flags == METH_NOARGS && !strcmp(each->ml_name, "pop"))
            deque.pop = each->ml_meth;
        if (each->ml_flags == METH_NOARGS && !strcmp(each->ml_name, "popleft"))
            deque.popleft = each->ml_meth;
    }
    for (PyGetSetDef *each = type->tp_getset; each->name; each++)
        deque.maxlen = strcmp(each->name, "maxlen") ? deque.maxlen : each;
    Py_DECREF(type);
    if (deque.append && deque.pop && deque.popleft && deque.maxlen)
        return 0;
    PyErr_SetString(PyExc_ImportError, "pijit does not know this Python's deque");
    return -1;
}

static int pijit_deque_is_unbounded(PyObject *queue) {
    PyObject *most = deque.maxlen->get(queue, deque.maxlen->closure);
    if (!most)
        PyErr_Clear();
    Py_XDECREF(most);
    return most == Py_None;
}

static PyObject *pijit_deque_end(PyObject *queue, int64_t is_first) {
    if (!Py_SIZE(queue))
        return NULL;
    PyObject *item = Py_TYPE(queue)->tp_as_sequence->sq_item(queue, is_first ? 0 : Py_SIZE(queue) - 1);
    Py_DECREF(item);
    return item;
}

static int pijit_deque_append(PyObject *queue, PyObject *item) {
    PyObject *none = deque.append(queue, item);
    Py_XDECREF(none);
    return none ? 0 : -1;
}

static void pijit_deque_remove(PyObject *queue, int64_t is_first) {
    Py_DECREF((is_first ? deque.popleft : deque.pop)(queue, NULL));
}

typedef enum { UNDECIDED = -1, NOT_LESS, LESS, EQUAL } Order;

static inline int is_number(PyObject *object) {
    return PyFloat_CheckExact(object) || PyLong_CheckExact(object);
}

static Order order_of(PyObject *a, PyObject *b, int depth) {
    if (PyFloat_CheckExact(a) && PyFloat_CheckExact(b)) {
        double x = PyFloat_AS_DOUBLE(a), y = PyFloat_AS_DOUBLE(b);
        return x == y ? EQUAL : x < y;
    }
    if (PyTuple_CheckExact(a) && PyTuple_CheckExact(b) && depth < DEEPEST_TUPLE) {
        for (Py_ssize_t at = 0; at < Py_SIZE(a) && at < Py_SIZE(b); at++) {
            PyObject *x = PyTuple_GET_ITEM(a, at), *y = PyTuple_GET_ITEM(b, at);
            Order order = x == y ? EQUAL : order_of(x, y, depth + 1);
            if (order != EQUAL)
                return order;
        }
        return Py_SIZE(a) == Py_SIZE(b) ? EQUAL : Py_SIZE(a) < Py_SIZE(b);
    }
    if (!(is_number(a) && is_number(b)) && !(PyUnicode_CheckExact(a) && PyUnicode_CheckExact(b)))
        return UNDECIDED;
    int is_less = PyObject_RichCompareBool(a, b, Py_LT);
    int is_equal = is_less ? 0 : PyObject_RichCompareBool(a, b, Py_EQ);
    if (is_less >= 0 && is_equal >= 0)
        return is_equal ? EQUAL : is_less;
    PyErr_Clear();
    return UNDECIDED;
}

/* Gives -1 if the answer would take Python. */
static int pijit_less(PyObject *a, PyObject *b) {
    Order order = order_of(a, b, 0);
    return order == EQUAL ? NOT_LESS : order;
}

const Export pijit_object_exports[] = {
    EXPORT(pijit_list_remove),  EXPORT(pijit_deque_end),     EXPORT(pijit_deque_is_unbounded),
    EXPORT(pijit_deque_append), EXPORT(pijit_deque_remove),  EXPORT(pijit_less),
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

int pijit_objects_init(PyObject *module) {
    return find_deque() < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
