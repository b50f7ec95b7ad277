/* The warm call: binds arguments, finds the variant whose guards hold and runs its native code.
   A Dispatcher stands for a function, and an Entry for a loop that resumed code has come round. */
#include "front.h"

#include <structmember.h>

/* Python frames that the compiler, and the handling of an exit, may need. */
#define FRAMES_TO_COMPILE 200
#define FRAMES_TO_EXIT 40
/* Another thread may change what a new variant rests on before it is tried, but not for ever. */
#define MISSES_PER_CALL 8

/* A variant is a tuple of these. The code is that of the function when the variant was added. */
enum { GUARDS, EXECUTABLE, ON_EXIT, CODE };

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *function; /* NULL in an Entry */
    PyObject *variants; /* a tuple, newest first, replaced and never changed */
    PyObject *miss, *noisy, *fallback, *dict, *weakrefs;
    char plain, strict;
} Dispatcher;

/* What `attempt` gives in place of a result. They are never counted or looked into. */
static PyObject missed, declined;

static inline PyObject *code_of(Dispatcher *self) {
    return self->function ? PyFunction_GET_CODE(self->function) : Py_None;
}

static inline int is_set(PyObject *attribute) { return attribute && attribute != Py_None; }

static inline int fits(Dispatcher *self, PyObject *const *variant, PyObject *const *arguments,
                       Py_ssize_t count, PyObject **registers) {
    Guards *guards = (Guards *)variant[GUARDS];
    return variant[CODE] == code_of(self) && count >= guards->argument_count &&
           pijit_first_failure(&guards->all, arguments, registers) < 0;
}

static Py_NO_INLINE PyObject *leave(PyObject *on_exit, PyObject *exit, PyObject *const *arguments,
                                    Py_ssize_t count) {
    PyObject *tuple = pijit_tuple(arguments, count);
    PyObject *result = tuple ? PyObject_CallFunctionObjArgs(on_exit, exit, tuple, NULL) : NULL;
    Py_XDECREF(tuple);
    Py_DECREF(exit);
    return result;
}

static inline PyObject *run(PyObject *const *variant, PyObject *const *arguments, Py_ssize_t count,
                            PyObject *const *registers) {
    Guards *guards = (Guards *)variant[GUARDS];
    Py_ssize_t input_count = guards->input_count;
    /* Owned, because code that the executable calls may rebind whatever they were loaded from. */
    PyObject *inputs[input_count + 1];
    for (Py_ssize_t i = 0; i < input_count; i++)
        inputs[i] = Py_NewRef(registers[guards->inputs[i]]);
    Call call;
    call.guards = (PyObject *)guards;
    call.arguments = arguments;
    PyObject *result = pijit_run(variant[EXECUTABLE], &call, inputs);
    for (Py_ssize_t i = 0; i < input_count; i++)
        Py_DECREF(inputs[i]);
    if (UNLIKELY(result && Py_IS_TYPE(result, &pijit_ExitType)))
        return leave(variant[ON_EXIT], result, arguments, count);
    return result;
}

static Py_NO_INLINE PyObject *report_noise(Dispatcher *self) {
    if (!is_set(self->noisy))
        return &declined;
    PyObject *noisy = Py_NewRef(self->noisy), *result = PyObject_CallNoArgs(noisy);
    Py_DECREF(noisy);
    Py_XDECREF(result);
    return result ? &declined : NULL;
}

/* Runs the newest variant that fits. With `dry` set it gives None in place of running it. */
static inline Py_ALWAYS_INLINE PyObject *attempt(Dispatcher *self, PyObject *const *arguments,
                                                 Py_ssize_t count, int dry) {
    int is_quiet = pijit_fp_quiet(); /* first, since it may run Python code */
    PyObject *variants = Py_NewRef(self->variants), *result = &missed;
    for (Py_ssize_t i = 0; result == &missed && i < PyTuple_GET_SIZE(variants); i++) {
        PyObject **variant = pijit_items(PyTuple_GET_ITEM(variants, i));
        PyObject *registers[((Guards *)variant[GUARDS])->register_count + 1];
        if (!fits(self, variant, arguments, count, registers))
            continue;
        if (variant[EXECUTABLE] == Py_None)
            result = &declined;
        else if (UNLIKELY(!is_quiet))
            result = report_noise(self);
        else
            result = dry ? Py_NewRef(Py_None) : run(variant, arguments, count, registers);
    }
    Py_DECREF(variants);
    return result;
}

