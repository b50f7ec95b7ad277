/* Memory for arrays that native code makes. The GIL guards the free lists. */
#include "support.h"

#define ALIGNMENT 64
#define SIZE_STEP 32
#define TINY_BYTES 128
#define SMALL_BYTES 4096
#define MOST_FREE_BYTES (4 << 20)
#define HUGE_BYTES (4 << 20)
#define KEPT_BUFFERS 16
#define MOST_KEPT_BYTES (16 << 20)

_Static_assert(sizeof(Buffer) == 128, "abi.BUFFER_DATA");

PyTypeObject pijit_BufferTag = {PyVarObject_HEAD_INIT(NULL, 0).tp_name = "buffer"};

/* Small buffers are recycled by size. Once the lists are full, each may still hold one. */
static Buffer *free_lists[SMALL_BYTES / SIZE_STEP + 1];
static int64_t free_bytes;

/* A few larger ones outlive their call, oldest first. Given back, their pages would be unmapped,
   and faulting them in again can cost the next call more than its work. */
static Buffer *kept[KEPT_BUFFERS];
static int kept_count;
static int64_t kept_bytes;

static PyObject *handler_capsule;

/* What malloc gave is noted just before a header that was moved to align its data. */
static void **block_of(Buffer *buffer) { return (void **)buffer - 1; }

static Buffer *obtain(int64_t nbytes, int zeroed) {
    if (nbytes > INT64_MAX / 2)
        return NULL;
    int64_t capacity = (nbytes + SIZE_STEP - 1) & -SIZE_STEP;
    size_t size = capacity + sizeof(Buffer) + (capacity > TINY_BYTES ? ALIGNMENT : 0);
    char *block = zeroed ? calloc(size, 1) : malloc(size);
    if (!block)
        return NULL;
    Buffer *buffer = (Buffer *)block;
    if (capacity > TINY_BYTES) {
        buffer = (Buffer *)(((uintptr_t)block + ALIGNMENT) & -(uintptr_t)ALIGNMENT);
        *block_of(buffer) = block;
    }
    buffer->ob_base = (PyObject){.ob_type = &pijit_BufferTag};
    buffer->capacity = capacity;
    if (capacity >= HUGE_BYTES)
        pijit_prefer_huge_pages(block, capacity);
    return buffer;
}

static Buffer *unkeep(int at) {
    Buffer *buffer = kept[at];
    kept_bytes -= buffer->capacity;
    memmove(kept + at, kept + at + 1, (--kept_count - at) * sizeof(Buffer *));
    return buffer;
}

static int suits(Buffer *buffer, int64_t nbytes) {
    return buffer->capacity >= nbytes && buffer->capacity - nbytes <= nbytes / 8 + ALIGNMENT;
}

static Buffer *take_kept(int64_t nbytes) {
    for (int at = kept_count - 1; at >= 0; at--)
        if (suits(kept[at], nbytes))
            return unkeep(at);
    return NULL;
}

static void recycle(Buffer *buffer) {
    if (buffer->capacity <= SMALL_BYTES) {
        Buffer **list = &free_lists[(uint64_t)buffer->capacity / SIZE_STEP];
        if (LIKELY(free_bytes < MOST_FREE_BYTES || !*list)) {
            free_bytes += buffer->capacity + sizeof(Buffer);
            buffer->next = *list;
            *list = buffer;
            return;
        }
    } else if (buffer->capacity <= MOST_KEPT_BYTES / 2) {
        while (kept_count == KEPT_BUFFERS || kept_bytes + buffer->capacity > MOST_KEPT_BYTES)
            free(*block_of(unkeep(0)));
        kept_bytes += buffer->capacity;
        kept[kept_count++] = buffer;
        return;
    }
    free(buffer->capacity > TINY_BYTES ? *block_of(buffer) : buffer);
}

void pijit_drop_spares(Call *call, int64_t allowed) {
    int64_t idle = 0;
    for (int at = 0; at < call->spare_count; at++)
        idle += call->spares[at]->capacity;
    while (idle > allowed) {
        Buffer *spare = call->spares[--call->spare_count];
        idle -= spare->capacity;
        recycle(spare);
    }
}

static Buffer *take_spare(Call *call, int64_t nbytes) {
    for (int at = call->spare_count - 1; at >= 0; at--) {
        Buffer *spare = call->spares[at];
        if (suits(spare, nbytes)) {
            memmove(call->spares + at, call->spares + at + 1,
                    (--call->spare_count - at) * sizeof(Buffer *));
            return spare;
        }
    }
    pijit_drop_spares(call, MOST_IDLE_BYTES);
    return NULL;
}

