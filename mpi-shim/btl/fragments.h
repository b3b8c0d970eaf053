/* ob1's fragments. Each is one message in the BTL's context, under its active-message tag.
 *
 * A fragment is always packed into the BTL's own buffer, which also stages a GPU's memory. Long contiguous
 * messages avoid the copy, since ob1 moves them by get. */
#ifndef TRUNKLINE_MPI_SHIM_BTL_FRAGMENTS_H
#define TRUNKLINE_MPI_SHIM_BTL_FRAGMENTS_H

#include "mpi-shim/btl/peer.h"

enum { kBtlEagerLimit = 8 * 1024, kBtlFragmentMax = 64 * 1024 };

/* Open MPI's callbacks are given `btl`. */
bool btl_open_fragments(mca_btl_base_module_t* btl);
void btl_close_fragments(void);

mca_btl_base_descriptor_t* btl_alloc(mca_btl_base_module_t* btl, btl_peer* peer, uint8_t order, size_t size,
                                     uint32_t flags);
int btl_free(mca_btl_base_module_t* btl, mca_btl_base_descriptor_t* descriptor);
mca_btl_base_descriptor_t* btl_prepare_src(mca_btl_base_module_t* btl, btl_peer* peer,
                                           opal_convertor_t* convertor, uint8_t order, size_t reserve,
                                           size_t* size, uint32_t flags);
int btl_send(mca_btl_base_module_t* btl, btl_peer* peer, mca_btl_base_descriptor_t* descriptor,
             mca_btl_base_tag_t tag);
int btl_sendi(mca_btl_base_module_t* btl, btl_peer* peer, opal_convertor_t* convertor, void* header,
              size_t header_size, size_t payload_size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
              mca_btl_base_descriptor_t** descriptor);

#endif