/* Compiles until a variant fits. Gives 1 if native code can run, 0 if not, or -1 on an error. */
static int prepare(PyObject *context, PyObject *arguments) {
    Dispatcher *self = (Dispatcher *)context;
    for (int misses = 0; !self->plain; misses++) {
        PyObject *found = attempt(self, pijit_items(arguments), PyTuple_GET_SIZE(arguments), 1);
        if (!found || found == &declined)
            return found ? 0 : -1;
        if (found != &missed) {
            Py_DECREF(found);
            return 1;
        }
        if (misses == MISSES_PER_CALL || pijit_frames_left(PyThreadState_Get()) < FRAMES_TO_COMPILE)
            return 0;
        PyObject *answer = PyObject_CallOneArg(self->miss, arguments);
        int again = answer ? PyObject_IsTrue(answer) : -1;
        Py_XDECREF(answer);
        if (again <= 0)
            return again;
    }
    return 0;
}

static inline int must_run_plain(Dispatcher *self, PyThreadState *thread, StackState stack) {
    return self->plain || stack != STACK_ROOMY || pijit_frames_left(thread) < FRAMES_TO_EXIT ||
           (pijit_is_traced(thread) && !self->strict);
}

static Py_ssize_t find_parameter(PyCodeObject *code, PyObject *name) {
    for (int i = code->co_posonlyargcount; i < code->co_argcount + code->co_kwonlyargcount; i++)
        if (PyTuple_GET_ITEM(code->co_localsplusnames, i) == name)
            return i;
    return -1;
}

static PyObject *default_of(PyObject *function, PyCodeObject *code, Py_ssize_t parameter) {
    if (parameter < code->co_argcount) {
        PyObject *defaults = PyFunction_GET_DEFAULTS(function);
        Py_ssize_t position = (defaults ? Py_SIZE(defaults) : 0) - (code->co_argcount - parameter);
        return position >= 0 ? PyTuple_GET_ITEM(defaults, position) : NULL;
    }
    PyObject *defaults = PyFunction_GET_KW_DEFAULTS(function);
    PyObject *name = PyTuple_GET_ITEM(code->co_localsplusnames, parameter);
    return defaults ? PyDict_GetItem(defaults, name) : NULL;
}

/* Binds keywords and defaults. Whatever is wrong or rare counts as a miss, and CPython binds it. */
static Py_NO_INLINE PyObject *bind_and_attempt(Dispatcher *self, PyObject *const *args,
                                               Py_ssize_t given, PyObject *kwnames) {
    PyCodeObject *code = (PyCodeObject *)code_of(self);
    Py_ssize_t named = code->co_argcount + code->co_kwonlyargcount, count = named;
    Py_ssize_t positional = Py_MIN(given, code->co_argcount);
    PyObject *bound[named + 2], *extra_keywords = NULL, *result = &missed;
    if (given > positional && !(code->co_flags & CO_VARARGS))
        return &missed;
    for (Py_ssize_t i = 0; i < named; i++)
        bound[i] = i < positional ? Py_NewRef(args[i]) : NULL;
    if (code->co_flags & CO_VARARGS &&
        !(bound[count++] = pijit_tuple(args + positional, given - positional)))
        goto failed;
    if (code->co_flags & CO_VARKEYWORDS && !(extra_keywords = bound[count++] = PyDict_New()))
        goto failed;
    for (Py_ssize_t i = 0; kwnames && i < PyTuple_GET_SIZE(kwnames); i++) {
        PyObject *name = PyTuple_GET_ITEM(kwnames, i);
        Py_ssize_t parameter = find_parameter(code, name);
        if (parameter >= 0 && !bound[parameter])
            bound[parameter] = Py_NewRef(args[given + i]);
        /* Parameters are interned, so an interned name that is none of them equals none. */
        else if (parameter >= 0 || !extra_keywords || !PyUnicode_CheckExact(name) ||
                 !PyUnicode_CHECK_INTERNED(name))
            goto done;
        else if (PyDict_SetItem(extra_keywords, name, args[given + i]) < 0)
            goto failed;
    }
    for (Py_ssize_t i = positional; i < named; i++)
        if (!bound[i] && !(bound[i] = Py_XNewRef(default_of(self->function, code, i))))
            goto done;
    result = attempt(self, bound, count, 0);
    goto done;
failed:
    result = NULL;
done:
    for (Py_ssize_t i = 0; i < count; i++)
        Py_XDECREF(bound[i]);
    return result;
}

