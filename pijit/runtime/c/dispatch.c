/* The warm call: binds arguments, finds the variant whose guards hold and runs its native code. */
#include "dispatch.h"

#include "monitor.h"

#include <frameobject.h>

/* Python frames that the compiler may need. */
#define FRAMES_TO_COMPILE 200
/* Another thread may change what a new variant rests on before it is tried, but not for ever. */
#define MISSES_PER_CALL 8

/* What `attempt` gives in place of a result. They are never counted or looked into. */
static PyObject missed, declined;

static inline int fits(CallTable *self, PyObject *const *variant, PyObject *const *arguments,
                       Py_ssize_t count, PyObject **registers) {
    Guards *guards = (Guards *)variant[GUARDS];
    return variant[CODE] == code_of(self) && count >= guards->argument_count &&
           pijit_first_failure(&guards->all, arguments, registers) < 0;
}

static Py_NO_INLINE PyObject *leave(PyObject *on_exit, PyObject *exit, PyObject *const *arguments,
                                    Py_ssize_t count) {
    PyObject *tuple = pijit_tuple(arguments, count);
    /* Until the frames are rebuilt, a signal's exception would miss their handlers. */
    int is_held = pijit_hold_signals();
    Context outer = pijit_enter_monitor(NULL);
    PyObject *result = tuple ? PyObject_CallFunctionObjArgs(on_exit, exit, tuple, NULL) : NULL;
    pijit_leave_monitor(outer);
    pijit_start_epoch();
    pijit_release_signals(is_held);
    Py_XDECREF(tuple);
    Py_DECREF(exit);
    return result;
}

/* An error that leaves with no exit, as Ctrl-C in a kernel does, has met no frame of the function.
   One is made up for the traceback, at the function's first line. */
static Py_NO_INLINE void name_in_traceback(PyCodeObject *code) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    const char *file = PyUnicode_AsUTF8(code->co_filename);
    const char *name = file ? PyUnicode_AsUTF8(code->co_name) : NULL;
    PyCodeObject *empty = name ? PyCode_NewEmpty(file, name, code->co_firstlineno) : NULL;
    PyObject *globals = empty ? PyDict_New() : NULL;
    PyFrameObject *frame = globals ? PyFrame_New(PyThreadState_Get(), empty, globals, NULL) : NULL;
    PyErr_Restore(type, error, traceback); /* which drops any error of the lines above */
    if (frame)
        PyTraceBack_Here(frame);
    Py_XDECREF(frame);
    Py_XDECREF(globals);
    Py_XDECREF(empty);
}

static Py_NO_INLINE PyObject *run_monitored(PyObject *monitor, PyObject *executable, Call *call,
                                            PyObject *const *inputs) {
    Context outer = pijit_enter_monitor(monitor);
    PyObject *result = pijit_run(executable, call, inputs);
    pijit_leave_monitor(outer);
    return result;
}

static inline PyObject *run(CallTable *self, PyObject *const *variant, PyObject *const *arguments,
                            Py_ssize_t count, PyObject *const *registers, void *waiting) {
    Guards *guards = (Guards *)variant[GUARDS];
    Py_ssize_t input_count = guards->input_count;
    /* Owned, because code that the executable calls may rebind whatever they were loaded from. */
    PyObject *inputs[input_count + 1];
    for (Py_ssize_t i = 0; i < input_count; i++)
        inputs[i] = Py_NewRef(registers[guards->inputs[i]]);
    Call call;
    call.guards = (PyObject *)guards;
    call.arguments = arguments;
    call.input_count = input_count;
    call.waiting = waiting;
    PyObject *result = UNLIKELY(guards->calls_python) && self->monitor
                           ? run_monitored(self->monitor, variant[EXECUTABLE], &call, inputs)
                           : pijit_run(variant[EXECUTABLE], &call, inputs);
    for (Py_ssize_t i = 0; i < input_count; i++)
        Py_DECREF(inputs[i]);
    if (UNLIKELY(result && Py_IS_TYPE(result, &pijit_ExitType)))
        return leave(variant[ON_EXIT], result, arguments, count);
    if (UNLIKELY(!result) && PyCode_Check(variant[CODE]))
        name_in_traceback((PyCodeObject *)variant[CODE]);
    return result;
}

static Py_NO_INLINE PyObject *report_noise(CallTable *self) {
    if (!is_set(self->noisy))
        return &declined;
    PyObject *noisy = Py_NewRef(self->noisy), *result = PyObject_CallNoArgs(noisy);
    Py_DECREF(noisy);
    Py_XDECREF(result);
    return result ? &declined : NULL;
}

