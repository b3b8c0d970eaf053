// The verbs that libibverbs exports and that take a device or an object, as the adapter implements them.
// Programs reach them through exports.cpp, and the mlx5 front end builds its kernel on them.
#pragma once

#include <infiniband/verbs.h>

#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

// Each row is the result, the name, the parameters, and the same as arguments.
// clang-format off
#define SOFTDEV_VERBS(VERB) \
    VERB(void, ibv_free_device_list, (ibv_device** list), (list)) \
    VERB(const char*, ibv_get_device_name, (ibv_device* device), (device)) \
    VERB(int, ibv_get_device_index, (ibv_device* device), (device)) \
    VERB(__be64, ibv_get_device_guid, (ibv_device* device), (device)) \
    VERB(int, ibv_close_device, (ibv_context* context), (context)) \
    VERB(int, ibv_get_async_event, (ibv_context* context, ibv_async_event* event), (context, event)) \
    VERB(void, ibv_ack_async_event, (ibv_async_event* event), (event)) \
    VERB(int, ibv_query_device, (ibv_context* context, ibv_device_attr* found), (context, found)) \
    VERB(int, ibv_query_port, (ibv_context* context, uint8_t port, _compat_ibv_port_attr* found), \
         (context, port, found)) \
    VERB(ssize_t, _ibv_query_gid_table, \
         (ibv_context* context, ibv_gid_entry* entries, size_t capacity, uint32_t flags, size_t size), \
         (context, entries, capacity, flags, size)) \
    VERB(int, ibv_query_gid_type, (ibv_context* context, uint8_t port, unsigned index, int* type), \
         (context, port, index, type)) \
    VERB(int, ibv_get_pkey_index, (ibv_context* context, uint8_t port, __be16 pkey), (context, port, pkey)) \
    VERB(ibv_pd*, ibv_alloc_pd, (ibv_context* context), (context)) \
    VERB(int, ibv_dealloc_pd, (ibv_pd* pd), (pd)) \
    VERB(ibv_mr*, ibv_reg_mr, (ibv_pd* pd, void* address, size_t length, int access), \
         (pd, address, length, access)) \
    VERB(ibv_mr*, ibv_reg_mr_iova, (ibv_pd* pd, void* address, size_t length, uint64_t iova, int access), \
         (pd, address, length, iova, access)) \
    VERB(ibv_mr*, ibv_reg_mr_iova2, (ibv_pd* pd, void* address, size_t length, uint64_t iova, unsigned access), \
         (pd, address, length, iova, access)) \
    VERB(int, ibv_dereg_mr, (ibv_mr* mr), (mr)) \
    VERB(ibv_comp_channel*, ibv_create_comp_channel, (ibv_context* context), (context)) \
    VERB(int, ibv_destroy_comp_channel, (ibv_comp_channel* channel), (channel)) \
    VERB(int, ibv_get_cq_event, (ibv_comp_channel* channel, ibv_cq** cq, void** cookie), (channel, cq, cookie)) \
    VERB(void, ibv_ack_cq_events, (ibv_cq* cq, unsigned count), (cq, count)) \
    VERB(ibv_cq*, ibv_create_cq, \
         (ibv_context* context, int depth, void* cookie, ibv_comp_channel* channel, int vector), \
         (context, depth, cookie, channel, vector)) \
    VERB(int, ibv_destroy_cq, (ibv_cq* cq), (cq)) \
    VERB(ibv_srq*, ibv_create_srq, (ibv_pd* pd, ibv_srq_init_attr* wanted), (pd, wanted)) \
    VERB(int, ibv_modify_srq, (ibv_srq* srq, ibv_srq_attr* wanted, int mask), (srq, wanted, mask)) \
    VERB(int, ibv_query_srq, (ibv_srq* srq, ibv_srq_attr* found), (srq, found)) \
    VERB(int, ibv_destroy_srq, (ibv_srq* srq), (srq)) \
    VERB(ibv_qp*, ibv_create_qp, (ibv_pd* pd, ibv_qp_init_attr* wanted), (pd, wanted)) \
    VERB(int, ibv_modify_qp, (ibv_qp* qp, ibv_qp_attr* wanted, int mask), (qp, wanted, mask)) \
    VERB(int, ibv_query_qp, (ibv_qp* qp, ibv_qp_attr* found, int mask, ibv_qp_init_attr* creation), \
         (qp, found, mask, creation)) \
    VERB(int, ibv_query_qp_data_in_order, (ibv_qp* qp, ibv_wr_opcode opcode, uint32_t flags), \
         (qp, opcode, flags)) \
    VERB(ibv_qp_ex*, ibv_qp_to_qp_ex, (ibv_qp* qp), (qp)) \
    VERB(int, ibv_destroy_qp, (ibv_qp* qp), (qp)) \
    VERB(ibv_ah*, ibv_create_ah, (ibv_pd* pd, ibv_ah_attr* address), (pd, address)) \
    VERB(int, ibv_init_ah_from_wc, \
         (ibv_context* context, uint8_t port, ibv_wc* wc, ibv_grh* header, ibv_ah_attr* address), \
         (context, port, wc, header, address)) \
    VERB(ibv_ah*, ibv_create_ah_from_wc, (ibv_pd* pd, ibv_wc* wc, ibv_grh* header, uint8_t port), \
         (pd, wc, header, port)) \
    VERB(int, ibv_destroy_ah, (ibv_ah* ah), (ah)) \
    VERB(int, ibv_attach_mcast, (ibv_qp* qp, const ibv_gid* gid, uint16_t lid), (qp, gid, lid)) \
    VERB(int, ibv_detach_mcast, (ibv_qp* qp, const ibv_gid* gid, uint16_t lid), (qp, gid, lid)) \
    VERB(int, ibv_resize_cq, (ibv_cq* cq, int depth), (cq, depth)) \
    VERB(int, ibv_query_ece, (ibv_qp* qp, ibv_ece* options), (qp, options)) \
    VERB(int, ibv_set_ece, (ibv_qp* qp, ibv_ece* options), (qp, options)) \
    VERB(int, ibv_resolve_eth_l2_from_gid, \
         (ibv_context* context, ibv_ah_attr* address, uint8_t mac[ETHERNET_LL_SIZE], uint16_t* vlan), \
         (context, address, mac, vlan)) \
    VERB(int, ibv_rereg_mr, (ibv_mr* mr, int flags, ibv_pd* pd, void* address, size_t length, int access), \
         (mr, flags, pd, address, length, access)) \
    VERB(ibv_mr*, ibv_reg_dmabuf_mr, \
         (ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int file, int access), \
         (pd, offset, length, iova, file, access)) \
    VERB(ibv_context*, ibv_import_device, (int file), (file)) \
    VERB(ibv_pd*, ibv_import_pd, (ibv_context* context, uint32_t handle), (context, handle)) \
    VERB(ibv_mr*, ibv_import_mr, (ibv_pd* pd, uint32_t handle), (pd, handle)) \
    VERB(ibv_dm*, ibv_import_dm, (ibv_context* context, uint32_t handle), (context, handle)) \
    VERB(void, ibv_unimport_pd, (ibv_pd* pd), (pd)) \
    VERB(void, ibv_unimport_mr, (ibv_mr* mr), (mr)) \
    VERB(void, ibv_unimport_dm, (ibv_dm* dm), (dm))
// clang-format on

namespace softdev::own {

// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a type and a parameter list.
#define SOFTDEV_DECLARE(Result, name, parameters, arguments) Result name parameters;
SOFTDEV_VERBS(SOFTDEV_DECLARE)
#undef SOFTDEV_DECLARE

// These are exported by hand, since the mlx5 front end adds to them.
ibv_device** ibv_get_device_list(int* count);
ibv_context* ibv_open_device(ibv_device* device);
int ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid);
int ibv_query_pkey(ibv_context* context, uint8_t port, int index, __be16* pkey);
int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry,
                      uint32_t flags, size_t size);
int ibv_fork_init();
ibv_fork_status ibv_is_fork_initialized();

}  // namespace softdev::own
