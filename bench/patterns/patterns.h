/* What the patterns share. Every one runs on two ranks, through plain MPI, and checks what arrives. */
#ifndef TRUNKLINE_BENCH_PATTERNS_PATTERNS_H
#define TRUNKLINE_BENCH_PATTERNS_PATTERNS_H

#include <mpi.h>
#include <stdint.h>

enum { ARENA = 32 << 20 };

extern int rank;
extern int peer;
extern char* out; /* an arena each */
extern char* in;
extern uint64_t serial; /* the same in both ranks */

typedef struct {
    const char* prefix;
    int (*step)(int size); /* returns how many operations it has timed */
    long least;            /* every size is a multiple of it */
    long most;

    /* Around a case's steps. They may be null. */
    void (*open)(int size);
    void (*close)(void);
} Pattern;

/* Each ends with one that has no prefix. */
extern const Pattern message_patterns[];
extern const Pattern collective_patterns[];
extern const Pattern window_patterns[];

_Noreturn void fail(const char* why, const char* what);

static inline void stamp(char* message, int size, uint64_t value) {
    message[0] = (char)value;
    message[size - 1] = (char)value;
}

static inline void check(const char* message, int size, uint64_t value) {
    if (message[0] != (char)value || message[size - 1] != (char)value) {
        fail("received", "wrong data");
    }
}

/* For a message whose bytes all have that value. */
void read_all(const char* message, int size, uint64_t value);

#endif
