/* Memory for machine code, which the linker fills once it knows the address. */
#include "pijit.h"

static void unmap(PyObject *owner) {
    pijit_unmap_pages(PyCapsule_GetPointer(owner, NULL), (size_t)PyCapsule_GetContext(owner));
}

static PyObject *map_pages(PyObject *module, PyObject *args) {
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "n:map_pages", &size))
        return NULL;
    void *start = pijit_map_pages(size);
    if (!start)
        return PyErr_NoMemory();
    PyObject *owner = PyCapsule_New(start, NULL, unmap);
    if (!owner) {
        pijit_unmap_pages(start, size);
        return NULL;
    }
    PyCapsule_SetContext(owner, (void *)size);
    return Py_BuildValue("NK", owner, (unsigned long long)start);
}

static PyObject *fill_pages(PyObject *module, PyObject *args) {
    PyObject *owner, *content;
    Py_ssize_t code_size;
    if (!PyArg_ParseTuple(args, "O!Yn:fill_pages", &PyCapsule_Type, &owner, &content, &code_size))
        return NULL;
    void *start = PyCapsule_GetPointer(owner, NULL);
    if (!start)
        return NULL;
    Py_ssize_t size = (Py_ssize_t)PyCapsule_GetContext(owner);
    memcpy(start, PyByteArray_AS_STRING(content), Py_MIN(size, PyByteArray_GET_SIZE(content)));
    return pijit_make_executable(start, code_size) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *memory_size(PyObject *module, PyObject *unused) {
    return PyLong_FromUnsignedLongLong(pijit_memory_size());
}

PyMethodDef pijit_page_functions[] = {
    {"map_pages", map_pages, METH_VARARGS,
     "An object that owns so many bytes of whole pages, and their address."},
    {"fill_pages", fill_pages, METH_VARARGS,
     "Copies a bytearray to such pages. So many of the first bytes can then be run, not written."},
    {"memory_size", memory_size, METH_NOARGS,
     "The bytes that the machine has, or that the process may use if those are fewer."},
    {NULL},
};