static Py_NO_INLINE PyObject *call_through_hook(Dispatcher *self, PyObject *const *args,
                                                size_t nargsf, PyObject *kwnames) {
    PyObject *taken;
    PyObject *result =
        pijit_intercept(self->function, args, nargsf, kwnames, prepare, (PyObject *)self, &taken);
    if (taken) {
        result = attempt(self, pijit_items(taken), PyTuple_GET_SIZE(taken), 0);
        Py_DECREF(taken);
    }
    return result;
}

static PyObject *uninitialised(PyObject *self, PyObject *const *args, size_t nargsf,
                               PyObject *kwnames) {
    return PyErr_Format(PyExc_TypeError, "this %s is not initialised", Py_TYPE(self)->tp_name);
}

static PyObject *dispatch(PyObject *object, PyObject *const *args, size_t nargsf,
                          PyObject *kwnames) {
    Dispatcher *self = (Dispatcher *)object;
    PyThreadState *thread = PyThreadState_Get();
    StackState stack = pijit_stack_state(thread);
    if (UNLIKELY(stack == STACK_FULL))
        return pijit_call_on_new_stack(self->function, args, nargsf, kwnames);
    if (UNLIKELY(must_run_plain(self, thread, stack)))
        return PyObject_Vectorcall(self->function, args, nargsf, kwnames);

    PyCodeObject *code = (PyCodeObject *)code_of(self);
    Py_ssize_t given = PyVectorcall_NARGS(nargsf);
    int is_bound = !kwnames && given == code->co_argcount && !code->co_kwonlyargcount &&
                   !(code->co_flags & (CO_VARARGS | CO_VARKEYWORDS));
    PyObject *result = LIKELY(is_bound) ? attempt(self, args, given, 0)
                                        : bind_and_attempt(self, args, given, kwnames);
    if (UNLIKELY(result == &missed))
        result = call_through_hook(self, args, nargsf, kwnames);
    if (UNLIKELY(result == &missed || result == &declined))
        return PyObject_Vectorcall(self->function, args, nargsf, kwnames);
    return UNLIKELY(result && Py_IS_TYPE(result, &pijit_ContinueType)) ? pijit_finish(result)
                                                                       : result;
}

static PyObject *enter(PyObject *object, PyObject *const *args, size_t nargsf, PyObject *kwnames) {
    Dispatcher *self = (Dispatcher *)object;
    PyThreadState *thread = PyThreadState_Get();
    Py_ssize_t count = PyVectorcall_NARGS(nargsf);
    int is_plain = must_run_plain(self, thread, pijit_stack_state(thread));
    PyObject *result = is_plain ? &declined : attempt(self, args, count, 0);
    if (result != &missed && result != &declined)
        return result;
    PyObject *arguments = pijit_tuple(args, count);
    if (!arguments)
        return NULL;
    int is_ready = result == &missed ? prepare(object, arguments) : 0;
    if (is_ready)
        result = is_ready > 0 ? attempt(self, args, count, 0) : NULL;
    if (result == &missed || result == &declined)
        result = pijit_continue(self->fallback ? self->fallback : Py_None, arguments);
    Py_DECREF(arguments);
    return result;
}

