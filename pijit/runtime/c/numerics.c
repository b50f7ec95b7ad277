/* Calls into NumPy's own compiled routines: gufunc inner loops and random streams. */
#include "support.h"

#include <fenv.h>

#define REPORTED (FE_DIVBYZERO | FE_OVERFLOW | FE_INVALID)
#define WORK_WITHOUT_GIL (1 << 16)
#define WORK_WORTH_A_COPY 512

/* Runs an inner loop, and gives the floating-point errors that it raised. */
static int run_loop(PyUFuncObject *ufunc, int64_t loop, char **data, const npy_intp *sizes,
                    const npy_intp *steps, double work) {
    /* Clearing the flags is much slower than reading them. */
    if (fetestexcept(REPORTED))
        feclearexcept(REPORTED);
    PyThreadState *state = work >= WORK_WITHOUT_GIL ? PyEval_SaveThread() : NULL;
    ufunc->functions[loop](data, sizes, steps, ufunc->data ? ufunc->data[loop] : NULL);
    int raised = fetestexcept(REPORTED);
    if (state)
        PyEval_RestoreThread(state);
    return (raised & FE_DIVBYZERO ? NPY_FPE_DIVIDEBYZERO : 0) |
           (raised & FE_OVERFLOW ? NPY_FPE_OVERFLOW : 0) |
           (raised & FE_INVALID ? NPY_FPE_INVALID : 0);
}

/* A vector is a matrix with one row or column. */
typedef struct {
    char *data;
    npy_intp sizes[2], strides[2];
} Matrix;

static int suits_blas(const Matrix *matrix, npy_intp itemsize) {
    for (int inner = 0; inner < 2; inner++) {
        npy_intp outer = matrix->strides[!inner];
        if (matrix->strides[inner] == itemsize && outer % itemsize == 0 &&
            outer / itemsize >= matrix->sizes[inner])
            return 1;
    }
    return 0;
}

/* The inner loop falls back on a slow plain one unless BLAS accepts the strides, so pack those
   that it would refuse. Gives -1 if memory runs out. */
static int pack_for_blas(Call *call, Matrix *matrix, npy_intp itemsize, int alone, Buffer **copy) {
    int is_vector = matrix->sizes[0] == 1 || matrix->sizes[1] == 1;
    npy_intp step = matrix->strides[matrix->sizes[0] == 1];
    if (is_vector ? alone || (step > 0 && step % itemsize == 0) : suits_blas(matrix, itemsize))
        return 0;
    if (!(*copy = pijit_allocate(call, matrix->sizes[0] * matrix->sizes[1] * itemsize)))
        return -1;
    pijit_copy_strided(buffer_data(*copy), matrix->data, 2, matrix->sizes, matrix->strides,
                       itemsize);
    matrix->data = buffer_data(*copy);
    matrix->strides[0] = matrix->sizes[1] * itemsize;
    matrix->strides[1] = itemsize;
    return 0;
}

/* One product: left, right, result. Gives its floating-point errors, or -1 with an error set. */
static int pijit_matmul(Call *call, PyUFuncObject *ufunc, int64_t loop, int64_t blas_itemsize,
                        const Matrix *operands) {
    Matrix left = operands[0], right = operands[1], result = operands[2];
    npy_intp sizes[] = {1, left.sizes[0], left.sizes[1], right.sizes[1]};
    double work = (double)sizes[1] * sizes[2] * sizes[3];
    Buffer *copies[2] = {NULL, NULL};
    int kinds = 0, is_dot = sizes[1] == 1 && sizes[3] == 1;
    if (blas_itemsize && work >= WORK_WORTH_A_COPY && sizes[2] > 1)
        kinds = pack_for_blas(call, &left, blas_itemsize, is_dot, copies) < 0
                    ? -1
                    : pack_for_blas(call, &right, blas_itemsize, is_dot, copies + 1);
    if (!kinds && sizes[1] && sizes[3]) {
        npy_intp steps[] = {0, 0, 0, left.strides[0], left.strides[1], right.strides[0],
                            right.strides[1], result.strides[0], result.strides[1]};
        kinds = run_loop(ufunc, loop, (char *[]){left.data, right.data, result.data}, sizes, steps,
                         work);
    }
    if (copies[0] || copies[1]) {
        pijit_release(call, (PyObject *)copies[0]);
        pijit_release(call, (PyObject *)copies[1]);
    }
    return kinds;
}

static int pijit_linalg(PyUFuncObject *ufunc, int64_t loop, char **data, const npy_intp *sizes,
                        const npy_intp *steps) {
    return run_loop(ufunc, loop, data, sizes, steps, (double)sizes[1] * sizes[1] * sizes[1]);
}

/* A generator's lock is taken at its first draw, and held until other Python code can run. */
void pijit_drop_streams(Call *call) {
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    while (call->stream_count) {
        Stream stream = call->streams[--call->stream_count];
        call->streams[call->stream_count].generator = NULL;
        Py_XDECREF(PyObject_CallMethod(stream.lock, "release", NULL));
        Py_DECREF(stream.lock);
        Py_DECREF(stream.generator);
    }
    PyErr_Restore(kind, error, traceback);
}

static int acquire(Call *call, PyObject *lock) {
    /* Never wait for one lock while holding another. */
    if (call->stream_count && call->stream_count < HELD_STREAMS) {
        PyObject *taken = PyObject_CallMethod(lock, "acquire", "O", Py_False);
        Py_XDECREF(taken);
        if (taken != Py_False)
            return taken ? 0 : -1;
    }
    pijit_drop_streams(call);
    PyObject *taken = PyObject_CallMethod(lock, "acquire", NULL);
    Py_XDECREF(taken);
    return taken ? 0 : -1;
}

static __attribute__((noinline)) void *open_stream(Call *call, PyObject *generator) {
    PyObject *bits = PyObject_GetAttrString(generator, "bit_generator");
    PyObject *capsule = bits ? PyObject_GetAttrString(bits, "capsule") : NULL;
    void *state = capsule ? PyCapsule_GetPointer(capsule, "BitGenerator") : NULL;
    PyObject *lock = state ? PyObject_GetAttrString(bits, "lock") : NULL;
    Py_XDECREF(bits);
    Py_XDECREF(capsule);
    if (!lock || acquire(call, lock) < 0) {
        Py_XDECREF(lock);
        return NULL;
    }
    call->streams[call->stream_count++] = (Stream){Py_NewRef(generator), lock, state};
    return state;
}

/* The `bitgen_t` that NumPy's distributions take. Generated code tries the first stream itself. */
static void *pijit_stream(Call *call, PyObject *generator) {
    for (int at = 0; at < call->stream_count; at++)
        if (LIKELY(call->streams[at].generator == generator))
            return call->streams[at].state;
    return open_stream(call, generator);
}

const Export pijit_numeric_exports[] = {
    EXPORT(pijit_matmul), EXPORT(pijit_linalg), EXPORT(pijit_stream), {0}};
