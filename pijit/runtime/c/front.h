/* What the files on the way into a compiled call share: guards, dispatch, the hook, the stack. */
#ifndef PIJIT_FRONT_H
#define PIJIT_FRONT_H

#include "pijit.h"

/* quiet.c */

int pijit_quiet_init(void);

static inline int pijit_is_text(PyObject *value, const char *text) {
    return value && PyUnicode_Check(value) && !PyUnicode_CompareWithASCIIString(value, text);
}

/* conditions.c */

enum { SPECIAL_ERRORS_IGNORED = 1, MEMORY_UNLIMITED = 2, FFT_BACKEND_IS_OWN = 4 };

/* All native code needs this, since folded constants and inlined routines assume it. Any other
   direction moves one of these sums. */
static inline int pijit_rounds_to_nearest(void) {
    static const volatile double one = 1, tiny = 0x1p-60;
    return one + tiny == one - tiny;
}

/* It may run the collector, so no borrowed reference outlasts it. */
int pijit_conditions_hold(int conditions);

/* hook.c */

/* Adds to the count of the hook's users, which is installed while there are any. */
void pijit_use_hook(int change);

/* Is shown a frame's arguments before it starts. Gives 0 to let CPython run the frame, 1 to take
   the call over, or -1 with an error set. */
typedef int (*FrameDecision)(PyObject *context, PyObject *arguments);

/* Calls a Python function with the hook armed for its frame. If the call is taken over, sets
   `*taken` to a new tuple of the arguments and gives NULL with no error set. */
PyObject *pijit_intercept(PyObject *function, PyObject *const *args, size_t nargsf,
                          PyObject *kwnames, FrameDecision decide, PyObject *context,
                          PyObject **taken);

/* interpreter.c */

/* Whether a call is better left to CPython: the recursion limit is too near for an exit, or, unless
   it is `strict`, something expects to see every line or Python is shutting down. */
int pijit_needs_interpreter(PyThreadState *thread, int strict);

/* Finds the fields that move between patch releases. Gives -1 with an error set. */
int pijit_interpreter_init(void);

/* Between these, no signal handler or pending call runs. Those that came meanwhile run at the next
   look for them, and so in the program's own code. The second is given what the first gave. */
int pijit_hold_signals(void);
void pijit_release_signals(int is_held);
int pijit_holds_signals(void);

/* For another thread to call, without the GIL, for as long as a call that it added is pending. */
void pijit_wake(PyThreadState *main_thread, int is_computing);

/* Makes a call as if the thread had no frames yet. */
PyObject *pijit_call_first(PyObject *callable);

/* What CPython believes about the C stack: a budget on 3.12 and 3.13, addresses from 3.14. */
typedef struct {
    int budget;
    uintptr_t top, soft_limit, hard_limit;
} StackLimits;

int pijit_stack_budget_is_low(PyThreadState *thread);
StackLimits pijit_move_stack_limits(PyThreadState *thread, char *low, size_t size);
void pijit_restore_stack_limits(PyThreadState *thread, StackLimits limits);

/* stack.c */

typedef enum {
    STACK_ROOMY,
    STACK_BORROWED, /* on an extra segment, where a deep recursion goes on in CPython */
    STACK_FULL,
} StackState;

StackState pijit_stack_state(PyThreadState *thread);
PyObject *pijit_call_on_new_stack(PyObject *callable, PyObject *const *args, size_t nargsf,
                                  PyObject *kwnames);
/* Makes the call on a new stack if the thread's own is too small for the compiler. */
PyObject *pijit_call_with_room(PyObject *callable, PyObject *argument);

/* ticks.c */

extern PyMethodDef pijit_tick_functions[];

/* watch.c */

int pijit_watch_init(PyObject *module);

/* trampoline.c */

extern PyTypeObject pijit_ContinueType;

PyObject *pijit_continue(PyObject *callable, PyObject *arguments);
/* Makes tail calls until the result is not a Continue. Steals `result`, which may be NULL. */
PyObject *pijit_finish(PyObject *result);
int pijit_trampoline_init(PyObject *module);

static inline int is_set(PyObject *attribute) { return attribute && attribute != Py_None; }

static inline PyObject *pijit_tuple(PyObject *const *items, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++)
        PyTuple_SET_ITEM(tuple, i, Py_NewRef(items[i]));
    return tuple;
}

static inline PyObject **pijit_items(PyObject *tuple) { return ((PyTupleObject *)tuple)->ob_item; }

#endif
