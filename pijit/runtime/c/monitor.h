/* The interpreted tier: what is counted while a decorated function has frames in CPython.

   Work is in nanoseconds by estimate. It comes from counts and sizes alone, so a program does the
   same work in every run. driver/tiering sets the costs and the thresholds. */
#ifndef PIJIT_MONITOR_H
#define PIJIT_MONITOR_H

#include "front.h"

#define RECENT_COUNTERS 64
#define RECENT_SITES 512

typedef struct {
    PyObject_HEAD
    PyObject *code, *globals;
    PyObject *on_hot;   /* called once `spent` reaches `threshold` */
    PyObject *stand_in; /* a function to run in place of the frame */
    PyObject *table;    /* of the function's unit, which takes the arguments and then the cells */
    PyObject *low_level; /* for SciPy's `_quad`, the LowLevelCallable of `integrands.c` */
    PyObject *callers;  /* by each place that calls it, the caller's own code and the code there */
    int64_t last_call;  /* the work of the last call that was counted whole */
    int64_t alone;      /* the work done in its own frames, and in the libraries that they call */
    int64_t cost, gain; /* of one call in CPython, and of one in native code */
    int64_t calls, spent, threshold; /* in CPython, with all that the function calls */
    int64_t outer_calls;             /* those that were not made from within another */
    int64_t most_calls;              /* after so many, too, `on_hot` is called */
    int64_t entered_at;              /* the work done when the outermost active call began */
    int kind, active;
    char is_root, is_installed, calls_back, is_callback;
    char needs_frames; /* its callers' frames are to be made before its unit runs */
    int extra_frames;  /* how many more times they have lately been made than it was called */
} FunctionCounter;

/* Serves one decorated function, and all that runs beneath it. */
typedef struct {
    PyObject_HEAD
    PyObject *counters; /* a dict, by the address of the code */
    PyObject *meet;     /* makes the counter of a function; NULL if no frame is to be seen */
    PyObject *weak_references;
    int64_t work;       /* done by CPython */
    int64_t attributed; /* the part of that which is in some function's `alone` */
    int64_t saved;      /* by the units that the hook has run */
    int64_t overhead;   /* of the hook */
    int64_t program_frames, library_frames;
    char is_closed;  /* the program could notice the hook, so nothing beneath is seen */
    char is_waiting; /* the decorated function's own frame is to be counted, whatever that costs */
    FunctionCounter *recent[RECENT_COUNTERS]; /* borrowed from `counters`, which only grows */
    struct {
        void *position, *callee;
    } sites[RECENT_SITES]; /* the calls that are known to have been noted */
} Monitor;

/* Where one thread stands. It owns its reference to the monitor. */
typedef struct {
    Monitor *monitor;
    FunctionCounter *running; /* of the program's innermost frame */
    int64_t epoch; /* the work done when the innermost counted frame began or was resumed */
    int depth;
    char is_on, in_library;
} Context;

/* monitor_types.c */

extern PyTypeObject pijit_MonitorType, pijit_FunctionCounterType;
int pijit_monitor_init(PyObject *module);

/* monitor.c */

/* A monitor of NULL leaves the thread's frames unseen. The second is given what the first gave. */
Context pijit_enter_monitor(PyObject *monitor);
void pijit_leave_monitor(Context outer);
/* Adds to the work of this thread's monitor. Gives that monitor, or a spare one, and the epoch. */
Monitor *pijit_count(int64_t work, int64_t *epoch);
void pijit_start_epoch(void);
/* Puts the hook back, if it was lifted for its cost and that has since been earned. */
void pijit_review_hook(void);
/* Calls pijit's own Python from the midst of the program. Gives None if there is no room to. */
PyObject *pijit_call_unseen(PyObject *callable, PyObject *first, PyObject *second);
PyObject *pijit_monitor_frame(PyThreadState *thread, struct _PyInterpreterFrame *frame,
                              int throwing, _PyFrameEvalFunction evaluate);
/* Serves a call from native code with the callee's unit. Gives a result, or the rest of the call to
   run beneath the callers' frames, or NULL with no error if there is no such unit. The `waiting`
   call is NULL if those frames have been made, and else they are made `*times_made` times. */
PyObject *pijit_call_natively(void *waiting, const int *times_made, PyObject *callee,
                              PyObject **args, Py_ssize_t count, PyObject *kwnames);

/* counters.c */

int pijit_counters_init(PyObject *module);

/* integrands.c */

/* Makes the frame's call of SciPy's `_quad` with the LowLevelCallable, which stands for the unit of
   the function that it was given. Counts the unit's calls. Gives NULL with no error if it
   cannot. */
PyObject *pijit_integrate(struct _PyInterpreterFrame *frame, PyObject *callable, PyObject *table,
                          int64_t *calls);
int pijit_integrands_init(PyObject *module);

/* dispatch.c */

/* Runs the table's native code, compiling on a miss. Gives NULL with no error if CPython must. */
PyObject *pijit_try_unit(PyObject *table, PyObject *const *arguments, Py_ssize_t count);
/* The same for a function's own arguments, with no compile, and with an exit's tail call unmade. */
PyObject *pijit_call_unit(PyObject *table, void *waiting, PyObject *function, PyObject *const *args,
                          Py_ssize_t given, PyObject *kwnames);

#endif
