/* What every C file of the extension shares. pijit/abi.py mirrors the layouts. */
#ifndef PIJIT_H
#define PIJIT_H

/* CPython's internal headers include windows.h, whose macros would take many plain names. */
#define WIN32_LEAN_AND_MEAN
#define NOGDI
#define NOUSER

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#ifdef Py_GIL_DISABLED
#error "pijit needs the GIL: generated code counts references, and free lists are shared, under it"
#endif

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL pijit_array_api
#define PY_UFUNC_UNIQUE_SYMBOL pijit_ufunc_api
#ifndef PIJIT_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#define NO_IMPORT_UFUNC
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>
#include <numpy/npy_math.h>
#include <numpy/ufuncobject.h>
#include <stddef.h>
#include <stdint.h>

#include "system.h"

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#define SPARE_BUFFERS 8
#define HELD_STREAMS 4

/* A np.random.Generator whose lock is held, and its bit generator's state. */
typedef struct {
    PyObject *generator, *lock;
    void *state;
} Stream;

/* The state of one run of an executable. The caller sets `guards`, `arguments` and
   `input_count`, and pijit_run sets the rest. */
typedef struct Call {
    int fp_kinds; /* NPY_FPE_* errors seen and not yet reported */
    int spare_count;
    PyObject *const *objects;   /* the executable's table of constant objects */
    PyObject *guards;           /* NULL when an executable is called directly */
    PyObject *const *arguments; /* what the guards were tested on */
    PyObject *const *inputs;    /* borrowed: the caller keeps them alive for the whole run */
    int64_t polled_at;          /* the clock at the last poll, or 0 */
    int stream_count;
    unsigned yields;            /* pijit_yields on entry, or after the last poll */
    Stream streams[HELD_STREAMS];
    uint64_t input_filter; /* a Bloom filter of the inputs, which is full until it is first needed */
    struct Buffer *spares[SPARE_BUFFERS]; /* big buffers kept for reuse until the run ends */
    int64_t unpolled_work;                /* of the kernels since a loop last paused */
    Py_ssize_t input_count;               /* with those that only the guards need */
    PyObject *inspection;                 /* the frames, if a callee has had them rebuilt */
    PyThreadState *released;              /* set while a loop runs without the GIL */
    void *waiting;                        /* its caller, if that is a unit that made no frames */
    struct StructHeap *structs;           /* NULL until the first struct is made */
} Call;

/* What an executable gives when it hands over to CPython. */
typedef struct {
    PyObject_HEAD
    Py_ssize_t number;
    PyObject *values; /* a tuple */
    PyObject *error;  /* an exception to throw, or None */
    PyObject *inspection; /* that of the call, or None */
} Exit;

extern PyTypeObject pijit_ExitType, pijit_ExecutableType;

/* Gives the result, an Exit, or NULL with an error set. */
PyObject *pijit_run(PyObject *executable, Call *call, PyObject *const *inputs);

/* These stand for a call of `entry`, and of pijit_poll, while `explain` samples some thread. */
extern int pijit_is_sampling;
PyObject *pijit_run_sampled(PyObject *(*entry)(Call *, PyObject *const *), Call *call);
int pijit_poll_sampled(Call *call);

/* Lets generated code use a function or object by name. Gives -1 with an error set on failure. */
int pijit_export(const char *name, void *address);

/* These compare dtypes without allocating. The offsets of fields do not count. */
int pijit_is_same_dtype(PyArray_Descr *a, PyArray_Descr *b);
int pijit_is_date_of(PyObject *value, PyArray_Descr *dtype);

/* Whether an object is an exact ndarray of this type number and rank, not swapped. */
static inline int pijit_is_array(PyObject *object, int type_number, int ndim) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_CheckExact(object) || PyArray_NDIM(array) != ndim)
        return 0;
    PyArray_Descr *descr = PyArray_DESCR(array);
    return descr->type_num == type_number && PyArray_ISNBO(descr->byteorder) &&
           !PyDataType_METADATA(descr);
}

/* Whether an array has these sizes, where -1 is any, and its axes in this order with the last
   `dense` of them packed. */
