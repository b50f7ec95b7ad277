/* Random streams: NumPy's, under their locks, and the draws that no library exports. */
#include "support.h"

#include <math.h>
#include <numpy/random/bitgen.h>

/* A generator's lock is taken at its first draw, and held until other Python code can run. */
void pijit_drop_streams(Call *call) {
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    while (call->stream_count) {
        Stream stream = call->streams[--call->stream_count];
        call->streams[call->stream_count].generator = NULL;
        Py_XDECREF(PyObject_CallMethod(stream.lock, "release", NULL));
        Py_DECREF(stream.lock);
        Py_DECREF(stream.generator);
    }
    PyErr_Restore(kind, error, traceback);
}

static int acquire(Call *call, PyObject *lock) {
    /* Never wait for one lock while holding another. */
    if (call->stream_count && call->stream_count < HELD_STREAMS) {
        PyObject *taken = PyObject_CallMethod(lock, "acquire", "O", Py_False);
        Py_XDECREF(taken);
        if (taken != Py_False)
            return taken ? 0 : -1;
    }
    pijit_drop_streams(call);
    pijit_yields++;
    PyObject *taken = PyObject_CallMethod(lock, "acquire", NULL);
    Py_XDECREF(taken);
    return taken ? 0 : -1;
}

/* What a RandomState embeds. `self` points at `bits`, which is how it is found. */
typedef struct {
    bitgen_t bits, *self;
    int has_spare;
    double spare;
} Legacy;

static Legacy *legacy_in(PyObject *owner) {
    char *last = (char *)owner + Py_TYPE(owner)->tp_basicsize - sizeof(Legacy);
    for (char *at = (char *)(owner + 1); at <= last; at += sizeof(void *))
        if (((Legacy *)at)->self == &((Legacy *)at)->bits)
            return (Legacy *)at;
    PyErr_SetString(PyExc_SystemError, "a RandomState is not laid out as pijit found it to be");
    return NULL;
}

static __attribute__((noinline)) void *open_stream(Call *call, PyObject *generator, int is_legacy) {
    PyObject *bits =
        PyObject_GetAttrString(generator, is_legacy ? "_bit_generator" : "bit_generator");
    PyObject *capsule = bits ? PyObject_GetAttrString(bits, "capsule") : NULL;
    void *state = NULL;
    if (capsule)
        state = is_legacy ? legacy_in(generator) : PyCapsule_GetPointer(capsule, "BitGenerator");
    PyObject *lock = state ? PyObject_GetAttrString(bits, "lock") : NULL;
    Py_XDECREF(bits);
    Py_XDECREF(capsule);
    if (!lock || acquire(call, lock) < 0) {
        Py_XDECREF(lock);
        return NULL;
    }
    call->streams[call->stream_count++] = (Stream){Py_NewRef(generator), lock, state};
    return state;
}

/* The `bitgen_t` that NumPy's distributions take. Generated code tries the first stream itself. */
static void *pijit_stream(Call *call, PyObject *generator, int64_t is_legacy) {
    for (int at = 0; at < call->stream_count; at++)
        if (LIKELY(call->streams[at].generator == generator))
            return call->streams[at].state;
    return open_stream(call, generator, is_legacy);
}

static inline double unit(Legacy *stream) { return stream->bits.next_double(stream->bits.state); }

/* Marsaglia's polar method, which makes two values and keeps one for the next draw. */
static double pijit_legacy_normal(Legacy *stream) {
    double x = stream->spare, y, square;
    if (stream->has_spare) {
        stream->has_spare = 0;
        stream->spare = 0;
        return x;
    }
    do {
        x = 2 * unit(stream) - 1;
        y = 2 * unit(stream) - 1;
        square = x * x + y * y;
    } while (square >= 1 || square == 0);
    double scale = sqrt(-2 * log(square) / square);
    stream->has_spare = 1;
    stream->spare = scale * x;
    return scale * y;
}

static double pijit_legacy_lognormal(Legacy *stream, double mean, double sigma) {
    return exp(mean + sigma * pijit_legacy_normal(stream));
}

static double pijit_legacy_exponential(Legacy *stream) { return -log(1 - unit(stream)); }

enum { WORDS = 624, LAG = 397 };

/* A `random.Random`, which is Matsumoto and Nishimura's MT19937. The GIL is its lock. */
typedef struct {
    PyObject_HEAD
    int used;
    uint32_t words[WORDS];
} Twister;

static inline uint32_t twisted(uint32_t word, uint32_t next, uint32_t far) {
    return far ^ ((word & 0x80000000u) | (next & 0x7fffffffu)) >> 1 ^ (-(next & 1) & 0x9908b0dfu);
}

static __attribute__((noinline)) void refill(Twister *stream) {
    uint32_t *words = stream->words;
    for (int at = 0; at < WORDS - LAG; at++)
        words[at] = twisted(words[at], words[at + 1], words[at + LAG]);
    for (int at = WORDS - LAG; at < WORDS - 1; at++)
        words[at] = twisted(words[at], words[at + 1], words[at + LAG - WORDS]);
    words[WORDS - 1] = twisted(words[WORDS - 1], words[0], words[LAG - 1]);
    stream->used = 0;
}

static inline uint64_t next_word(Twister *stream) {
    if (UNLIKELY(stream->used >= WORDS))
        refill(stream);
    uint32_t word = stream->words[stream->used++];
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680u;
    word ^= word << 15 & 0xefc60000u;
    return word ^ word >> 18;
}

static double pijit_python_random(Twister *stream) {
    uint64_t high = next_word(stream) >> 5;
    return (int64_t)(high << 26 | next_word(stream) >> 6) * 0x1p-53;
}

/* For 1 to 63 bits. The low word comes first, and a part of a word is taken from its top. */
static int64_t pijit_python_getrandbits(Twister *stream, int64_t bits) {
    uint64_t low = next_word(stream);
    return bits <= 32 ? low >> (32 - bits) : low | next_word(stream) >> (64 - bits) << 32;
}

const Export pijit_draw_exports[] = {EXPORT(pijit_stream),
                                     EXPORT(pijit_legacy_normal),
                                     EXPORT(pijit_legacy_lognormal),
                                     EXPORT(pijit_legacy_exponential),
                                     EXPORT(pijit_python_random),
                                     EXPORT(pijit_python_getrandbits),
                                     {0}};
