/* What the files that support generated code share. pijit/abi.py mirrors the layouts. */
#ifndef PIJIT_SUPPORT_H
#define PIJIT_SUPPORT_H

#include "pijit.h"

#include <fenv.h>

#define BUFFER_RANK 10
/* The most that spare buffers may add to the peak when other memory is needed. */
#define MOST_IDLE_BYTES (32 << 20)

/* Memory for one array, which follows this header. Buffers, lists, dicts and structs are counted
   like Python objects, so that one release serves every owner, but Python never sees them. */
typedef struct Buffer {
    PyObject_HEAD
    struct Buffer *next; /* on a free list */
    int64_t capacity;
    PyObject *array;  /* the ndarray that now owns the memory, once it has been boxed */
    uint64_t layout;  /* type number, rank, then the order of the axes, four bits each */
    int64_t sizes[BUFFER_RANK];
} Buffer;

/* Values travel as 8-byte words, and a form says how to read them. */
typedef union {
    int64_t integer;
    double real;
    PyObject *object;
    char *data;
} Word;
typedef const int32_t *Form;

enum {
    FORM_PYTHON = 'p',   /* type number; a scalar */
    FORM_NUMPY = 'n',    /* type number; a scalar */
    FORM_EITHER = 'e',   /* type number; a scalar, and whether it is NumPy's */
    FORM_OWNER = 'o',    /* an object, or a whole buffer, list, dict or struct */
    FORM_ARRAY = 'a',    /* type number, rank, writeable; a Span, copied if it has no owner */
    FORM_VIEW = 'v',     /* as an array, then an item; a Span whose data is an offset into it */
    FORM_REPEAT = '=',   /* item; no words */
    FORM_CONSTANT = 'k', /* position in the table of objects; no words */
    FORM_ORIGIN = 'i',   /* a value's form; its words, then the object that it is, or None */
    FORM_WHOLE = 'w',    /* a float's form; its words, then whether it stands for an integer */
    FORM_TUPLE = '(',    /* length, then the forms of the items */
};

/* An array as words. It is its owner itself, or a view, which may have been made read-only. */
enum { WHOLE = 1, READ_ONLY = 2 };
typedef struct {
    PyObject *owner;
    int64_t marks;
    char *data;
    npy_intp axes[]; /* the sizes, then the strides */
} Span;

#define SPAN_WORDS(ndim) (3 + 2 * (ndim))

/* A list, or a dict, whose items are then its entries and whose `slots` index them by key. */
typedef struct {
    PyObject_HEAD
    Word *items;
    int64_t length;
    int64_t capacity; /* counted from `items`, which moves up as the front is removed */
    int64_t count;    /* of a dict's entries, without those that have been removed */
    Word *storage;
    int64_t width;
    int64_t key_width;
    Form owners; /* how many words of an item hold references, then which */
    Form form;
    PyObject *boxed;
    int32_t *slots;
    int64_t slot_bits;
    char *gaps; /* NULL, or for each entry that the slots have room for, whether it is removed */
} Container;

static inline int is_gap(const Container *dict, int64_t entry) {
    return dict->gaps && dict->gaps[entry];
}

extern PyTypeObject pijit_BufferTag, pijit_ContainerTag, pijit_StructTag;
/* Counts what has been allocated for arrays, containers and structs. */
extern uint64_t pijit_allocated_bytes;

static inline char *buffer_data(Buffer *buffer) { return (char *)(buffer + 1); }

Buffer *pijit_allocate(Call *call, int64_t nbytes);
void pijit_release(Call *call, PyObject *owner);
void pijit_drop_buffer(Call *call, Buffer *buffer);
void pijit_drop_container(Call *call, Container *container);
void pijit_drop_struct(Call *call, PyObject *owner);
void pijit_free_structs(Call *call);
void pijit_drop_spares(Call *call, int64_t allowed);
void pijit_drop_streams(Call *call);
void pijit_copy_strided(char *target, const char *source, int ndim, const npy_intp *sizes,
                        const npy_intp *strides, int64_t itemsize);

/* Whether the owners of two arrays may hold the same memory at different addresses. */
int pijit_are_mirrors(PyObject *owner, PyObject *other);
int pijit_mirrors_init(PyObject *module);
int pijit_storage_init(PyObject *module);

