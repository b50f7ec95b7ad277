/* Regions may overlap, so redoing makes the exchanges of undoing in the reverse order. */
#include "undo.h"

typedef struct {
    int64_t ndim, itemsize;
    char *data;
    npy_intp axes[]; /* the sizes, then the strides */
} Region;

static const Region *region_at(const Undo *undo, int64_t position) {
    const Word *word = undo->regions + 1;
    while (position--)
        word += 3 + 2 * word->integer;
    return (const Region *)word;
}

static int64_t byte_count(const Region *region) {
    return region->itemsize * PyArray_MultiplyList(region->axes, (int)region->ndim);
}

int pijit_save(Call *call, Undo *undo, int64_t most_bytes) {
    for (int64_t n = 0; n < undo->regions->integer; n++)
        undo->nbytes += byte_count(region_at(undo, n));
    if (undo->nbytes > most_bytes)
        return 0;
    if (!(undo->saved = pijit_allocate(call, undo->nbytes))) {
        PyErr_Clear();
        return 0;
    }
    char *saved = buffer_data(undo->saved);
    for (int64_t n = 0; n < undo->regions->integer; n++) {
        const Region *region = region_at(undo, n);
        if (byte_count(region))
            pijit_copy_strided(saved, region->data, (int)region->ndim, region->axes,
                               region->axes + region->ndim, region->itemsize);
        saved += byte_count(region);
    }
    return 1;
}

/* The `nbytes` at `saved` are the axes from `axis` inwards, packed. */
static void exchange(const Region *region, int axis, char *data, char *saved, int64_t nbytes,
                     int is_backward) {
    if (axis == region->ndim) {
        for (int64_t at = 0; at < nbytes; at++) {
            char byte = data[at];
            data[at] = saved[at];
            saved[at] = byte;
        }
        return;
    }
    npy_intp size = region->axes[axis], stride = region->axes[region->ndim + axis];
    int64_t row = size ? nbytes / size : 0;
    for (npy_intp n = 0; n < size; n++) {
        npy_intp at = is_backward ? size - 1 - n : n;
        exchange(region, axis + 1, data + at * stride, saved + at * row, row, is_backward);
    }
}

void pijit_undo(Undo *undo) {
    char *saved = buffer_data(undo->saved);
    for (int64_t n = 0; n < undo->regions->integer; n++) {
        const Region *region = region_at(undo, n);
        exchange(region, 0, region->data, saved, byte_count(region), 0);
        saved += byte_count(region);
    }
}

void pijit_redo(Undo *undo) {
    char *saved = buffer_data(undo->saved) + undo->nbytes;
    for (int64_t n = undo->regions->integer - 1; n >= 0; n--) {
        const Region *region = region_at(undo, n);
        saved -= byte_count(region);
        exchange(region, 0, region->data, saved, byte_count(region), 1);
    }
}
