// Verbs that the device lacks. Left out, they would reach libibverbs and crash it on our objects.
#include <cerrno>
#include <cstddef>

#include "softdev/adapter/verbs.hpp"

using namespace softdev;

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

int own::ibv_attach_mcast(ibv_qp*, const ibv_gid*, uint16_t) {
    return refuse();
}

int own::ibv_detach_mcast(ibv_qp*, const ibv_gid*, uint16_t) {
    return refuse();
}

int own::ibv_resize_cq(ibv_cq*, int) {
    return refuse();
}

int own::ibv_query_ece(ibv_qp*, ibv_ece*) {
    return refuse();
}

int own::ibv_set_ece(ibv_qp*, ibv_ece*) {
    return refuse();
}

int own::ibv_resolve_eth_l2_from_gid(ibv_context*, ibv_ah_attr*, uint8_t[ETHERNET_LL_SIZE], uint16_t*) {
    return -refuse();
}

// This result means that the region is as it was.
int own::ibv_rereg_mr(ibv_mr*, int, ibv_pd*, void*, size_t, int) {
    refuse();
    return IBV_REREG_MR_ERR_INPUT;
}

ibv_mr* own::ibv_reg_dmabuf_mr(ibv_pd*, uint64_t, size_t, uint64_t, int, int) {
    return refuse_creation();
}

ibv_context* own::ibv_import_device(int) {
    return refuse_creation();
}

ibv_pd* own::ibv_import_pd(ibv_context*, uint32_t) {
    return refuse_creation();
}

ibv_mr* own::ibv_import_mr(ibv_pd*, uint32_t) {
    return refuse_creation();
}

ibv_dm* own::ibv_import_dm(ibv_context*, uint32_t) {
    return refuse_creation();
}

void own::ibv_unimport_pd(ibv_pd*) {}
void own::ibv_unimport_mr(ibv_mr*) {}
void own::ibv_unimport_dm(ibv_dm*) {}
