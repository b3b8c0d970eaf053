// Verbs that the device lacks. Left out, they would reach libibverbs and crash it on our objects.
#include <infiniband/verbs.h>

#include <cerrno>

#include "softdev/adapter/support.hpp"

namespace {

int refuse() {
    errno = EOPNOTSUPP;
    return EOPNOTSUPP;
}

std::nullptr_t refuse_creation() {
    refuse();
    return nullptr;
}

}  // namespace

SOFTDEV_EXPORT int ibv_attach_mcast(ibv_qp*, const ibv_gid*, uint16_t) {
    return refuse();
}

SOFTDEV_EXPORT int ibv_detach_mcast(ibv_qp*, const ibv_gid*, uint16_t) {
    return refuse();
}

SOFTDEV_EXPORT int ibv_resize_cq(ibv_cq*, int) {
    return refuse();
}

SOFTDEV_EXPORT int ibv_query_ece(ibv_qp*, ibv_ece*) {
    return refuse();
}

SOFTDEV_EXPORT int ibv_set_ece(ibv_qp*, ibv_ece*) {
    return refuse();
}

SOFTDEV_EXPORT int ibv_resolve_eth_l2_from_gid(ibv_context*, ibv_ah_attr*, uint8_t[ETHERNET_LL_SIZE],
                                               uint16_t*) {
    return -refuse();
}

// This result means that the region is as it was.
SOFTDEV_EXPORT int ibv_rereg_mr(ibv_mr*, int, ibv_pd*, void*, size_t, int) {
    refuse();
    return IBV_REREG_MR_ERR_INPUT;
}

SOFTDEV_EXPORT ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, uint64_t, size_t, uint64_t, int, int) {
    return refuse_creation();
}

SOFTDEV_EXPORT ibv_context* ibv_import_device(int) {
    return refuse_creation();
}

SOFTDEV_EXPORT ibv_pd* ibv_import_pd(ibv_context*, uint32_t) {
    return refuse_creation();
}

SOFTDEV_EXPORT ibv_mr* ibv_import_mr(ibv_pd*, uint32_t) {
    return refuse_creation();
}

SOFTDEV_EXPORT ibv_dm* ibv_import_dm(ibv_context*, uint32_t) {
    return refuse_creation();
}

SOFTDEV_EXPORT void ibv_unimport_pd(ibv_pd*) {}
SOFTDEV_EXPORT void ibv_unimport_mr(ibv_mr*) {}
SOFTDEV_EXPORT void ibv_unimport_dm(ibv_dm*) {}