/* Runs the newest variant that fits. With `dry` set it gives None in place of running it. */
static inline Py_ALWAYS_INLINE PyObject *attempt_from(void *waiting, CallTable *self,
                                                      PyObject *const *arguments, Py_ssize_t count,
                                                      int dry) {
    PyObject *variants = Py_NewRef(self->variants), *result = &missed;
    for (Py_ssize_t i = 0; result == &missed && i < PyTuple_GET_SIZE(variants); i++) {
        PyObject **variant = pijit_items(PyTuple_GET_ITEM(variants, i));
        PyObject *registers[((Guards *)variant[GUARDS])->register_count + 1];
        int is_met = meets_conditions((Guards *)variant[GUARDS]); /* before registers borrow */
        if (!fits(self, variant, arguments, count, registers))
            continue;
        if (variant[EXECUTABLE] == Py_None)
            result = &declined;
        else if (UNLIKELY(!is_met))
            result = report_noise(self);
        else
            result = dry ? Py_NewRef(Py_None)
                         : run(self, variant, arguments, count, registers, waiting);
    }
    Py_DECREF(variants);
    return result;
}

#define attempt(...) attempt_from(NULL, __VA_ARGS__)

/* Compiles until a variant fits. Gives 1 if native code can run, 0 if not, or -1 on an error. */
static int prepare(PyObject *context, PyObject *arguments) {
    CallTable *self = (CallTable *)context;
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
        /* The compiler would take a signal's exception for a fault of its own, and drop it. */
        int is_held = pijit_hold_signals();
        /* `miss` is given the table, so that it need not hold it and make a cycle. */
        PyObject *miss = PyMethod_New(self->miss, (PyObject *)self);
        Context outer = pijit_enter_monitor(NULL);
        PyObject *answer = miss ? pijit_call_with_room(miss, arguments) : NULL;
        pijit_leave_monitor(outer);
        Py_XDECREF(miss);
        pijit_release_signals(is_held);
        int again = answer ? PyObject_IsTrue(answer) : -1;
        Py_XDECREF(answer);
        if (again <= 0)
            return again;
    }
    return 0;
}

static inline int must_run_plain(CallTable *self, PyThreadState *thread, StackState stack) {
    return self->plain || stack != STACK_ROOMY || pijit_needs_interpreter(thread, self->strict);
}

