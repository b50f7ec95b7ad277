/* What the thread pool offers to loops.c. */
#ifndef PIJIT_POOL_H
#define PIJIT_POOL_H

#include "pijit.h"

/* How many threads a job could have now, or -1 with an error set. */
int pijit_free_threads(void);

/* Runs a task, without the GIL, in this thread, which leads, and in such others as wake in time. */
typedef void (*Task)(void *argument, int is_leading);
void pijit_run_on_each(Call *call, int threads, Task task, void *argument);

int pijit_loops_init(PyObject *module);

#endif