/* Boxing in two steps, with a table as box.c describes it. `words` needs room for `*table`
   words. */
Form pijit_gather_words(Form table, va_list arguments, Word *words);
PyObject *pijit_box_words(Call *call, Form form, const Word *words);
PyObject *pijit_box_struct(Call *call, PyObject *owner);
/* The object that `*boxed` has, which `make` gives it if it has none. The objects of the structs
   that are met on the way are filled once the outermost has been made. */
PyObject *pijit_box_once(Call *call, PyObject *owner, PyObject **boxed,
                         PyObject *(*make)(Call *, PyObject *));
PyObject *pijit_make_exit(Call *call, int64_t number, Form form, const Word *words);
/* Settles what native code has put off, before Python runs. Gives -1 with an error set, or 0. */
int pijit_prepare_to_yield(Call *call);
/* The same, but the free lists stay, for a callee that may run no Python. */
int pijit_prepare_to_call_unit(Call *call);

/* Whether dropping a reference would let a program see an object die (see lifetimes.c). `frame` has
   the references that native code owns. `live` has a count and then so many numbers of slots,
   outside which the frame is empty, or else minus the count of all its slots. */
enum { DISPLACED = 1, OWNS_INPUTS = 2 };
int pijit_death_is_due(Call *call, PyObject *const *frame, Form live, PyObject *owner,
                       int64_t flags);
/* The same for the objects in `count` places, `step` apart, that are all about to be emptied. */
int pijit_deaths_are_due(Call *call, PyObject *const *frame, Form live, PyObject *const *places,
                         Py_ssize_t count, Py_ssize_t step);

/* As PyFloat_FromDouble, PyLong_FromLongLong and Py_DECREF, with free lists (see recycling.c). */
PyObject *pijit_new_float(double value);
PyObject *pijit_new_int(int64_t value);
void pijit_drop_object(PyObject *object);
extern Py_ssize_t pijit_spare_objects;
void pijit_free_spare_objects(void);

/* A borrowed value, or NULL with no error if there is none or the search would run Python. */
PyObject *pijit_dict_item(PyObject *dict, PyObject *key);
/* Where a dict keeps a key's value, if that is found quickly and may be overwritten. Else NULL. */
PyObject **pijit_value_place(PyObject *dict, PyObject *key);

/* Whether it is a number, a string, an object that is equal only to itself, or a tuple of such. */
int pijit_is_plain_key(PyObject *key);

/* The ndarray of a buffer, borrowed. */
PyObject *pijit_buffer_array(Buffer *buffer);

/* The status flags that NumPy reports. Clearing them is much slower than reading them. */
#define FP_FLAGS (FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID)

static inline void clear_fp_flags(void) {
    if (fetestexcept(FP_FLAGS))
        feclearexcept(FP_FLAGS);
}

static inline int fp_kinds_raised(void) {
    int raised = fetestexcept(FP_FLAGS);
    return (raised & FE_DIVBYZERO ? NPY_FPE_DIVIDEBYZERO : 0) |
           (raised & FE_OVERFLOW ? NPY_FPE_OVERFLOW : 0) |
           (raised & FE_UNDERFLOW ? NPY_FPE_UNDERFLOW : 0) |
           (raised & FE_INVALID ? NPY_FPE_INVALID : 0);
}

typedef struct {
    const char *name;
    void *address;
} Export;

#define EXPORT(function) {#function, (void *)function}

/* Each table ends with an empty entry. */
extern const Export pijit_buffer_exports[], pijit_box_exports[], pijit_object_exports[],
    pijit_container_exports[], pijit_numeric_exports[], pijit_draw_exports[],
    pijit_lifetime_exports[], pijit_caller_exports[], pijit_instance_exports[],
    pijit_recycling_exports[], pijit_sequence_exports[], pijit_struct_exports[];

int pijit_buffer_init(void);
int pijit_recycling_init(void);
int pijit_lifetimes_init(PyObject *module);
int pijit_objects_init(PyObject *module);
int pijit_instances_init(PyObject *module);
int pijit_callers_init(PyObject *module);
int pijit_copies_init(PyObject *module);
int pijit_keys_init(PyObject *module);

#endif