static inline int pijit_is_laid_out(PyArrayObject *array, npy_intp dense, const npy_intp *shape,
                                    const npy_intp *order) {
    int ndim = PyArray_NDIM(array), is_empty = 0, is_ordered = 1;
    npy_intp packed = PyArray_ITEMSIZE(array), inner = 0;
    for (int rank = ndim - 1; rank >= 0; rank--) {
        int axis = (int)order[rank];
        npy_intp size = PyArray_DIM(array, axis), stride = PyArray_STRIDE(array, axis);
        if (shape[axis] >= 0 && shape[axis] != size)
            return 0;
        is_empty |= !size;
        if (size != 1) {
            is_ordered &= rank < ndim - dense || stride == packed;
            is_ordered &= !stride || Py_ABS(stride) >= inner;
            inner = stride ? Py_ABS(stride) : inner;
        }
        packed *= size;
    }
    return is_empty || is_ordered;
}

/* As ir.types.may_write, for an array that is laid out in this order. */
static inline int pijit_may_write(PyArrayObject *array, npy_intp dense, const npy_intp *order) {
    int ndim = PyArray_NDIM(array), is_empty = 0, is_apart = 1;
    npy_intp reach = PyArray_ITEMSIZE(array);
    for (int rank = dense == ndim ? -1 : ndim - 1; rank >= 0; rank--) {
        npy_intp size = PyArray_DIM(array, order[rank]);
        npy_intp stride = Py_ABS(PyArray_STRIDE(array, order[rank]));
        is_empty |= !size;
        is_apart &= size == 1 || stride >= reach;
        reach += stride * (size - 1);
    }
    return PyArray_ISWRITEABLE(array) && (is_empty || is_apart);
}

/* The last ndarray in an array's chain of bases. */
static inline PyArrayObject *pijit_root_array(PyArrayObject *array) {
    while (PyArray_BASE(array) && PyArray_Check(PyArray_BASE(array)))
        array = (PyArrayObject *)PyArray_BASE(array);
    return array;
}

/* As ir.types.is_mapped. */
static inline int pijit_is_mapped(PyArrayObject *array) {
    PyArrayObject *root = pijit_root_array(array);
    if (PyArray_CHKFLAGS(root, NPY_ARRAY_OWNDATA))
        return 0;
    return !PyArray_BASE(root) || !PyBytes_CheckExact(PyArray_BASE(root));
}

/* What an instance's dict holds or would hold, borrowed, or NULL with no error. `hint` remembers
   where it was among the instance's values. */
PyObject *pijit_own_attribute(PyObject *owner, PyObject *name, int *hint);

/* Counts the times that native code has let Python run: in a call, a signal handler or another
   thread. The GIL protects it. */
extern unsigned pijit_yields;

static inline void pijit_retake_gil(PyThreadState *state) {
    PyEval_RestoreThread(state);
    pijit_yields++;
}

static inline void pijit_hold_gil(Call *call) {
    if (UNLIKELY(call->released))
        pijit_retake_gil(call->released);
    call->released = NULL;
}

/* Whether the error that is set has passed through a function of the program's own. */
int pijit_error_is_programs(void);

/* As `ErrorMode` in pijit/abi.py. Asking may run Python code. */
enum { MODE_TRAPS = 1, MODE_UNDERFLOW = 2, MODE_CALLBACKS = 4 };
int pijit_error_mode(void);
/* The NPY_FPE_* errors that np.errstate does not ignore. */
int pijit_reported_errors(void);
/* Whether the running code has traps, which alone deal with its floating-point errors. */
int pijit_has_traps(const Call *call);
/* How many more frames the recursion limit allows. */
int pijit_frames_left(PyThreadState *thread);
void pijit_add_frames_left(PyThreadState *thread, int count);
int pijit_recheck(Call *call);
int pijit_poll(Call *call);
/* Whether a program could tell if this object outlived its last reference. Only the first hundred
   or so of the objects that would die with it are looked at. */
int pijit_is_watched(PyObject *object);
/* Whether such an object is now alive only because it is an input. */
int pijit_holds_a_dead_input(Call *call);
/* Whether looking the key up in a dict or set runs no Python. */
int pijit_is_plain_lookup(PyObject *table, PyObject *key);
/* Runs signal handlers and pending calls, and raises what another thread has asked this one to.
   Gives -1 with an error set, or 0. */
int pijit_take_interrupts(void);
/* Set by a store that may close a cycle, until that function next offers a collection. */
extern int pijit_may_have_cycles;

extern PyMethodDef pijit_page_functions[];

/* Each adds its types and exports, and gives -1 with an error set on failure. */
int pijit_native_init(PyObject *module);
int pijit_front_init(PyObject *module);
int pijit_math_init(PyObject *module);
int pijit_stack_samples_init(PyObject *module);
int pijit_pool_init(PyObject *module);

#endif