static PyObject *bind_method(PyObject *self, PyObject *instance, PyObject *owner) {
    return is_set(instance) ? PyMethod_New(self, instance) : Py_NewRef(self);
}

static PyObject *dispatcher_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    /* A class written in Python does not inherit these flags even when it inherits their slots. */
    if (type->tp_call == PyVectorcall_Call) {
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
        if (type->tp_descr_get == bind_method)
            type->tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR;
    }
    Dispatcher *self = (Dispatcher *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->vectorcall = uninitialised;
    if (!(self->variants = PyTuple_New(0)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static int initialise(Dispatcher *self, PyObject *function, PyObject *miss, vectorcallfunc call) {
    if (self->miss) {
        PyErr_Format(PyExc_TypeError, "this %s is already initialised", Py_TYPE(self)->tp_name);
        return -1;
    }
    self->function = Py_XNewRef(function);
    self->miss = Py_NewRef(miss);
    self->vectorcall = call;
    return 0;
}

static int dispatcher_init(Dispatcher *self, PyObject *args, PyObject *kwargs) {
    PyObject *function, *miss;
    if (!PyArg_ParseTuple(args, "O!O:Dispatcher", &PyFunction_Type, &function, &miss))
        return -1;
    return initialise(self, function, miss, dispatch);
}

static int entry_init(Dispatcher *self, PyObject *args, PyObject *kwargs) {
    PyObject *miss;
    return PyArg_ParseTuple(args, "O:Entry", &miss) ? initialise(self, NULL, miss, enter) : -1;
}

static int dispatcher_traverse(Dispatcher *self, visitproc visit, void *arg) {
    Py_VISIT(self->function);
    Py_VISIT(self->variants);
    Py_VISIT(self->miss);
    Py_VISIT(self->noisy);
    Py_VISIT(self->fallback);
    Py_VISIT(self->dict);
    return 0;
}

static int dispatcher_clear(Dispatcher *self) {
    self->vectorcall = uninitialised;
    Py_CLEAR(self->function);
    Py_CLEAR(self->variants);
    Py_CLEAR(self->miss);
    Py_CLEAR(self->noisy);
    Py_CLEAR(self->fallback);
    Py_CLEAR(self->dict);
    return 0;
}

static void dispatcher_dealloc(Dispatcher *self) {
    PyObject_GC_UnTrack(self);
    if (self->weakrefs)
        PyObject_ClearWeakRefs((PyObject *)self);
    dispatcher_clear(self);
    Py_TYPE(self)->tp_free(self);
}

/* Drops the variants with these guards, and puts `added` first if there is one. */
static PyObject *replace_variants(Dispatcher *self, PyObject *guards, PyObject *added) {
    PyObject *kept = PyList_New(0);
    int status = !kept ? -1 : added ? PyList_Append(kept, added) : 0;
    for (Py_ssize_t i = 0; status == 0 && i < PyTuple_GET_SIZE(self->variants); i++) {
        PyObject *variant = PyTuple_GET_ITEM(self->variants, i);
        if (PyTuple_GET_ITEM(variant, GUARDS) != guards)
            status = PyList_Append(kept, variant);
    }
    PyObject *variants = status == 0 ? PyList_AsTuple(kept) : NULL;
    Py_XDECREF(kept);
    if (!variants)
        return NULL;
    Py_SETREF(self->variants, variants);
    Py_RETURN_NONE;
}

static PyObject *dispatcher_add(Dispatcher *self, PyObject *args) {
    PyObject *guards, *executable, *on_exit;
    if (!PyArg_ParseTuple(args, "O!OO:add", &pijit_GuardsType, &guards, &executable, &on_exit))
        return NULL;
    if (executable != Py_None && !PyObject_TypeCheck(executable, &pijit_ExecutableType))
        return PyErr_Format(PyExc_TypeError, "add() needs an Executable or None");
    PyObject *variant = PyTuple_Pack(4, guards, executable, on_exit, code_of(self));
    PyObject *result = variant ? replace_variants(self, guards, variant) : NULL;
    Py_XDECREF(variant);
    return result;
}

static PyObject *dispatcher_remove(Dispatcher *self, PyObject *guards) {
    return replace_variants(self, guards, NULL);
}

static PyMethodDef methods[] = {
    {"add", (PyCFunction)dispatcher_add, METH_VARARGS,
     "Adds a variant, to be tried first. One without an executable runs in CPython."},
    {"remove", (PyCFunction)dispatcher_remove, METH_O, "Drops the variant with these guards."},
    {NULL},
};

#define SHARED_MEMBERS                                                                             \
    {"plain", T_BOOL, offsetof(Dispatcher, plain)},                                                \
    {"strict", T_BOOL, offsetof(Dispatcher, strict)},                                              \
    {"noisy", T_OBJECT, offsetof(Dispatcher, noisy)}

static PyMemberDef dispatcher_members[] = {SHARED_MEMBERS, {NULL}};
static PyMemberDef entry_members[] = {
    SHARED_MEMBERS, {"fallback", T_OBJECT, offsetof(Dispatcher, fallback)}, {NULL}};

static PyGetSetDef properties[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict},
    {NULL},
};

#define SHARED_SLOTS                                                                               \
    .tp_basicsize = sizeof(Dispatcher),                                                            \
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE |                    \
                Py_TPFLAGS_HAVE_VECTORCALL,                                                        \
    .tp_vectorcall_offset = offsetof(Dispatcher, vectorcall),                                      \
    .tp_dictoffset = offsetof(Dispatcher, dict),                                                   \
    .tp_weaklistoffset = offsetof(Dispatcher, weakrefs),                                           \
    .tp_new = dispatcher_new,                                                                      \
    .tp_traverse = (traverseproc)dispatcher_traverse,                                              \
    .tp_clear = (inquiry)dispatcher_clear,                                                         \
    .tp_dealloc = (destructor)dispatcher_dealloc,                                                  \
    .tp_call = PyVectorcall_Call,                                                                  \
    .tp_methods = methods,                                                                         \
    .tp_getset = properties

static PyTypeObject DispatcherType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native.Dispatcher",
    .tp_doc = "Calls a function's native code where guards allow, and else the function.",
    .tp_init = (initproc)dispatcher_init,
    .tp_descr_get = bind_method,
    .tp_members = dispatcher_members,
    SHARED_SLOTS,
};

static PyTypeObject EntryType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pijit.runtime._native.Entry",
    .tp_doc = "Runs a loop's native code where guards allow, and else continues with `fallback`.",
    .tp_init = (initproc)entry_init,
    .tp_members = entry_members,
    SHARED_SLOTS,
};

static PyObject *fp_quiet(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(pijit_fp_quiet());
}

static PyObject *frames_left(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(pijit_frames_left(PyThreadState_Get()));
}

static PyMethodDef functions[] = {
    {"frames_left", frames_left, METH_NOARGS, "How many more frames the recursion limit allows."},
    {"fp_quiet", fp_quiet, METH_NOARGS,
     "Whether floating-point errors can only be warned of or ignored."},
    {NULL},
};

int pijit_front_init(PyObject *module) {
    int failed = pijit_quiet_init() < 0 || pijit_trampoline_init(module) < 0 ||
                 pijit_watch_init(module) < 0 ||
                 PyModule_AddType(module, &pijit_GuardsType) < 0 ||
                 PyModule_AddType(module, &DispatcherType) < 0 ||
                 PyModule_AddType(module, &EntryType) < 0 ||
                 PyModule_AddFunctions(module, functions) < 0;
    return failed ? -1 : 0;
}
