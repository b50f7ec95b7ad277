/* Runs compiled code, and serves the points at which that code lets Python run. */
#include "support.h"

#include <structmember.h>

#define POLL_NANOSECONDS 8000000

_Static_assert(offsetof(Call, objects) == 8, "abi.CALL_OBJECTS");
_Static_assert(offsetof(Call, streams) == 56, "abi.CALL_GENERATOR");
_Static_assert(offsetof(Call, input_filter) == 152, "abi.CALL_INPUT_FILTER");

unsigned pijit_yields;

typedef PyObject *(*Entry)(Call *, PyObject *const *);

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    Entry entry;
    Py_ssize_t input_count, runs;
    PyObject *objects; /* a tuple */
    PyObject *code;    /* whatever keeps the machine code in memory */
    PyObject *weak_references;
} Executable;

static int give_errors(int kinds) {
    static const struct {
        int kind;
        const char *operation;
    } reports[] = {{NPY_FPE_DIVIDEBYZERO, "divide"},
                   {NPY_FPE_OVERFLOW, "compiled code"},
                   {NPY_FPE_INVALID, "compiled code"}};
    for (int at = 0; kinds && at < 3; at++)
        if (kinds & reports[at].kind &&
            PyUFunc_GiveFloatingpointErrors(reports[at].operation, reports[at].kind) < 0)
            return -1;
    return 0;
}

