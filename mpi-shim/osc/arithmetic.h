/* What an accumulate makes of the values that it finds. Origins and executors both compute it. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_ARITHMETIC_H
#define TRUNKLINE_MPI_SHIM_OSC_ARITHMETIC_H

#include "mpi-shim/osc/window.h"

/* Of at most a word. Only these are changed by the library's atomics. */
bool osc_is_integer(const ompi_datatype_t* element);

/* Arrays of the element. */
void osc_reduce(MPI_Op op, ompi_datatype_t* element, const void* operands, void* values, int count);

/* An accumulate on whole integers that lie side by side in one word. */
struct osc_change {
    MPI_Op op;
    ompi_datatype_t* element;
    const unsigned char* operands;
    const unsigned char* expected; /* or null */
    size_t length;
};

/* `values` need not be aligned. */
void osc_apply(const struct osc_change* change, void* values);

#endif
