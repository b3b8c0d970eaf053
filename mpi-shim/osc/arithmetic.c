#include "mpi-shim/osc/arithmetic.h"

/* Open MPI's lower layer does not count a pair of integers as predefined. */
bool osc_is_integer(const ompi_datatype_t* element) {
    const uint16_t flags = element->super.flags;
    return element->super.size <= kOscWord && (flags & OPAL_DATATYPE_FLAG_PREDEFINED) != 0 &&
           (flags & OMPI_DATATYPE_FLAG_DATA_TYPE) == OMPI_DATATYPE_FLAG_DATA_INT;
}

/* Not MPI_Reduce_local, which refuses once this process is in MPI_Finalize. */
void osc_reduce(MPI_Op op, ompi_datatype_t* element, const void* operands, void* values, int count) {
    const mca_coll_base_comm_coll_t* calls = ompi_mpi_comm_self.comm.c_coll;
    calls->coll_reduce_local(operands, values, count, element, op, calls->coll_reduce_local_module);
}

/* The top bit of each integer is added apart, so that no carry reaches the next. */
static uint64_t sums(uint64_t left, uint64_t right, size_t size) {
    static const uint64_t top_bits[] = {[1] = UINT64_C(0x8080808080808080),
                                        [2] = UINT64_C(0x8000800080008000),
                                        [4] = UINT64_C(0x8000000080000000),
                                        [8] = UINT64_C(0x8000000000000000)};
    const uint64_t top = top_bits[size];
    return ((left & ~top) + (right & ~top)) ^ ((left ^ right) & top);
}

static inline void apply_to(const struct osc_change* change, void* values, size_t length) {
    uint64_t operand = 0;
    uint64_t value = 0;
    memcpy(&operand, change->operands, length);
    memcpy(&value, values, length);
    if (change->op == MPI_REPLACE) {
        value = operand;
    } else if (change->op == MPI_SUM) {
        value = sums(value, operand, change->element->super.size);
    } else {
        osc_reduce(change->op, change->element, &operand, &value,
                   (int)(length / change->element->super.size));
    }
    memcpy(values, &value, length);
}

void osc_apply(const struct osc_change* change, void* values) {
    if (change->op == MPI_NO_OP ||
        (change->expected != NULL && memcmp(values, change->expected, change->length) != 0)) {
        return;
    }
    /* With a constant length, the copies of an array's inner words are plain moves. */
    if (change->length == kOscWord) {
        apply_to(change, values, kOscWord);
    } else {
        apply_to(change, values, change->length);
    }
}
