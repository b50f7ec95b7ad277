/* The Python classes of a monitor and of its counters, which driver/tiering reads and sets. */
#include "monitor.h"

#include <structmember.h>

static PyObject *counter_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *code, *globals;
    int kind;
    if (!PyArg_ParseTuple(args, "O!Oi:FunctionCounter", &PyCode_Type, &code, &globals, &kind))
        return NULL;
    FunctionCounter *self = (FunctionCounter *)type->tp_alloc(type, 0);
    if (self) {
        self->code = Py_NewRef(code);
        self->globals = Py_NewRef(globals);
        self->kind = kind;
        self->threshold = self->most_calls = INT64_MAX;
        if (!(self->callers = PyDict_New()))
            Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static int counter_traverse(FunctionCounter *self, visitproc visit, void *arg) {
    Py_VISIT(self->code);
    Py_VISIT(self->globals);
    Py_VISIT(self->on_hot);
    Py_VISIT(self->stand_in);
    Py_VISIT(self->table);
    Py_VISIT(self->low_level);
    Py_VISIT(self->callers);
    return 0;
}

static int counter_clear(FunctionCounter *self) {
    Py_CLEAR(self->globals);
    Py_CLEAR(self->on_hot);
    Py_CLEAR(self->stand_in);
    Py_CLEAR(self->table);
    Py_CLEAR(self->low_level);
    return 0;
}

static void counter_dealloc(FunctionCounter *self) {
    PyObject_GC_UnTrack(self);
    counter_clear(self);
    Py_XDECREF(self->code);
    Py_XDECREF(self->callers);
    Py_TYPE(self)->tp_free(self);
}

#define MEMBER(type, kind, name) {#name, kind, offsetof(type, name)}

static PyMemberDef counter_members[] = {
    MEMBER(FunctionCounter, T_OBJECT, on_hot),      MEMBER(FunctionCounter, T_OBJECT, stand_in),
    MEMBER(FunctionCounter, T_OBJECT, table),       MEMBER(FunctionCounter, T_LONGLONG, cost),
    MEMBER(FunctionCounter, T_LONGLONG, gain),      MEMBER(FunctionCounter, T_LONGLONG, calls),
    MEMBER(FunctionCounter, T_LONGLONG, spent),     MEMBER(FunctionCounter, T_LONGLONG, threshold),
    MEMBER(FunctionCounter, T_LONGLONG, entered_at), MEMBER(FunctionCounter, T_INT, active),
    MEMBER(FunctionCounter, T_BOOL, is_root),       MEMBER(FunctionCounter, T_BOOL, is_installed),
    MEMBER(FunctionCounter, T_LONGLONG, most_calls), MEMBER(FunctionCounter, T_BOOL, is_callback),
    MEMBER(FunctionCounter, T_OBJECT, low_level),   MEMBER(FunctionCounter, T_LONGLONG, outer_calls),
    MEMBER(FunctionCounter, T_LONGLONG, alone),     MEMBER(FunctionCounter, T_BOOL, needs_frames),
    {"code", T_OBJECT, offsetof(FunctionCounter, code), READONLY},
    {"callers", T_OBJECT, offsetof(FunctionCounter, callers), READONLY},
    {NULL},
};

PyTypeObject pijit_FunctionCounterType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native.FunctionCounter",
    .tp_doc = "FunctionCounter(code, globals, kind) says what the hook does with that code.",
    .tp_basicsize = sizeof(FunctionCounter),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = counter_new,
    .tp_traverse = (traverseproc)counter_traverse,
    .tp_clear = (inquiry)counter_clear,
    .tp_dealloc = (destructor)counter_dealloc,
    .tp_members = counter_members,
};

static PyObject *monitor_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Monitor *self = (Monitor *)type->tp_alloc(type, 0);
    if (self && !(self->counters = PyDict_New()))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* Keeps the counter for its code, unless there is one already. Gives the one that is kept. */
