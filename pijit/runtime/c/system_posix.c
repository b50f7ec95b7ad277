/* system.h, for Linux and macOS. */
#include "pijit.h"

#ifndef _WIN32

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#ifdef __APPLE__
#include <libkern/OSCacheControl.h>
#include <mach/mach.h>
#endif

/* macOS would give a thread 512 kB. */
#define WORKER_STACK_SIZE ((size_t)8 << 20)
#define GUARD_SIZE ((size_t)64 << 10)
#define PAGE_BYTES 4096

#ifdef __APPLE__

int pijit_find_thread_clock(ThreadClock *clock) {
    *clock = pthread_mach_thread_np(pthread_self());
    return 0;
}

int64_t pijit_thread_time(ThreadClock clock) {
    thread_basic_info_data_t used = {0};
    mach_msg_type_number_t count = THREAD_BASIC_INFO_COUNT;
    thread_info((thread_t)clock, THREAD_BASIC_INFO, (thread_info_t)&used, &count);
    int64_t seconds = used.user_time.seconds + used.system_time.seconds;
    return (seconds * 1000000 + used.user_time.microseconds + used.system_time.microseconds) * 1000;
}

void pijit_find_stack(void **low, size_t *size) {
    *size = pthread_get_stacksize_np(pthread_self());
    *low = (char *)pthread_get_stackaddr_np(pthread_self()) - *size;
}

FILE *pijit_open_proc(const char *path) { return NULL; }

int pijit_read_safely(const void *from, void *to, size_t size) { return 0; }

#else

int pijit_find_thread_clock(ThreadClock *clock) {
    clockid_t found = 0;
    int error = pthread_getcpuclockid(pthread_self(), &found);
    *clock = found;
    return error;
}

int64_t pijit_thread_time(ThreadClock clock) { return pijit_time_on((clockid_t)clock); }

void pijit_find_stack(void **low, size_t *size) {
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, low, size);
        pthread_attr_destroy(&attributes);
    }
}

FILE *pijit_open_proc(const char *path) { return fopen(path, "re"); }

int pijit_read_safely(const void *from, void *to, size_t size) {
    struct iovec local = {to, size}, remote = {(void *)from, size};
    return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == (ssize_t)size;
}

#endif

int pijit_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    sigset_t all, before;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_SIZE);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals must go to Python's threads */
    int error = pthread_create(thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error;
}

int pijit_at_fork(void (*before)(void), void (*in_child)(void)) {
    return pthread_atfork(before, NULL, in_child);
}

/* Calls `run(argument, low)` with the stack pointer at `top`. The frame pointer leads back, for the
   return and for unwinders. `makecontext` would do, but macOS has deprecated it. */
void pijit_switch_stack(void *argument, char *low, SegmentTask run, char *top);

#ifdef __APPLE__
#define SWITCH_STACK ".private_extern _pijit_switch_stack\n_pijit_switch_stack:\n"
#define IN_TEXT(code) ".text\n" code
#else
#define SWITCH_STACK                                                                               \
    ".globl pijit_switch_stack\n.hidden pijit_switch_stack\n"                                      \
    ".type pijit_switch_stack, %function\npijit_switch_stack:\n"
#define IN_TEXT(code) ".pushsection .text\n" code ".popsection\n"
#endif

#ifdef __x86_64__
#define INSTRUCTIONS                                                                               \
    "push %rbp\n.cfi_def_cfa_offset 16\n.cfi_offset %rbp, -16\n"                                   \
    "mov %rsp, %rbp\n.cfi_def_cfa_register %rbp\n"                                                 \
    "mov %rcx, %rsp\n"                                                                             \
    "call *%rdx\n"                                                                                 \
    "leave\n.cfi_def_cfa %rsp, 8\n"
#else
#define INSTRUCTIONS                                                                               \
    "stp x29, x30, [sp, #-16]!\n"                                                                  \
    "mov x29, sp\n.cfi_def_cfa x29, 16\n.cfi_offset x30, -8\n.cfi_offset x29, -16\n"               \
    "mov sp, x3\n"                                                                                 \
    "blr x2\n"                                                                                     \
    "mov sp, x29\n"                                                                                \
    "ldp x29, x30, [sp], #16\n"
#endif

__asm__(IN_TEXT(".p2align 4\n" SWITCH_STACK ".cfi_startproc\n" INSTRUCTIONS "ret\n.cfi_endproc\n"));

int pijit_run_on_segment(SegmentTask run, void *argument) {
    /* It keeps a loop at the brink from mapping a segment in each iteration. */
    static char *spare;
    char *segment = spare;
    spare = NULL;
    if (!segment) {
        if (!(segment = pijit_map_pages(SEGMENT_SIZE)))
            return -1;
        mprotect(segment, GUARD_SIZE, PROT_NONE);
    }
    pijit_switch_stack(argument, segment, run, segment + SEGMENT_SIZE);
    if (spare)
        pijit_unmap_pages(spare, SEGMENT_SIZE);
    spare = segment;
    return 0;
}

static rlim_t limit_on(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

static int is_overcommit_off(void) {
    FILE *file = pijit_open_proc("/proc/sys/vm/overcommit_memory");
    int mode = file ? fgetc(file) : EOF;
    if (file)
        fclose(file);
    return mode == '2';
}

int pijit_is_memory_limited(void) {
    return limit_on(RLIMIT_AS) != RLIM_INFINITY || limit_on(RLIMIT_DATA) != RLIM_INFINITY ||
           is_overcommit_off();
}

void pijit_prefer_huge_pages(char *start, size_t size) {
#ifdef MADV_HUGEPAGE
    uintptr_t skipped = -(uintptr_t)start % PAGE_BYTES;
    madvise(start + skipped, size - skipped, MADV_HUGEPAGE);
#endif
}

uint64_t pijit_memory_size(void) {
    uint64_t size = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    uint64_t allowed = limit_on(RLIMIT_AS);
    return Py_MIN(size, allowed);
}

void *pijit_map_pages(size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

void pijit_unmap_pages(void *start, size_t size) { munmap(start, size); }

int pijit_make_executable(void *start, size_t size) {
    if (mprotect(start, size, PROT_READ | PROT_EXEC)) {
        PyErr_SetFromErrno(PyExc_OSError);
        return -1;
    }
#ifdef __APPLE__
    sys_icache_invalidate(start, size);
#else
    __builtin___clear_cache(start, (char *)start + size);
#endif
    return 0;
}

#endif
