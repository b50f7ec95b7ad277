/* The counters that instrumented bytecode holds as constants: a probe after each operation, and a
   loop counter on each back edge. The collector cannot see through a code object, so neither holds
   a strong reference that could lead back to it. */
#include "monitor.h"

#include <structmember.h>

/* In nanoseconds: an operation with the loads around it, and what NumPy adds to that. */
#define OPERATION 30
#define ON_NUMPY_SCALARS 50
#define ON_ARRAYS 500
#define KNOWN_CLASSES 4
#define MOST_NOTES 24

enum { LOADS_VALUE, MAY_COMPUTE, COMPUTES, IS_ARGUMENT };

/* `value in probe` counts the work that gave the value, and reports one of a new form. */
typedef struct {
    PyObject_HEAD
    PyObject *listener; /* a weak reference */
    PyObject *key;
    int role, notes;
    int64_t count, work;
    uint64_t form, tuple_forms;
    PyTypeObject *classes[KNOWN_CLASSES]; /* only ever compared */
    int costs[KNOWN_CLASSES];
} Probe;

static Py_NO_INLINE int report(Probe *self, PyObject *value) {
    if (self->notes++ >= MOST_NOTES)
        return 0;
    PyObject *listener = PyObject_CallNoArgs(self->listener);
    PyObject *result = listener && listener != Py_None
                           ? pijit_call_unseen(listener, self->key, value)
                           : Py_XNewRef(listener);
    Py_XDECREF(listener);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static uint64_t form_of_array(PyArrayObject *array) {
    uint64_t form = PyArray_TYPE(array) + 64 * (PyArray_FLAGS(array) & 3);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        form = form * 1000003 + PyArray_DIM(array, axis) + 1;
    return form;
}

/* Which of its first items are ints, floats and None. */
static uint64_t form_of_tuple(PyObject *tuple) {
    uint64_t form = 1;
    for (Py_ssize_t i = 0; i < Py_MIN(PyTuple_GET_SIZE(tuple), 8); i++) {
        PyObject *item = PyTuple_GET_ITEM(tuple, i);
        form = 4 * form + PyLong_CheckExact(item) + 2 * PyFloat_CheckExact(item) +
               3 * (item == Py_None);
    }
    return form;
}

static int probe_contains(Probe *self, PyObject *value) {
    if (self->role == IS_ARGUMENT && PyCell_Check(value) && PyCell_GET(value))
        value = PyCell_GET(value); /* a parameter that a closure shares */
    PyTypeObject *class = Py_TYPE(value);
    int at = 0, is_news = 0;
    while (at < KNOWN_CLASSES - 1 && self->classes[at] && self->classes[at] != class)
        at++;
    if (UNLIKELY(self->classes[at] != class)) {
        self->classes[at] = class;
        self->costs[at] = OPERATION + (PyArray_IsScalar(value, Generic) ? ON_NUMPY_SCALARS : 0);
        is_news = 1;
    }
    int64_t work = self->costs[at];
    self->count++;
    if (class == &PyArray_Type) {
        PyArrayObject *array = (PyArrayObject *)value;
        int is_new = self->role == MAY_COMPUTE && !PyArray_BASE(array) && Py_REFCNT(value) <= 2;
        work += self->role == MAY_COMPUTE || self->role == COMPUTES ? ON_ARRAYS : 0;
        work += is_new || self->role == COMPUTES ? PyArray_SIZE(array) : 0;
        uint64_t form = form_of_array(array);
        is_news |= form != self->form && (self->notes < MOST_NOTES / 4 || self->count % 64 == 0);
        self->form = is_news ? form : self->form;
    } else if (class == &PyList_Type || class == &PyBool_Type
                   ? self->role == IS_ARGUMENT || (self->role == LOADS_VALUE && self->notes < 4)
                   : (class == &PyLong_Type || class == &PyUnicode_Type) &&
                         self->role == IS_ARGUMENT) {
        uint64_t form = class == &PyList_Type ? PyList_GET_SIZE(value) : PyObject_Hash(value);
        is_news |= form != self->form;
        self->form = form;
    } else if (self->role == LOADS_VALUE && class->tp_call && self->notes < 8) {
        /* Which function it is. What is made afresh at each load is of no interest. */
        is_news |= Py_REFCNT(value) > 2 && (uintptr_t)value != self->form;
        self->form = (uintptr_t)value;
    } else if (class == &PyTuple_Type) {
        uint64_t bit = (uint64_t)1 << form_of_tuple(value) % 61;
        is_news |= !(self->count & (self->count - 1)) || !(self->tuple_forms & bit);
        self->tuple_forms |= bit;
    }
    self->work += work;
    pijit_count(work, NULL);
    return UNLIKELY(is_news) ? report(self, value) : 0;
}

static PyObject *probe_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *listener, *key;
    int role;
    if (!PyArg_ParseTuple(args, "OOi:Probe", &listener, &key, &role))
        return NULL;
    Probe *self = (Probe *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->key = Py_NewRef(key);
    self->role = role;
    if (!(self->listener = PyWeakref_NewRef(listener, NULL)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void probe_dealloc(Probe *self) {
    Py_XDECREF(self->listener);
    Py_XDECREF(self->key);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef probe_members[] = {{"count", T_LONGLONG, offsetof(Probe, count)},
                                      {"work", T_LONGLONG, offsetof(Probe, work)},
                                      {NULL}};

static PyTypeObject ProbeType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native.Probe",
    .tp_doc = "Probe(listener, key, role) calls listener(key, value) for a value of a new form.",
    .tp_basicsize = sizeof(Probe),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = probe_new,
    .tp_dealloc = (destructor)probe_dealloc,
    .tp_as_sequence = &(PySequenceMethods){.sq_contains = (objobjproc)probe_contains},
    .tp_members = probe_members,
};

typedef struct {
    PyObject_HEAD
    int64_t cost, count, spent, threshold;
    int64_t last;  /* the work done at the last iteration */
    char has_code; /* then each frame tries at its first iteration too */
} LoopCounter;

/* Its truth counts one iteration, and says whether the frame should try for native code. It is not
   the counter itself, so that pijit's own `if counter` counts nothing. */
typedef struct {
    PyObject_HEAD
    LoopCounter *counter;
} LoopTest;

static int loop_is_hot(LoopTest *test) {
    LoopCounter *self = test->counter;
    int64_t epoch, now = pijit_count(self->cost, &epoch)->work;
    int is_first = self->last < epoch || self->last > now;
    self->spent += is_first ? self->cost : now - self->last;
    self->last = now;
    if (UNLIKELY(++self->count % 1024 == 0))
        pijit_review_hook();
    return self->spent >= self->threshold || (is_first && self->has_code);
}

static void test_dealloc(LoopTest *self) {
    Py_DECREF(self->counter);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject LoopTestType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native.LoopTest",
    .tp_basicsize = sizeof(LoopTest),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)test_dealloc,
    .tp_as_number = &(PyNumberMethods){.nb_bool = (inquiry)loop_is_hot},
};

static PyObject *make_test(PyObject *self, PyObject *unused) {
    LoopTest *test = PyObject_New(LoopTest, &LoopTestType);
    if (test)
        test->counter = (LoopCounter *)Py_NewRef(self);
    return (PyObject *)test;
}

static PyMethodDef loop_methods[] = {
    {"test", make_test, METH_NOARGS, "An object whose truth counts an iteration."}, {NULL}};

static PyMemberDef loop_members[] = {{"cost", T_LONGLONG, offsetof(LoopCounter, cost)},
                                     {"count", T_LONGLONG, offsetof(LoopCounter, count)},
                                     {"spent", T_LONGLONG, offsetof(LoopCounter, spent)},
                                     {"threshold", T_LONGLONG, offsetof(LoopCounter, threshold)},
                                     {"has_code", T_BOOL, offsetof(LoopCounter, has_code)},
                                     {NULL}};

static PyTypeObject LoopCounterType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native.LoopCounter",
    .tp_doc = "Counts the work that CPython does in one loop, with all that the loop calls.",
    .tp_basicsize = sizeof(LoopCounter),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = PyType_GenericNew,
    .tp_methods = loop_methods,
    .tp_members = loop_members,
};

int pijit_counters_init(PyObject *module) {
    if (PyType_Ready(&LoopTestType) < 0 || PyModule_AddType(module, &ProbeType) < 0)
        return -1;
    return PyModule_AddType(module, &LoopCounterType);
}