static PyObject *monitor_add(Monitor *self, PyObject *counter) {
    if (!Py_IS_TYPE(counter, &pijit_FunctionCounterType))
        return PyErr_Format(PyExc_TypeError, "add() needs a FunctionCounter");
    PyObject *address = PyLong_FromVoidPtr(((FunctionCounter *)counter)->code);
    PyObject *kept = address ? PyDict_SetDefault(self->counters, address, counter) : NULL;
    Py_XDECREF(address);
    return Py_XNewRef(kept);
}

/* Given a weak reference to a monitor, a callee and its arguments, makes the call beneath that. */
static PyObject *call_monitored(PyObject *reference, PyObject *const *args, Py_ssize_t count,
                                PyObject *kwnames) {
    if (count < 1)
        return PyErr_Format(PyExc_TypeError, "a monitored call needs a callee");
    PyObject *callee = args[0];
    int may_be_python = PyFunction_Check(callee) || PyMethod_Check(callee) ||
                        PyType_HasFeature(Py_TYPE(callee), Py_TPFLAGS_HEAPTYPE);
    int is_seen = may_be_python && !pijit_needs_interpreter(PyThreadState_Get(), 0);
    PyObject *monitor = is_seen ? PyObject_CallNoArgs(reference) : Py_NewRef(Py_None);
    if (!monitor)
        return NULL;
    if (monitor == Py_None) {
        Py_DECREF(monitor);
        return PyObject_Vectorcall(callee, args + 1, count - 1, kwnames);
    }
    Context outer = pijit_enter_monitor(monitor);
    Py_DECREF(monitor);
    PyObject *result = PyObject_Vectorcall(callee, args + 1, count - 1, kwnames);
    pijit_leave_monitor(outer);
    return result;
}

static PyObject *monitor_caller(Monitor *self, PyObject *unused) {
    static PyMethodDef definition = {"call", (PyCFunction)(void (*)(void))call_monitored,
                                     METH_FASTCALL | METH_KEYWORDS};
    PyObject *reference = PyWeakref_NewRef((PyObject *)self, NULL);
    PyObject *caller = reference ? PyCFunction_New(&definition, reference) : NULL;
    Py_XDECREF(reference);
    return caller;
}

static PyMethodDef monitor_methods[] = {
    {"add", (PyCFunction)monitor_add, METH_O, NULL},
    {"caller", (PyCFunction)monitor_caller, METH_NOARGS,
     "Gives call(callee, ...), whose frames this monitor sees. It holds the monitor weakly."},
    {NULL},
};

static int monitor_traverse(Monitor *self, visitproc visit, void *arg) {
    Py_VISIT(self->counters);
    Py_VISIT(self->meet);
    return 0;
}

static int monitor_clear(Monitor *self) {
    Py_CLEAR(self->meet);
    return 0;
}

static void monitor_dealloc(Monitor *self) {
    PyObject_GC_UnTrack(self);
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    Py_XDECREF(self->meet);
    Py_XDECREF(self->counters);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef monitor_members[] = {
    MEMBER(Monitor, T_OBJECT, meet),       MEMBER(Monitor, T_LONGLONG, work),
    MEMBER(Monitor, T_LONGLONG, saved),    MEMBER(Monitor, T_LONGLONG, overhead),
    MEMBER(Monitor, T_BOOL, is_waiting),   MEMBER(Monitor, T_BOOL, is_closed),
    {NULL},
};

PyTypeObject pijit_MonitorType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native.Monitor",
    .tp_doc = "The counts of one decorated function, and of all that runs beneath it.",
    .tp_basicsize = sizeof(Monitor),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = monitor_new,
    .tp_traverse = (traverseproc)monitor_traverse,
    .tp_clear = (inquiry)monitor_clear,
    .tp_dealloc = (destructor)monitor_dealloc,
    .tp_members = monitor_members,
    .tp_methods = monitor_methods,
    .tp_weaklistoffset = offsetof(Monitor, weak_references),
};

int pijit_monitor_init(PyObject *module) {
    int failed = PyModule_AddType(module, &pijit_MonitorType) < 0 ||
                 PyModule_AddType(module, &pijit_FunctionCounterType) < 0 ||
                 pijit_counters_init(module) < 0 || pijit_integrands_init(module) < 0;
    return failed ? -1 : 0;
}
