/* The extension module, and its table of the symbols that generated code links against. */
#define PIJIT_IMPORTS_NUMPY
#include "pijit.h"

static PyObject *symbols;

int pijit_export(const char *name, void *address) {
    PyObject *number = PyLong_FromVoidPtr(address);
    int status = number ? PyDict_SetItemString(symbols, name, number) : -1;
    Py_XDECREF(number);
    return status;
}

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pijit.runtime._native",
    .m_doc = "The parts of pijit that must cost nanoseconds.",
    .m_size = -1,
    .m_methods = pijit_page_functions,
};

PyMODINIT_FUNC PyInit__native(void) {
    import_array();
    import_umath();
    if (!symbols && !(symbols = PyDict_New()))
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
    if (PyModule_AddObjectRef(module, "symbols", symbols) < 0 ||
        pijit_native_init(module) < 0 ||
        pijit_front_init(module) < 0 ||
        pijit_math_init(module) < 0 ||
        pijit_stack_samples_init(module) < 0 ||
        pijit_pool_init(module) < 0)
        Py_CLEAR(module);
    return module;
}
