/* Keeps what a long kernel overwrites, so that it can be stopped with nothing half written. */
#ifndef PIJIT_UNDO_H
#define PIJIT_UNDO_H

#include "support.h"

/* `regions` is a count, and then for each its rank, item size, data, sizes and strides. */
typedef struct {
    const Word *regions;
    Buffer *saved; /* for the caller to release */
    int64_t nbytes;
} Undo;

/* Copies the regions, unless they have more bytes than this or there is no room. True if it did. */
int pijit_save(Call *call, Undo *undo, int64_t most_bytes);

/* Puts back what was saved, and keeps in its place what has been written since. */
void pijit_undo(Undo *undo);
void pijit_redo(Undo *undo);

#endif
