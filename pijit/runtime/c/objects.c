/* Reads and writes of Python objects. A reader gives a borrowed object, or NULL with no error. */
#include "recycling.h"

#define DEEPEST_TUPLE 8
#define MOST_PIECES 16 /* as in abi.py */
#define MOST_DIGITS 20

_Static_assert(offsetof(PyTypeObject, tp_flags) == 168, "abi.TYPE_FLAGS");
_Static_assert(offsetof(PyDictObject, ma_used) == 16, "abi.OBJECT_SIZE");
_Static_assert(offsetof(PySetObject, used) == 24, "abi.SET_SIZE");
_Static_assert(offsetof(PyListObject, ob_item) == 24, "abi.LIST_ITEMS");
_Static_assert(offsetof(PyArrayObject_fields, strides) == 40, "abi.ARRAY_STRIDES");

/* Where the characters are, and the width of each. LLVM may call this early, so it accepts
   anything. */
static Pair pijit_text(PyObject *text) {
    if (text && PyUnicode_Check(text))
        return (Pair){(intptr_t)PyUnicode_DATA(text), PyUnicode_KIND(text)};
    return (Pair){text && PyBytes_Check(text) ? (intptr_t)PyBytes_AS_STRING(text) : 0, 1};
}

/* A string of these pieces, each an exact string or else, by its bit, an integer to write out. */
static PyObject *pijit_make_text(const Word *pieces, int64_t count, int64_t integers) {
    char digits[MOST_PIECES][MOST_DIGITS];
    Py_ssize_t lengths[MOST_PIECES], total = 0;
    Py_UCS4 greatest = 127;
    for (int at = 0; at < count; total += lengths[at++]) {
        if (!(integers >> at & 1)) {
            lengths[at] = PyUnicode_GET_LENGTH(pieces[at].object);
            greatest = Py_MAX(greatest, PyUnicode_MAX_CHAR_VALUE(pieces[at].object));
            continue;
        }
        int64_t number = pieces[at].integer;
        uint64_t size = number < 0 ? -(uint64_t)number : (uint64_t)number;
        char *end = digits[at] + MOST_DIGITS, *first = end;
        do
            *--first = '0' + size % 10;
        while (size /= 10);
        if (number < 0)
            *--first = '-';
        lengths[at] = end - first;
    }
    for (int at = 0; at < count; at++)
        if (lengths[at] == total && !(integers >> at & 1))
            return Py_NewRef(pieces[at].object);
    PyObject *made = PyUnicode_New(total, greatest);
    for (Py_ssize_t at = 0, done = 0; made && at < count; done += lengths[at++]) {
        int is_integer = integers >> at & 1, kind = PyUnicode_KIND(made);
        int width = is_integer ? 1 : PyUnicode_KIND(pieces[at].object);
        const void *data = is_integer ? digits[at] + MOST_DIGITS - lengths[at]
                                      : PyUnicode_DATA(pieces[at].object);
        char *target = (char *)PyUnicode_DATA(made) + done * kind;
        if (width == kind && lengths[at] > MOST_DIGITS)
            memcpy(target, data, lengths[at] * kind);
        else
            for (Py_ssize_t n = 0; n < lengths[at]; n++)
                PyUnicode_WRITE(kind, target, n, PyUnicode_READ(width, data, n));
    }
    return made;
}

static PyObject *pijit_make_cell(Call *call, PyObject *contents) {
    int was_collecting = pause_collector();
    PyObject *made = PyCell_New(contents);
    resume_collector(was_collecting);
    count_birth(call);
    return made;
}

static int pijit_set_cell(PyObject *cell, PyObject *contents) {
    note_store(contents);
    return PyCell_Set(cell, contents);
}

/* The defaults and the closure are tuples, or None. */
static PyObject *pijit_make_function(Call *call, PyObject *code, PyObject *globals,
                                     PyObject *defaults, PyObject *closure) {
    int was_collecting = pause_collector();
    PyFunctionObject *made = (PyFunctionObject *)PyFunction_New(code, globals);
    resume_collector(was_collecting);
    count_birth(call);
    if (made) {
        made->func_defaults = defaults == Py_None ? NULL : Py_NewRef(defaults);
        made->func_closure = closure == Py_None ? NULL : Py_NewRef(closure);
    }
    return (PyObject *)made;
}