static PyObject *give(PyObject *self, PyObject *kinds) {
    return give_errors((int)PyLong_AsLong(kinds)) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef give_definition = {"give", give, METH_O, NULL};

/* Reports what native code has put off, before anything else can be seen to happen. The bits above
   NumPy's say which lines had errors, and the first of the objects makes a frame for one. */
static int report_errors(Call *call) {
    int kinds = call->fp_kinds;
    call->fp_kinds = 0;
    if (kinds < 2 * NPY_FPE_INVALID)
        return give_errors(kinds);
    PyObject *giver = PyCFunction_New(&give_definition, NULL);
    PyObject *result = giver ? PyObject_CallFunction(call->objects[0], "Oi", giver, kinds) : NULL;
    int status = result ? 0 : -1;
    Py_XDECREF(giver);
    Py_XDECREF(result);
    return status;
}

PyObject *pijit_run(PyObject *self, Call *call, PyObject *const *inputs) {
    Executable *executable = (Executable *)Py_NewRef(self);
    call->fp_kinds = call->spare_count = call->stream_count = 0;
    call->polled_at = 0;
    call->yields = pijit_yields;
    call->unpolled_work = 0;
    call->input_filter = UINT64_MAX;
    executable->runs++;
    call->streams[0] = (Stream){0};
    call->objects = &PyTuple_GET_ITEM(executable->objects, 0);
    call->inputs = inputs;
    call->inspection = NULL;
    call->released = NULL;
    call->structs = NULL;
    PyObject *result = UNLIKELY(pijit_is_sampling) ? pijit_run_sampled(executable->entry, call)
                                                   : executable->entry(call, inputs);
    if (UNLIKELY(call->structs))
        pijit_free_structs(call);
    Py_XDECREF(call->inspection);
    if (UNLIKELY(pijit_spare_objects) && !call->waiting)
        pijit_free_spare_objects();
    if (UNLIKELY(call->fp_kinds | call->spare_count | call->stream_count)) {
        pijit_drop_spares(call, 0);
        if (call->stream_count)
            pijit_drop_streams(call);
        /* An exit before a trap goes back to before the errors, which CPython will meet again. */
        if (!result || (Py_IS_TYPE(result, &pijit_ExitType) && pijit_has_traps(call)))
            call->fp_kinds = 0;
        if (report_errors(call) < 0)
            Py_CLEAR(result);
    }
    Py_DECREF(self);
    return result;
}

int pijit_prepare_to_call_unit(Call *call) {
    if (UNLIKELY(call->stream_count))
        pijit_drop_streams(call);
    if (UNLIKELY(call->fp_kinds) && !pijit_has_traps(call) && report_errors(call) < 0)
        return -1;
    if (call->spare_count)
        pijit_drop_spares(call, MOST_IDLE_BYTES);
    pijit_may_have_cycles = 1;
    pijit_yields++;
    return 0;
}

int pijit_prepare_to_yield(Call *call) {
    if (pijit_spare_objects)
        pijit_free_spare_objects();
    return pijit_prepare_to_call_unit(call);
}

/* Whether there has been an error since the last trap that NumPy would not ignore. */
static int pijit_trap(Call *call) {
    int kinds = call->fp_kinds & (2 * NPY_FPE_INVALID - 1);
    call->fp_kinds = 0;
    return (kinds & pijit_reported_errors()) != 0;
}

/* `arguments[-1]` is the function. A pure call drops an Exception, as CPython will repeat it.
   One that the program raised came from a signal handler, which will not run again. */
static PyObject *pijit_call(Call *call, PyObject **arguments, int64_t positional,
                            PyObject *keywords, int64_t is_pure) {
    if (pijit_prepare_to_yield(call) < 0)
        return NULL;
    PyObject *result = PyObject_Vectorcall(arguments[-1], arguments,
                                           positional | PY_VECTORCALL_ARGUMENTS_OFFSET, keywords);
    if (!result && is_pure && PyErr_ExceptionMatches(PyExc_Exception) && !pijit_error_is_programs())
        PyErr_Clear();
    return result;
}

/* Called when a loop has used up its allowance of work. Gives 1 if native code must exit.
   A loop that `lets_go` goes on without the GIL. */
static int pijit_pause(Call *call, int64_t lets_go) {
    int64_t now = pijit_time_on(CLOCK_MONOTONIC_COARSE);
    call->unpolled_work = 0;
    if (!call->polled_at)
        call->polled_at = now;
    if (now - call->polled_at < POLL_NANOSECONDS)
        return 0;
    pijit_hold_gil(call);
    if (call->stream_count)
        pijit_drop_streams(call);
    int status = UNLIKELY(pijit_is_sampling) ? pijit_poll_sampled(call) : pijit_poll(call);
    /* Time spent waiting for the GIL is not this thread's turn. */
    call->polled_at = pijit_time_on(CLOCK_MONOTONIC_COARSE);
    if (lets_go && !status)
        call->released = PyEval_SaveThread();
    return status != 0;
}

static int64_t pijit_frames_left_here(void) { return pijit_frames_left(PyThreadState_Get()); }

static PyObject *executable_call(PyObject *self, PyObject *const *inputs, size_t count,
                                 PyObject *keywords) {
    Py_ssize_t wanted = ((Executable *)self)->input_count;
    if (keywords || PyVectorcall_NARGS(count) != wanted)
        return PyErr_Format(PyExc_TypeError, "expected %zd positional inputs", wanted);
    Call call;
    call.guards = NULL;
    call.arguments = NULL;
    call.waiting = NULL;
    call.input_count = 0; /* its caller holds them */
    return pijit_run(self, &call, inputs);
}

static PyObject *executable_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    unsigned long long entry, input_count;
    PyObject *objects, *code;
    if (!PyArg_ParseTuple(arguments, "KKO!O", &entry, &input_count, &PyTuple_Type, &objects, &code))
        return NULL;
    Executable *self = (Executable *)type->tp_alloc(type, 0);
    if (self) {
        self->vectorcall = executable_call;
        self->entry = (Entry)entry;
        self->input_count = *(const int64_t *)input_count;
        self->objects = Py_NewRef(objects);
        self->code = Py_NewRef(code);
    }
    return (PyObject *)self;
}

/* The earlier code stays in memory, since a call may be running it. */
static PyObject *executable_replace(Executable *self, PyObject *arguments) {
    unsigned long long entry;
    PyObject *code, *both;
    if (!PyArg_ParseTuple(arguments, "KO:replace", &entry, &code) ||
        !(both = PyTuple_Pack(2, self->code, code)))
        return NULL;
    Py_SETREF(self->code, both);
    self->entry = (Entry)entry;
    Py_RETURN_NONE;
}

static PyMethodDef executable_methods[] = {
    {"replace", (PyCFunction)executable_replace, METH_VARARGS,
     "replace(entry, code): later calls run other machine code for the same program."},
    {NULL},
};