/* Whether the arguments are the parameters as they stand. */
static inline int is_bound(PyCodeObject *code, Py_ssize_t given, PyObject *kwnames) {
    return !kwnames && given == code->co_argcount && !code->co_kwonlyargcount &&
           !(code->co_flags & (CO_VARARGS | CO_VARKEYWORDS));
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

/* Binds keywords and defaults. Whatever is wrong or rare counts as a miss, and CPython binds it.
   A unit, whose table has no function, takes the cells after the arguments. */
static Py_NO_INLINE PyObject *bind_and_attempt(CallTable *self, void *waiting, PyObject *function,
                                               PyObject *const *args, Py_ssize_t given,
                                               PyObject *kwnames) {
    PyCodeObject *code = (PyCodeObject *)PyFunction_GET_CODE(function);
    int cells = self->function ? 0 : code->co_nfreevars;
    Py_ssize_t named = code->co_argcount + code->co_kwonlyargcount, count = named;
    Py_ssize_t positional = Py_MIN(given, code->co_argcount);
    PyObject *bound[named + cells + 2], *extra_keywords = NULL, *result = &missed;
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
        if (!bound[i] && !(bound[i] = Py_XNewRef(default_of(function, code, i))))
            goto done;
    for (int i = 0; i < cells; i++)
        bound[count++] = Py_NewRef(PyTuple_GET_ITEM(PyFunction_GET_CLOSURE(function), i));
    result = attempt_from(waiting, self, bound, count, 0);
    goto done;
failed:
    result = NULL;
done:
    for (Py_ssize_t i = 0; i < count; i++)
        Py_XDECREF(bound[i]);
    return result;
}

/* A call that is left to CPython is taken too if it is to be monitored, and is then made again. */
static int decide(PyObject *context, PyObject *arguments) {
    int is_ready = prepare(context, arguments);
    return is_ready ? is_ready : ((CallTable *)context)->monitor != NULL;
}

static Py_NO_INLINE PyObject *run_in_cpython(CallTable *self, PyObject *const *args, size_t nargsf,
                                             PyObject *kwnames) {
    if (!self->monitor)
        return PyObject_Vectorcall(self->function, args, nargsf, kwnames);
    Context outer = pijit_enter_monitor(self->monitor);
    PyObject *result = PyObject_Vectorcall(self->function, args, nargsf, kwnames);
    pijit_leave_monitor(outer);
    return result;
}

static Py_NO_INLINE PyObject *finish_in_cpython(CallTable *self, PyObject *rest) {
    if (!self->monitor)
        return pijit_finish(rest);
    Context outer = pijit_enter_monitor(self->monitor);
    PyObject *result = pijit_finish(rest);
    pijit_leave_monitor(outer);
    return result;
}

static Py_NO_INLINE PyObject *call_through_hook(CallTable *self, PyObject *const *args,
                                                size_t nargsf, PyObject *kwnames) {
    PyObject *taken;
    PyObject *result =
        pijit_intercept(self->function, args, nargsf, kwnames, decide, (PyObject *)self, &taken);
    if (taken) {
        result = attempt(self, pijit_items(taken), PyTuple_GET_SIZE(taken), 0);
        Py_DECREF(taken);
    }
    return result;
}

PyObject *pijit_dispatch(PyObject *object, PyObject *const *args, size_t nargsf,
                         PyObject *kwnames) {
    CallTable *self = (CallTable *)object;
    PyThreadState *thread = PyThreadState_Get();
    StackState stack = pijit_stack_state(thread);
    if (UNLIKELY(stack == STACK_FULL))
        return pijit_call_on_new_stack(self->function, args, nargsf, kwnames);
    if (UNLIKELY(must_run_plain(self, thread, stack)))
        return stack == STACK_ROOMY && !pijit_needs_interpreter(thread, self->strict)
                   ? run_in_cpython(self, args, nargsf, kwnames)
                   : PyObject_Vectorcall(self->function, args, nargsf, kwnames);

    Py_ssize_t given = PyVectorcall_NARGS(nargsf);
    PyObject *result = LIKELY(is_bound((PyCodeObject *)code_of(self), given, kwnames))
                           ? attempt(self, args, given, 0)
                           : bind_and_attempt(self, NULL, self->function, args, given, kwnames);
    if (UNLIKELY(result == &missed))
        result = call_through_hook(self, args, nargsf, kwnames);
    if (UNLIKELY(result == &missed || result == &declined))
        return run_in_cpython(self, args, nargsf, kwnames);
    int is_unfinished = result && Py_IS_TYPE(result, &pijit_ContinueType);
    return UNLIKELY(is_unfinished) ? finish_in_cpython(self, result) : result;
}

/* Gives `declined` if CPython must serve. */
static PyObject *try_entry(CallTable *self, PyObject *const *args, Py_ssize_t count) {
    PyThreadState *thread = PyThreadState_Get();
    int is_plain = must_run_plain(self, thread, pijit_stack_state(thread));
    PyObject *result = is_plain ? &declined : attempt(self, args, count, 0);
    if (LIKELY(result != &missed))
        return result;
    PyObject *arguments = pijit_tuple(args, count);
    int is_ready = arguments ? prepare((PyObject *)self, arguments) : -1;
    Py_XDECREF(arguments);
    result = is_ready > 0 ? attempt(self, args, count, 0) : is_ready ? NULL : &declined;
    return result == &missed ? &declined : result;
}

PyObject *pijit_try_unit(PyObject *table, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *result = try_entry((CallTable *)table, arguments, count);
    return result == &declined ? NULL : pijit_finish(result);
}

PyObject *pijit_call_unit(PyObject *table, void *waiting, PyObject *function, PyObject *const *args,
                          Py_ssize_t given, PyObject *kwnames) {
    CallTable *self = (CallTable *)table;
    PyThreadState *thread = PyThreadState_Get();
    if (must_run_plain(self, thread, pijit_stack_state(thread)))
        return NULL;
    PyCodeObject *code = (PyCodeObject *)PyFunction_GET_CODE(function);
    PyObject *result = is_bound(code, given, kwnames) && !code->co_nfreevars
                           ? attempt_from(waiting, self, args, given, 0)
                           : bind_and_attempt(self, waiting, function, args, given, kwnames);
    return result == &missed || result == &declined ? NULL : result;
}

static PyObject *enter(CallTable *self, PyObject *const *args, Py_ssize_t count) {
    PyObject *result = try_entry(self, args, count);
    if (result != &declined)
        return result;
    PyObject *arguments = pijit_tuple(args, count);
    result = arguments ? pijit_continue(self->fallback ? self->fallback : Py_None, arguments) : NULL;
    Py_XDECREF(arguments);
    return result;
}

/* The steps on either side hold signals, and native code answers them. */
PyObject *pijit_enter(PyObject *object, PyObject *const *args, size_t nargsf, PyObject *kwnames) {
    int was_held = pijit_holds_signals();
    pijit_release_signals(was_held);
    PyObject *result = enter((CallTable *)object, args, PyVectorcall_NARGS(nargsf));
    if (was_held)
        pijit_hold_signals();
    return result;
}