static __attribute__((noinline)) Buffer *allocate_slowly(Call *call, int64_t nbytes) {
    Buffer *buffer = call && nbytes > SMALL_BYTES ? take_spare(call, nbytes) : NULL;
    if (!buffer && nbytes > SMALL_BYTES)
        buffer = take_kept(nbytes);
    return buffer ? buffer : obtain(nbytes, 0);
}

static inline Buffer *allocate(Call *call, int64_t nbytes) {
    Buffer *buffer;
    uint64_t size_class = ((uint64_t)nbytes + SIZE_STEP - 1) / SIZE_STEP;
    if ((uint64_t)nbytes <= SMALL_BYTES && (buffer = free_lists[size_class])) {
        free_lists[size_class] = buffer->next;
        free_bytes -= buffer->capacity + sizeof(Buffer);
    } else if (nbytes < 0 || !(buffer = allocate_slowly(call, nbytes))) {
        return NULL;
    }
    buffer->ob_base.ob_refcnt = 1;
    buffer->array = NULL;
    return buffer;
}

/* A negative size stands for one that overflowed. */
Buffer *pijit_allocate(Call *call, int64_t nbytes) {
    Buffer *buffer = allocate(call, nbytes);
    pijit_allocated_bytes += nbytes;
    if (UNLIKELY(!buffer) && nbytes < 0)
        PyErr_SetString(PyExc_ValueError, "array is too big; `arr.size * arr.dtype.itemsize` is "
                                          "larger than the maximum possible size.");
    else if (UNLIKELY(!buffer))
        PyErr_Format(PyExc_MemoryError, "Unable to allocate %lld bytes for an array",
                     (long long)nbytes);
    return buffer;
}

static Buffer *pijit_allocate_zeroed(Call *call, int64_t nbytes) {
    /* As in NumPy, a very large array costs only the pages that are touched. */
    int is_lazy = nbytes > MOST_IDLE_BYTES;
    pijit_allocated_bytes += nbytes >= HUGE_BYTES ? nbytes : 0;
    if (is_lazy)
        pijit_drop_spares(call, MOST_IDLE_BYTES);
    Buffer *buffer = nbytes >= HUGE_BYTES && !is_lazy ? take_spare(call, nbytes) : NULL;
    if (!buffer && nbytes >= HUGE_BYTES && (buffer = obtain(nbytes, 1)))
        nbytes = 0;
    if (!buffer && !(buffer = pijit_allocate(call, nbytes)))
        return NULL;
    buffer->ob_base.ob_refcnt = 1;
    buffer->array = NULL;
    memset(buffer_data(buffer), 0, nbytes);
    return buffer;
}

/* Once a buffer is boxed its ndarray owns the memory, and the buffer only keeps that alive. If
   NumPy gives the memory back first (`resize`), it stays until native code has let go too. */
#define ABANDONED UINT64_MAX

void pijit_drop_buffer(Call *call, Buffer *buffer) {
    PyObject *array = buffer->array;
    if (array) {
        if (buffer->layout == ABANDONED)
            recycle(buffer);
        Py_DECREF(array);
    } else if (buffer->capacity <= SMALL_BYTES) {
        recycle(buffer);
    } else {
        if (call->spare_count == SPARE_BUFFERS) {
            recycle(call->spares[0]);
            memmove(call->spares, call->spares + 1, --call->spare_count * sizeof(Buffer *));
        }
        call->spares[call->spare_count++] = buffer;
    }
}

void pijit_release(Call *call, PyObject *owner) {
    if (!owner)
        return;
    if (Py_REFCNT(owner) > 1) {
        Py_SET_REFCNT(owner, Py_REFCNT(owner) - 1);
    } else if (Py_IS_TYPE(owner, &pijit_BufferTag)) {
        owner->ob_refcnt = 0;
        pijit_drop_buffer(call, (Buffer *)owner);
    } else if (Py_IS_TYPE(owner, &pijit_ContainerTag)) {
        pijit_drop_container(call, (Container *)owner);
    } else if (Py_IS_TYPE(owner, &pijit_StructTag)) {
        pijit_drop_struct(call, owner);
    } else {
        pijit_drop_object(owner);
    }
}

static void pijit_release_all(Call *call, PyObject **owners, int64_t count) {
    for (int64_t at = 0; at < count; at++)
        if (owners[at])
            pijit_release(call, owners[at]);
}

/* For the temporaries of a threaded loop, which has no GIL and so no free lists. */

static Buffer *counted(Buffer *buffer) {
    if (buffer)
        buffer->ob_base.ob_refcnt = 1;
    return buffer;
}

static Buffer *pijit_allocate_alone(Call *call, int64_t nbytes) {
    return nbytes < 0 ? NULL : counted(obtain(nbytes, 0));
}

