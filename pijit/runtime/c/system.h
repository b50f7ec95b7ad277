/* All that the extension asks of the operating system. No other file tests for one, or includes a
   header that one of them lacks. On Windows, MinGW supplies threads and clocks under POSIX's
   names. */
#ifndef PIJIT_SYSTEM_H
#define PIJIT_SYSTEM_H

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* CPython's internal headers would take MinGW's locks for its own, and misplace what follows. */
#ifdef _WIN32
#undef _POSIX_THREADS
#undef _POSIX_SEMAPHORES
#endif

/* Two words that a function gives to generated code. A vector comes back in a register under every
   calling convention, where Windows would return a struct through memory. */
typedef int64_t Pair __attribute__((vector_size(16)));

/* MinGW has its own versions of these, which round otherwise than those that NumPy calls. */
#ifdef _WIN32
extern double (*pijit_exp)(double), (*pijit_log)(double);
#define exp(x) pijit_exp(x)
#define log(x) pijit_log(x)
#endif

/* Clocks, in nanoseconds */

#ifndef CLOCK_MONOTONIC_COARSE
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif

static inline int64_t pijit_time_on(clockid_t clock) {
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static inline int64_t pijit_now(void) { return pijit_time_on(CLOCK_MONOTONIC); }

/* The clock of the calling thread's processor time, which any thread may then read. The first gives
   0, or a value for errno. */
typedef intptr_t ThreadClock;
int pijit_find_thread_clock(ThreadClock *clock);
int64_t pijit_thread_time(ThreadClock clock);

/* Threads */

/* As pthread_create, for a thread that receives no signal and has room for any kernel's frame. */
int pijit_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);
/* As pthread_atfork. */
int pijit_at_fork(void (*before)(void), void (*in_child)(void));

/* Stacks */

/* The calling thread's own. Leaves both as they are if it cannot tell. */
void pijit_find_stack(void **low, size_t *size);
/* Calls `run` on a new stack of SEGMENT_SIZE bytes, which starts at `low`. Gives -1 if there is no
   memory for one. It needs the GIL. */
#define SEGMENT_SIZE ((size_t)16 << 20)
typedef void (*SegmentTask)(void *argument, char *low);
int pijit_run_on_segment(SegmentTask run, void *argument);

/* Memory */

/* Whether an allocation may fail although it is far smaller than the machine's memory. */
int pijit_is_memory_limited(void);
void pijit_prefer_huge_pages(char *start, size_t size);
/* One of the files in which Linux describes itself, or NULL. */
FILE *pijit_open_proc(const char *path);

/* Copies memory that may not be mapped. Gives 0 if it is not, and always on macOS and Windows. */
int pijit_read_safely(const void *from, void *to, size_t size);

/* The bytes that the machine has, or that the process may use if those are fewer. */
uint64_t pijit_memory_size(void);

/* Private, zeroed pages, or NULL. */
void *pijit_map_pages(size_t size);
void pijit_unmap_pages(void *start, size_t size);
/* Gives -1 with an error set, or 0. */
int pijit_make_executable(void *start, size_t size);

#endif
