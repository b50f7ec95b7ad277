/* Gives the plain storage of an array with fields or of another dtype, and the bits of a scalar.
   Native code asks again after each opaque call, so this must cost no more than NumPy's
   indexing. */
#include "support.h"

#define WARNS_ON_WRITE (1u << 31)

static PyObject *mismatch(void) {
    PyErr_SetString(PyExc_TypeError, "the object is not as it was at capture");
    return NULL;
}

/* A record type stands for any, since each field is checked when it is taken. */
static int is_expected(PyArray_Descr *found, PyArray_Descr *wanted) {
    if (PyDataType_HASFIELDS(wanted))
        return found->type_num == NPY_VOID && PyDataType_HASFIELDS(found) &&
               PyDataType_ELSIZE(found) > 0 && !PyDataType_REFCHK(found);
    return pijit_is_same_dtype(found, wanted) && !PyDataType_METADATA(found);
}

typedef struct {
    PyArray_Descr *dtype;
    char *data;
    int ndim;
    npy_intp sizes[NPY_MAXDIMS], strides[NPY_MAXDIMS];
} Field;

/* Gives 0 if there is no such field. */
static int enter_field(Field *field, PyObject *name) {
    PyObject *fields = PyDataType_HASFIELDS(field->dtype) ? PyDataType_FIELDS(field->dtype) : NULL;
    PyObject *entry = fields ? PyDict_GetItem(fields, name) : NULL;
    if (!entry)
        return 0;
    field->dtype = (PyArray_Descr *)PyTuple_GET_ITEM(entry, 0);
    field->data += PyLong_AsSsize_t(PyTuple_GET_ITEM(entry, 1));
    PyArray_ArrayDescr *inner = PyDataType_SUBARRAY(field->dtype);
    if (!inner)
        return 1;
    int count = (int)PyTuple_GET_SIZE(inner->shape);
    if (field->ndim + count > NPY_MAXDIMS)
        return 0;
    field->dtype = inner->base;
    npy_intp stride = PyDataType_ELSIZE(inner->base);
    for (int axis = count - 1; axis >= 0; axis--) {
        field->strides[field->ndim + axis] = stride;
        field->sizes[field->ndim + axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(inner->shape, axis));
        stride *= field->sizes[field->ndim + axis];
    }
    field->ndim += count;
    return 1;
}

static PyObject *array_storage(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 6 || !PyArray_Check(args[0]) || !PyTuple_Check(args[3]) ||
        !PyArray_DescrCheck(args[4]) || !PyArray_DescrCheck(args[5]))
        return mismatch();
    PyArrayObject *array = (PyArrayObject *)args[0];
    Field field;
    field.dtype = PyArray_DESCR(array), field.data = PyArray_BYTES(array);
    field.ndim = PyArray_NDIM(array);
    if ((PyObject *)Py_TYPE(array) != args[1] || (PyObject *)field.dtype->typeobj != args[2])
        return mismatch();
    for (int axis = 0; axis < field.ndim; axis++) {
        field.sizes[axis] = PyArray_DIM(array, axis);
        field.strides[axis] = PyArray_STRIDE(array, axis);
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args[3]); i++)
        if (!enter_field(&field, PyTuple_GET_ITEM(args[3], i)))
            return mismatch();
    PyArray_Descr *plain = (PyArray_Descr *)args[5];
    if (!is_expected(field.dtype, (PyArray_Descr *)args[4]) ||
        PyDataType_ELSIZE(plain) > PyDataType_ELSIZE(field.dtype))
        return mismatch();
    int flags = PyArray_FLAGS(array) & WARNS_ON_WRITE ? 0 : PyArray_FLAGS(array);
    PyObject *view =
        PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(plain), field.ndim,
                             field.sizes, field.strides, field.data, flags & NPY_ARRAY_WRITEABLE, NULL);
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(array)) < 0)
        Py_CLEAR(view);
    return view;
}

static PyObject *scalar_storage(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 3 || !PyArray_DescrCheck(args[1]) || !PyArray_DescrCheck(args[2]))
        return mismatch();
    PyArray_Descr *dtype = (PyArray_Descr *)args[1], *plain = (PyArray_Descr *)args[2];
    if (!Py_IS_TYPE(args[0], dtype->typeobj) || PyDataType_ELSIZE(plain) != PyDataType_ELSIZE(dtype))
        return mismatch();
    if (PyDataType_ISDATETIME(dtype) && !pijit_is_date_of(args[0], dtype))
        return mismatch();
    return PyArray_Scalar((char *)args[0] + sizeof(PyObject), plain, NULL);
}

static PyMethodDef functions[] = {
    {"array_storage", (PyCFunction)(void (*)(void))array_storage, METH_FASTCALL,
     "array_storage(array, cls, item_class, path, dtype, plain): a view, as `plain`, of the field at\n"
     "the end of the path. Raises TypeError unless the classes and the field's dtype are these."},
    {"scalar_storage", (PyCFunction)(void (*)(void))scalar_storage, METH_FASTCALL,
     "scalar_storage(scalar, dtype, plain): the same bits as `plain`, if it has this dtype."},
    {NULL},
};

int pijit_storage_init(PyObject *module) { return PyModule_AddFunctions(module, functions); }