static Buffer *pijit_allocate_zeroed_alone(Call *call, int64_t nbytes) {
    return nbytes < 0 ? NULL : counted(obtain(nbytes, 1));
}

static void pijit_release_alone(Call *call, Buffer *buffer) {
    if (buffer && !--buffer->ob_base.ob_refcnt)
        free(buffer->capacity > TINY_BYTES ? *block_of(buffer) : buffer);
}

static void pijit_release_all_alone(Call *call, Buffer **buffers, int64_t count) {
    for (int64_t at = 0; at < count; at++)
        pijit_release_alone(call, buffers[at]);
}

/* NumPy's allocator interface, through which a boxed buffer is resized and freed. */

static void *handler_malloc(void *context, size_t size) {
    Buffer *buffer = allocate(NULL, size);
    if (!buffer)
        return NULL;
    buffer->ob_base.ob_refcnt = 0;
    return buffer_data(buffer);
}

static void *handler_calloc(void *context, size_t count, size_t size) {
    void *data = handler_malloc(context, count * size);
    return data ? memset(data, 0, count * size) : NULL;
}

static void handler_free(void *context, void *data, size_t size) {
    if (!data)
        return;
    Buffer *buffer = (Buffer *)data - 1;
    if (buffer->ob_base.ob_refcnt)
        buffer->layout = ABANDONED;
    else
        recycle(buffer);
}

static void *handler_realloc(void *context, void *data, size_t size) {
    /* NumPy may resize without the GIL. */
    PyGILState_STATE state = PyGILState_Ensure();
    void *moved = handler_malloc(context, size);
    if (moved && data) {
        memcpy(moved, data, Py_MIN(size, (size_t)((Buffer *)data - 1)->capacity));
        handler_free(context, data, 0);
    }
    PyGILState_Release(state);
    return moved;
}

static PyDataMem_Handler handler = {
    "pijit", 1, {NULL, handler_malloc, handler_calloc, handler_realloc, handler_free}};

#define NUMPY_TRACE_DOMAIN 389047

PyObject *pijit_buffer_array(Buffer *buffer) {
    if (buffer->array)
        return buffer->array;
    int ndim = buffer->layout >> 8 & 0xff;
    PyArray_Descr *descr = PyArray_DescrFromType(buffer->layout & 0xff);
    npy_intp strides[BUFFER_RANK], nbytes = PyDataType_ELSIZE(descr);
    for (int rank = ndim - 1; rank >= 0; rank--) {
        int axis = buffer->layout >> (16 + 4 * rank) & 15;
        strides[axis] = nbytes;
        nbytes *= buffer->sizes[axis];
    }
    if (!nbytes)
        memset(strides, 0, sizeof strides);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, descr, ndim, (npy_intp *)buffer->sizes,
                                           strides, buffer_data(buffer), NPY_ARRAY_WRITEABLE, NULL);
    if (!array)
        return NULL;
    ((PyArrayObject_fields *)array)->mem_handler = Py_NewRef(handler_capsule);
    PyArray_ENABLEFLAGS((PyArrayObject *)array, NPY_ARRAY_OWNDATA);
    if (nbytes > SMALL_BYTES)
        PyTraceMalloc_Track(NUMPY_TRACE_DOMAIN, (uintptr_t)buffer_data(buffer), nbytes);
    return buffer->array = array;
}

/* Copies an array into packed memory, in C order. */
void pijit_copy_strided(char *target, const char *source, int ndim, const npy_intp *sizes,
                        const npy_intp *strides, int64_t itemsize) {
    while (ndim && (strides[ndim - 1] == itemsize || sizes[ndim - 1] == 1))
        itemsize *= sizes[--ndim];
    if (!ndim) {
        memcpy(target, source, itemsize);
        return;
    }
    int64_t row = itemsize * PyArray_MultiplyList(sizes + 1, ndim - 1);
    for (npy_intp at = 0; at < sizes[0]; at++, target += row, source += strides[0]) {
        if (ndim == 1 && itemsize == 8)
            memcpy(target, source, 8);
        else
            pijit_copy_strided(target, source, ndim - 1, sizes + 1, strides + 1, itemsize);
    }
}

int pijit_buffer_init(void) {
    if (handler_capsule)
        return 0;
    handler_capsule = PyCapsule_New(&handler, "mem_handler", NULL);
    return handler_capsule ? 0 : -1;
}

const Export pijit_buffer_exports[] = {
    EXPORT(pijit_allocate), EXPORT(pijit_allocate_zeroed), EXPORT(pijit_release),
    EXPORT(pijit_release_all), EXPORT(pijit_are_mirrors), EXPORT(pijit_allocate_alone),
    EXPORT(pijit_allocate_zeroed_alone), EXPORT(pijit_release_alone),
    EXPORT(pijit_release_all_alone), {0}};
