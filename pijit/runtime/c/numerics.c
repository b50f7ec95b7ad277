/* Calls into compiled routines: the inner loops of NumPy's gufuncs, and what ctypes has loaded. */
#include "support.h"

#define WORK_WITHOUT_GIL (1 << 16)
#define WORK_WORTH_A_COPY 512

/* Runs an inner loop, and gives the floating-point errors that it raised. Gives -1 if it set an
   error, as it does when there is no memory for its workspace. */
static int run_loop(PyUFuncObject *ufunc, int64_t loop, char **data, const npy_intp *sizes,
                    const npy_intp *steps, double work) {
    clear_fp_flags();
    PyThreadState *state = work >= WORK_WITHOUT_GIL ? PyEval_SaveThread() : NULL;
    ufunc->functions[loop](data, sizes, steps, ufunc->data ? ufunc->data[loop] : NULL);
    int kinds = fp_kinds_raised();
    if (state)
        pijit_retake_gil(state);
    return PyErr_Occurred() ? -1 : kinds;
}

/* A stack of matrices, `step` apart. A vector is a matrix with one row or column. */
typedef struct {
    char *data;
    npy_intp step, sizes[2], strides[2];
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

/* BLAS may fault on an element that is not aligned, as a field of a packed record can be, and NumPy
   gives it strides in whole elements. */
static int is_irregular(const char *data, int count, const npy_intp *strides, npy_intp itemsize) {
    npy_intp remainder = (uintptr_t)data % Py_MIN(itemsize, 8);
    for (int axis = 0; axis < count; axis++)
        remainder |= strides[axis] % itemsize;
    return remainder != 0;
}

static int is_misaligned(const Matrix *matrix, npy_intp itemsize) {
    npy_intp strides[] = {matrix->step, matrix->strides[0], matrix->strides[1]};
    return is_irregular(matrix->data, 3, strides, Py_MIN(itemsize, 8));
}

static int needs_packing(const Matrix *matrix, npy_intp itemsize) {
    npy_intp step = matrix->strides[matrix->sizes[0] == 1];
    int is_vector = matrix->sizes[0] == 1 || matrix->sizes[1] == 1;
    return is_vector ? step <= 0 || step % itemsize : !suits_blas(matrix, itemsize);
}

static int multiply(PyUFuncObject *ufunc, int64_t loop, int64_t count, const Matrix *m) {
    npy_intp sizes[] = {count, m[0].sizes[0], m[0].sizes[1], m[1].sizes[1]};
    npy_intp steps[] = {m[0].step,       m[1].step,       m[2].step,
                        m[0].strides[0], m[0].strides[1], m[1].strides[0],
                        m[1].strides[1], m[2].strides[0], m[2].strides[1]};
    double work = (double)count * sizes[1] * sizes[2] * sizes[3];
    return run_loop(ufunc, loop, (char *[]){m[0].data, m[1].data, m[2].data}, sizes, steps, work);
}

/* Multiplies each of `count` pairs after packing the operands that are marked. */
static int multiply_packed(Call *call, PyUFuncObject *ufunc, int64_t loop, int64_t count,
                           const Matrix *given, npy_intp itemsize, const int *marked) {
    Matrix used[3] = {given[0], given[1], given[2]};
    Buffer *copies[2] = {NULL, NULL};
    int kinds = 0;
    for (int side = 0; side < 2 && !kinds; side++) {
        if (marked[side]) {
            used[side].strides[0] = given[side].sizes[1] * itemsize;
            used[side].strides[1] = itemsize;
            copies[side] = pijit_allocate(call, given[side].sizes[0] * used[side].strides[0]);
            kinds = copies[side] ? 0 : -1;
        }
    }
    for (int64_t at = 0; at < count && kinds >= 0; at++) {
        for (int side = 0; side < 3; side++) {
            char *data = given[side].data + at * given[side].step;
            used[side].data = side < 2 && marked[side] ? buffer_data(copies[side]) : data;
            if (used[side].data != data && (!at || given[side].step))
                pijit_copy_strided(used[side].data, data, 2, given[side].sizes,
                                   given[side].strides, itemsize);
        }
        kinds |= multiply(ufunc, loop, 1, used);
    }
    pijit_release(call, (PyObject *)copies[0]);
    pijit_release(call, (PyObject *)copies[1]);
    return kinds;
}

/* The operands are left, right and result. Gives floating-point errors, or -1 with an error set. */
static int pijit_matmul(Call *call, PyUFuncObject *ufunc, int64_t loop, int64_t count,
                        int64_t blas_itemsize, const Matrix *operands) {
    npy_intp rows = operands[0].sizes[0], inner = operands[0].sizes[1];
    npy_intp columns = operands[1].sizes[1];
    if (!count || !rows || !columns)
        return 0;
    /* The inner loop falls back on a slow plain one unless BLAS accepts the strides. */
    int is_large =
        inner > 1 && rows * columns > 1 && (double)rows * inner * columns >= WORK_WORTH_A_COPY;
    int marked[2] = {0, 0};
    for (int side = 0; side < 2 && blas_itemsize && inner; side++)
        marked[side] = is_misaligned(operands + side, blas_itemsize) ||
                       (is_large && needs_packing(operands + side, blas_itemsize));
    if (marked[0] || marked[1])
        return multiply_packed(call, ufunc, loop, count, operands, blas_itemsize, marked);
    return multiply(ufunc, loop, count, operands);
}

/* Points an input of at most two axes at a packed copy, if it needs one. Gives -1 on failure. */
static int regularise(PyUFuncObject *ufunc, int64_t loop, int input, char **data,
                      const npy_intp *sizes, npy_intp *steps, char **copy) {
    PyArray_Descr *descr = PyArray_DescrFromType(ufunc->types[loop * ufunc->nargs + input]);
    npy_intp itemsize = PyDataType_ELSIZE(descr), shape[2] = {1, 1};
    Py_DECREF(descr);
    int ndim = ufunc->core_num_dims[input], first = ufunc->core_offsets[input];
    npy_intp *strides = steps + ufunc->nargs + first;
    if (!ndim || !is_irregular(data[input], ndim, strides, itemsize))
        return 0;
    for (int axis = 0; axis < ndim; axis++)
        shape[axis] = sizes[1 + ufunc->core_dim_ixs[first + axis]];
    if (!(*copy = PyMem_Malloc(shape[0] * shape[1] * itemsize))) {
        PyErr_NoMemory();
        return -1;
    }
    pijit_copy_strided(*copy, data[input], ndim, shape, strides, itemsize);
    data[input] = *copy;
    strides[0] = shape[1] * itemsize;
    strides[ndim - 1] = itemsize;
    return 0;
}

static int pijit_linalg(PyUFuncObject *ufunc, int64_t loop, char **data, const npy_intp *sizes,
                        npy_intp *steps) {
    char *copies[2] = {NULL, NULL};
    int kinds = 0;
    for (int input = 0; input < ufunc->nin && !kinds; input++)
        kinds = regularise(ufunc, loop, input, data, sizes, steps, copies + input);
    if (!kinds)
        kinds = run_loop(ufunc, loop, data, sizes, steps, (double)sizes[1] * sizes[1] * sizes[1]);
    PyMem_Free(copies[0]);
    PyMem_Free(copies[1]);
    return kinds;
}

/* Part of a ctypes function. `converters` holds the bound `from_param` of each argument's class. */
typedef struct {
    PyObject *thunk, *callback, *converters, *argtypes, *restype, *checker, *errcheck, *paramflags;
} Declaration;

static int has_attribute(PyObject *owner, const char *name, PyObject *wanted) {
    PyObject *found = PyObject_GetAttrString(owner, name);
    if (!found)
        PyErr_Clear();
    Py_XDECREF(found);
    return found == wanted;
}

/* The address of a C function that is declared with this result and these arguments, or else 0.
   What an instance does not declare comes from its class. */
static int64_t pijit_foreign_address(PyObject *function, int64_t at, PyObject **classes,
                                     int64_t count) {
    const Declaration *own = (const Declaration *)((char *)function + at);
    if (own->thunk || own->checker || own->errcheck || own->paramflags)
        return 0;
    if (own->restype ? own->restype != classes[0] : !has_attribute(function, "restype", classes[0]))
        return 0;
    if (own->converters) {
        if (PyTuple_GET_SIZE(own->converters) != count)
            return 0;
        for (int64_t n = 0; n < count; n++) {
            PyObject *convert = PyTuple_GET_ITEM(own->converters, n);
            if (!PyCFunction_Check(convert) || PyCFunction_GET_SELF(convert) != classes[n + 1])
                return 0;
        }
    } else if (count) {
        PyObject *kinds = PyObject_GetAttrString(function, "argtypes");
        int is_same = kinds && PyTuple_Check(kinds) && PyTuple_GET_SIZE(kinds) == count;
        for (int64_t n = 0; is_same && n < count; n++)
            is_same = PyTuple_GET_ITEM(kinds, n) == classes[n + 1];
        Py_XDECREF(kinds);
        PyErr_Clear();
        if (!is_same)
            return 0;
    } else if (!has_attribute(function, "argtypes", Py_None)) {
        return 0;
    }
    return **(int64_t **)(function + 1);
}

typedef struct {
    PyObject_HEAD
    PyObject *type;
    int64_t address;
} CData;

/* The table that cffi gives the modules that it generates. */
static void (**cffi_exports)(void);
enum { RESTORE_ERRNO = 13, SAVE_ERRNO = 14 };

static void pijit_restore_cffi_errno(void) { cffi_exports[RESTORE_ERRNO](); }
static void pijit_save_cffi_errno(void) { cffi_exports[SAVE_ERRNO](); }

/* The address of a cffi function whose type has this name, or else 0. */
static int64_t pijit_cdata_address(PyObject *function, PyObject *name) {
    if (strcmp(Py_TYPE(function)->tp_name, "_cffi_backend._CDataBase"))
        return 0;
    if (!cffi_exports) {
        PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), "_cffi_backend");
        PyObject *capsule = module ? PyObject_GetAttrString(module, "_C_API") : NULL;
        cffi_exports = capsule ? PyCapsule_GetPointer(capsule, "cffi") : NULL;
        Py_XDECREF(capsule);
    }
    CData *data = (CData *)function;
    PyObject *found = cffi_exports ? PyObject_GetAttrString(data->type, "cname") : NULL;
    int is_same = found && PyUnicode_Compare(found, name) == 0;
    Py_XDECREF(found);
    PyErr_Clear();
    return is_same ? data->address : 0;
}

const Export pijit_numeric_exports[] = {EXPORT(pijit_matmul), EXPORT(pijit_linalg),
                                        EXPORT(pijit_foreign_address), EXPORT(pijit_cdata_address),
                                        EXPORT(pijit_restore_cffi_errno),
                                        EXPORT(pijit_save_cffi_errno),
                                        EXPORT(pijit_prepare_to_yield), {0}};