/* Its code, globals, defaults or closure, by their number, or None. It accepts any object. */
static PyObject *pijit_function_part(PyObject *object, int64_t number) {
    PyFunctionObject *function = (PyFunctionObject *)object;
    if (!PyFunction_Check(object))
        return Py_None;
    PyObject *parts[] = {function->func_code, function->func_globals, function->func_defaults,
                         function->func_closure};
    return parts[number] ? parts[number] : Py_None;
}

/* `keys` is a tuple of distinct strings and integers. */
static PyObject *pijit_make_dict(Call *call, PyObject *keys, PyObject *const *values) {
    int was_collecting = pause_collector();
    PyObject *made = PyDict_New();
    resume_collector(was_collecting);
    count_birth(call);
    for (Py_ssize_t at = 0; made && at < PyTuple_GET_SIZE(keys); at++)
        if (PyDict_SetItem(made, PyTuple_GET_ITEM(keys, at), values[at]) < 0)
            Py_CLEAR(made);
    return made;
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
    note_store(item);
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

static inline int is_scalar(PyObject *object) {
    return is_number(object) || PyUnicode_CheckExact(object) || PyBool_Check(object) ||
           object == Py_None;
}

static inline int is_sequence(PyObject *object) {
    return PyTuple_CheckExact(object) || PyList_CheckExact(object);
}

static int equality_of(PyObject *a, PyObject *b, int depth) {
    if (is_small_int(a) && is_small_int(b))
        return small_value(a) == small_value(b);
    if (is_scalar(a) && is_scalar(b)) {
        PyObject *answer = PyObject_RichCompare(a, b, Py_EQ);
        if (!answer)
            PyErr_Clear();
        Py_XDECREF(answer);
        return answer ? answer == Py_True : -1;
    }
    if (!(is_scalar(a) || is_sequence(a)) || !(is_scalar(b) || is_sequence(b)))
        return -1;
    if (Py_TYPE(a) != Py_TYPE(b) || (PyList_CheckExact(a) && Py_SIZE(a) != Py_SIZE(b)))
        return 0;
    for (Py_ssize_t at = 0; at < Py_SIZE(a) && at < Py_SIZE(b); at++) {
        PyObject *x = PySequence_Fast_GET_ITEM(a, at), *y = PySequence_Fast_GET_ITEM(b, at);
        int is_equal = x == y ? 1 : depth < DEEPEST_TUPLE ? equality_of(x, y, depth + 1) : -1;
        if (is_equal <= 0)
            return is_equal;
    }
    return Py_SIZE(a) == Py_SIZE(b);
}

/* These three give -1 if the answer could take Python. */

static int pijit_equal(PyObject *a, PyObject *b) { return equality_of(a, b, 0); }

static int pijit_truth(PyObject *object) {
    int is_builtin = is_scalar(object) || is_sequence(object) || PyDict_CheckExact(object) ||
                     PyAnySet_CheckExact(object);
    return is_builtin ? PyObject_IsTrue(object) : -1;
}

static int pijit_less(PyObject *a, PyObject *b) {
    Order order = order_of(a, b, 0);
    return order == EQUAL ? NOT_LESS : order;
}

const Export pijit_object_exports[] = {
    EXPORT(pijit_equal),         EXPORT(pijit_truth),
    EXPORT(pijit_deque_end),     EXPORT(pijit_deque_is_unbounded), EXPORT(pijit_deque_append),
    EXPORT(pijit_deque_remove),  EXPORT(pijit_less),               EXPORT(pijit_text),
    EXPORT(pijit_make_text),     EXPORT(pijit_make_cell),          EXPORT(pijit_set_cell),
    EXPORT(pijit_make_function), EXPORT(pijit_function_part),      EXPORT(pijit_make_dict),
    {0}};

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
