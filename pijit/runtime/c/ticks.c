/* The clock of `pijit run`, and the trace function with which it waits for a loop's next iteration.

   A program must meet neither. So a tick is a pending call that a thread of our own asks for, where
   a signal could reach a handler, a mask or a wake-up descriptor of the program's. The trace
   function is in C, so `sys.gettrace` shows none and no frame's locals are copied. */
#include "front.h"

#include <stdatomic.h>

#define SECOND 1000000000
/* Python frames that a tick may need, to import the compiler. */
#define FRAMES_TO_TICK 200

static struct {
    PyObject *on_tick;
    long period; /* in nanoseconds of the main thread's processor time */
    ThreadClock clock;
    PyThreadState *main_thread;
    pid_t process; /* the one in which `thread` runs, or 0 */
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t stopped;
    int is_stopping, frames_left_at_fork;
    atomic_int is_pending;
} ticker = {.mutex = PTHREAD_MUTEX_INITIALIZER, .stopped = PTHREAD_COND_INITIALIZER};

static PyObject *traced_frame, *on_line;

/* Gives -1 with an error set. A handler that ran inside the callback would be in the wrong frame,
   and its exception would be taken for a fault of ours. */
static int call_back(PyObject *callback, PyFrameObject *frame, PyObject *extra) {
    if (pijit_frames_left(PyThreadState_Get()) < FRAMES_TO_TICK)
        return 0;
    int is_held = pijit_hold_signals();
    Py_INCREF(callback);
    PyObject *result = PyObject_CallFunctionObjArgs(callback, frame, extra, NULL);
    Py_DECREF(callback);
    pijit_release_signals(is_held);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static int tick(void *unused) {
    atomic_store(&ticker.is_pending, 0);
    PyFrameObject *frame = ticker.process == getpid() ? PyEval_GetFrame() : NULL;
    return frame ? call_back(ticker.on_tick, frame, NULL) : 0;
}

static void *keep_time(void *unused) {
    int64_t due = pijit_thread_time(ticker.clock) + ticker.period;
    pthread_mutex_lock(&ticker.mutex);
    while (!ticker.is_stopping) {
        int64_t wake_at = pijit_time_on(CLOCK_REALTIME) + ticker.period;
        struct timespec until = {wake_at / SECOND, wake_at % SECOND};
        pthread_cond_timedwait(&ticker.stopped, &ticker.mutex, &until);
        int64_t used = pijit_thread_time(ticker.clock);
        int is_due = used >= due;
        if (is_due) {
            due = Py_MAX(due + ticker.period, used + ticker.period / 2);
            if (!atomic_exchange(&ticker.is_pending, 1) && Py_AddPendingCall(tick, NULL) < 0)
                atomic_store(&ticker.is_pending, 0);
        }
        if (is_due || atomic_load(&ticker.is_pending))
            pijit_wake(ticker.main_thread, is_due);
    }
    pthread_mutex_unlock(&ticker.mutex);
    return NULL;
}

static int start_thread(void) {
    ticker.is_stopping = 0;
    int error = pijit_start_thread(&ticker.thread, keep_time, NULL);
    ticker.process = error ? 0 : getpid();
    return error;
}

static void stop_thread(void) {
    if (ticker.process == getpid()) {
        pthread_mutex_lock(&ticker.mutex);
        ticker.is_stopping = 1;
        pthread_cond_signal(&ticker.stopped);
        pthread_mutex_unlock(&ticker.mutex);
        pthread_join(ticker.thread, NULL);
    }
    ticker.process = 0;
}

static PyObject *start_ticks(PyObject *module, PyObject *args) {
    PyObject *callback;
    stop_thread();
    if (!PyArg_ParseTuple(args, "Ol:start_ticks", &callback, &ticker.period))
        return NULL;
    ticker.main_thread = PyThreadState_Get();
    if ((errno = pijit_find_thread_clock(&ticker.clock)) || (errno = start_thread()))
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_XSETREF(ticker.on_tick, Py_NewRef(callback));
    Py_RETURN_NONE;
}

static PyObject *stop_ticks(PyObject *module, PyObject *unused) {
    stop_thread();
    Py_CLEAR(ticker.on_tick);
    Py_RETURN_NONE;
}

/* From 3.12 a fork warns if the process has several threads, which it may count after the last
   handler has run. So the thread is started again only once the forking frame goes on. */
static int resume_after_fork(void *process) {
    if (!ticker.on_tick || ticker.process || (intptr_t)process != getpid())
        return 0;
    if (pijit_frames_left(PyThreadState_Get()) < ticker.frames_left_at_fork)
        Py_AddPendingCall(resume_after_fork, process);
    else
        start_thread();
    return 0;
}

static PyObject *before_fork(PyObject *module, PyObject *unused) {
    if (PyThreadState_Get() == ticker.main_thread && ticker.process == getpid()) {
        stop_thread();
        ticker.frames_left_at_fork = pijit_frames_left(ticker.main_thread);
        Py_AddPendingCall(resume_after_fork, (void *)(intptr_t)getpid());
    }
    Py_RETURN_NONE;
}

static int trace(PyObject *unused, PyFrameObject *frame, int event, PyObject *argument) {
    if ((PyObject *)frame != traced_frame || (event != PyTrace_LINE && event != PyTrace_RETURN))
        return 0;
    return call_back(on_line, frame, event == PyTrace_RETURN ? Py_True : Py_False);
}

static PyObject *start_tracing(PyObject *module, PyObject *args) {
    PyObject *frame, *callback;
    if (!PyArg_ParseTuple(args, "O!O:start_tracing", &PyFrame_Type, &frame, &callback))
        return NULL;
    Py_XSETREF(traced_frame, Py_NewRef(frame));
    Py_XSETREF(on_line, Py_NewRef(callback));
    if (!PyThreadState_Get()->c_tracefunc)
        PyEval_SetTrace(trace, NULL);
    Py_RETURN_NONE;
}

static PyObject *stop_tracing(PyObject *module, PyObject *unused) {
    if (PyThreadState_Get()->c_tracefunc == trace)
        PyEval_SetTrace(NULL, NULL);
    Py_CLEAR(traced_frame);
    Py_CLEAR(on_line);
    Py_RETURN_NONE;
}

PyMethodDef pijit_tick_functions[] = {
    {"start_ticks", start_ticks, METH_VARARGS,
     "Has this thread call back with its frame, each time that it has computed for so long."},
    {"stop_ticks", stop_ticks, METH_NOARGS, NULL},
    {"before_fork", before_fork, METH_NOARGS, "Stops the ticks until the fork is over."},
    {"start_tracing", start_tracing, METH_VARARGS,
     "Calls back at each line of one frame, with the frame and whether it is returning."},
    {"stop_tracing", stop_tracing, METH_NOARGS, NULL},
    {NULL},
};
