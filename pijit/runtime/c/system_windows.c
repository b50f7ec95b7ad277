/* system.h, for Windows. */
#include "pijit.h"

#ifdef _WIN32

#include <windows.h>

#define FIRST_COMMIT ((size_t)64 << 10)

double (*pijit_exp)(double), (*pijit_log)(double);

static __attribute__((constructor)) void find_routines(void) {
    HMODULE library = GetModuleHandleA("ucrtbase.dll");
    pijit_exp = (void *)GetProcAddress(library, "exp");
    pijit_log = (void *)GetProcAddress(library, "log");
}

int pijit_find_thread_clock(ThreadClock *clock) {
    *clock = GetCurrentThreadId();
    return 0;
}

static int64_t nanoseconds_in(FILETIME time) {
    return ((int64_t)time.dwHighDateTime << 32 | time.dwLowDateTime) * 100;
}

int64_t pijit_thread_time(ThreadClock clock) {
    FILETIME began, ended, kernel = {0}, user = {0};
    HANDLE thread = OpenThread(THREAD_QUERY_LIMITED_INFORMATION, FALSE, (DWORD)clock);
    if (thread) {
        GetThreadTimes(thread, &began, &ended, &kernel, &user);
        CloseHandle(thread);
    }
    return nanoseconds_in(kernel) + nanoseconds_in(user);
}

/* No signal goes to a thread here, and each gets as large a stack as Python's first. */
int pijit_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
    return pthread_create(thread, NULL, run, argument);
}

int pijit_at_fork(void (*before)(void), void (*in_child)(void)) { return 0; }

void pijit_find_stack(void **low, size_t *size) {
    ULONG_PTR first, end;
    GetCurrentThreadStackLimits(&first, &end);
    *low = (void *)first;
    *size = end - first;
}

/* A segment is a fiber, since the system must know of a stack to grow it. */
typedef struct {
    void *fiber, *caller, *argument;
    SegmentTask run;
} Segment;

static void WINAPI serve(void *parameter) {
    Segment *segment = parameter;
    void *low;
    size_t size;
    pijit_find_stack(&low, &size);
    for (;;) {
        segment->run(segment->argument, low);
        SwitchToFiber(segment->caller);
    }
}

static void free_segment(Segment *segment) {
    if (segment && segment->fiber)
        DeleteFiber(segment->fiber);
    free(segment);
}

int pijit_run_on_segment(SegmentTask run, void *argument) {
    /* It keeps a loop at the brink from making a fiber in each iteration. */
    static Segment *spare;
    Segment *segment = spare;
    spare = NULL;
    if (!segment && (segment = calloc(1, sizeof *segment)))
        segment->fiber = CreateFiberEx(FIRST_COMMIT, SEGMENT_SIZE, 0, serve, segment);
    int was_fiber = IsThreadAFiber();
    if (!segment || !segment->fiber ||
        !(segment->caller = was_fiber ? GetCurrentFiber() : ConvertThreadToFiber(NULL))) {
        free_segment(segment);
        return -1;
    }
    segment->run = run;
    segment->argument = argument;
    SwitchToFiber(segment->fiber);
    if (!was_fiber)
        ConvertFiberToThread();
    free_segment(spare);
    spare = segment;
    return 0;
}

int pijit_is_memory_limited(void) {
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION job = {0};
    QueryInformationJobObject(NULL, JobObjectExtendedLimitInformation, &job, sizeof job, NULL);
    DWORD on_memory = JOB_OBJECT_LIMIT_PROCESS_MEMORY | JOB_OBJECT_LIMIT_JOB_MEMORY;
    return (job.BasicLimitInformation.LimitFlags & on_memory) != 0;
}

void pijit_prefer_huge_pages(char *start, size_t size) {}

FILE *pijit_open_proc(const char *path) { return NULL; }

int pijit_read_safely(const void *from, void *to, size_t size) { return 0; }

uint64_t pijit_memory_size(void) {
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    return GlobalMemoryStatusEx(&memory) ? memory.ullTotalPhys : UINT64_MAX;
}

void *pijit_map_pages(size_t size) {
    return VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void pijit_unmap_pages(void *start, size_t size) { VirtualFree(start, 0, MEM_RELEASE); }

int pijit_make_executable(void *start, size_t size) {
    DWORD before;
    if (VirtualProtect(start, size, PAGE_EXECUTE_READ, &before) &&
        FlushInstructionCache(GetCurrentProcess(), start, size))
        return 0;
    PyErr_SetFromWindowsErr(0);
    return -1;
}

#endif