static int executable_traverse(Executable *self, visitproc visit, void *arg) {
    Py_VISIT(self->objects);
    return 0;
}

static void executable_dealloc(Executable *self) {
    PyObject_GC_UnTrack(self);
    if (self->weak_references)
        PyObject_ClearWeakRefs((PyObject *)self);
    Py_DECREF(self->objects);
    Py_DECREF(self->code);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef executable_members[] = {
    {"runs", T_PYSSIZET, offsetof(Executable, runs), READONLY}, {0}};

PyTypeObject pijit_ExecutableType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pijit.runtime._native.Executable",
    .tp_doc = "Executable(entry, input_count, objects, code): the first two are addresses.",
    .tp_basicsize = sizeof(Executable),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = executable_new,
    .tp_dealloc = (destructor)executable_dealloc,
    .tp_traverse = (traverseproc)executable_traverse,
    .tp_call = PyVectorcall_Call,
    .tp_members = executable_members,
    .tp_methods = executable_methods,
    .tp_vectorcall_offset = offsetof(Executable, vectorcall),
    .tp_weaklistoffset = offsetof(Executable, weak_references),
};

/* An error's traceback may lead to a frame that holds its exit. */
static int exit_traverse(Exit *self, visitproc visit, void *arg) {
    Py_VISIT(self->values);
    Py_VISIT(self->error);
    Py_VISIT(self->inspection);
    return 0;
}

static void exit_dealloc(Exit *self) {
    PyObject_GC_UnTrack(self);
    Py_DECREF(self->values);
    Py_DECREF(self->error);
    Py_DECREF(self->inspection);
    PyObject_GC_Del(self);
}

/* The upper half of the number holds the work done, in code that counts it. */
static PyObject *exit_number(Exit *self, void *closure) {
    return PyLong_FromSsize_t(self->number & UINT32_MAX);
}

static PyObject *exit_work(Exit *self, void *closure) {
    return PyLong_FromSsize_t(self->number >> 32);
}

static PyGetSetDef exit_getters[] = {
    {"number", (getter)exit_number}, {"work", (getter)exit_work}, {0}};

static PyMemberDef exit_members[] = {{"values", T_OBJECT, offsetof(Exit, values), READONLY},
                                     {"error", T_OBJECT, offsetof(Exit, error), READONLY},
                                     {"inspection", T_OBJECT, offsetof(Exit, inspection), READONLY},
                                     {0}};

PyTypeObject pijit_ExitType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pijit.runtime._native.Exit",
    .tp_doc = "A run that handed over to CPython.",
    .tp_basicsize = sizeof(Exit),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = (traverseproc)exit_traverse,
    .tp_dealloc = (destructor)exit_dealloc,
    .tp_members = exit_members,
    .tp_getset = exit_getters,
};

int pijit_native_init(PyObject *module) {
    const Export own[] = {EXPORT(pijit_call), EXPORT(pijit_pause), EXPORT(pijit_recheck),
                          EXPORT(pijit_trap), EXPORT(pijit_hold_gil), EXPORT(pijit_frames_left_here), {0}};
    const Export *tables[] = {own, pijit_buffer_exports, pijit_box_exports, pijit_object_exports,
                              pijit_container_exports, pijit_numeric_exports, pijit_draw_exports,
                              pijit_lifetime_exports, pijit_caller_exports, pijit_instance_exports,
                              pijit_recycling_exports, pijit_sequence_exports, pijit_struct_exports,
                              NULL};
    for (const Export **table = tables; *table; table++)
        for (const Export *entry = *table; entry->name; entry++)
            if (pijit_export(entry->name, entry->address) < 0)
                return -1;
    if (pijit_buffer_init() < 0 || pijit_lifetimes_init(module) < 0 ||
        pijit_objects_init(module) < 0 || pijit_instances_init(module) < 0 ||
        pijit_storage_init(module) < 0 || pijit_recycling_init() < 0 ||
        pijit_copies_init(module) < 0 ||
        pijit_mirrors_init(module) < 0 || pijit_callers_init(module) < 0 ||
        pijit_keys_init(module) < 0 || PyModule_AddType(module, &pijit_ExecutableType) < 0)
        return -1;
    return PyModule_AddType(module, &pijit_ExitType);
}
