#include "mpi-shim/btl/fragments.h"

enum {
    kShortFragment = 256,
    kGrowth = 16,
    kUnlimited = -1,
    /* An immediate send ends the program's call, so a slow receiver could make them pile up without end. */
    kOpenSendsBeforeWaiting = 64,
    /* What btl_send returns for a fragment that has left already. */
    kSentAtOnce = 1
};

struct fragment {
    mca_btl_base_descriptor_t descriptor;
    mca_btl_base_segment_t segment;
    struct tl_mpi_operation operation;
    opal_free_list_t* home;
    unsigned char data[];
};

static const size_t kCapacities[] = {kShortFragment, kBtlEagerLimit, kBtlFragmentMax};
enum { kSizeClasses = sizeof kCapacities / sizeof *kCapacities };

static mca_btl_base_module_t* fragments_btl;
static opal_free_list_t free_fragments[kSizeClasses];
static atomic_int open_sends;

static void release(struct fragment* fragment) {
    opal_free_list_return(fragment->home, &fragment->descriptor.super);
}

/* The callback may free a fragment that the BTL does not own. */
static void finish(struct fragment* fragment, tl_rank peer, bool wants_callback) {
    mca_btl_base_descriptor_t* descriptor = &fragment->descriptor;
    const bool is_ours = (descriptor->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP) != 0;
    if (wants_callback && descriptor->des_cbfunc != NULL) {
        descriptor->des_cbfunc(fragments_btl, btl_peer_of(peer), descriptor, OPAL_SUCCESS);
    }
    if (is_ours) {
        release(fragment);
    }
}

static void complete_send(struct tl_mpi_operation* operation, const tl_completion* completion) {
    if (completion->status != TL_OK) {
        btl_abort(completion->status, completion->peer);
    }
    atomic_fetch_sub_explicit(&open_sends, 1, memory_order_relaxed);
    finish(TL_MPI_OWNER(operation, struct fragment), completion->peer, true);
}

static struct fragment* take(size_t size, uint32_t flags) {
    size_t size_class = 0;
    while (size_class < kSizeClasses && kCapacities[size_class] < size) {
        ++size_class;
    }
    if (size_class == kSizeClasses) {
        return NULL;
    }
    struct fragment* fragment = (struct fragment*)opal_free_list_get(&free_fragments[size_class]);
    if (fragment != NULL) {
        fragment->home = &free_fragments[size_class];
        fragment->operation.complete = complete_send;
        fragment->segment.seg_addr.pval = fragment->data;
        fragment->segment.seg_len = size;
        fragment->descriptor.des_segments = &fragment->segment;
        fragment->descriptor.des_segment_count = 1;
        fragment->descriptor.des_cbfunc = NULL;
        fragment->descriptor.des_flags = flags;
        fragment->descriptor.order = MCA_BTL_NO_ORDER;
    }
    return fragment;
}

/* The convertor stops at a whole element. Returns how much it packed. */
static size_t pack(struct fragment* fragment, size_t offset, opal_convertor_t* convertor, size_t size) {
    if (size > 0) {
        struct iovec piece = {.iov_base = fragment->data + offset, .iov_len = size};
        uint32_t pieces = 1;
        opal_convertor_pack(convertor, &piece, &pieces, &size);
    }
    fragment->segment.seg_len = offset + size;
    return size;
}

mca_btl_base_descriptor_t* btl_alloc(mca_btl_base_module_t* btl, btl_peer* peer, uint8_t order, size_t size,
                                     uint32_t flags) {
    (void)btl, (void)peer, (void)order;
    return (mca_btl_base_descriptor_t*)take(size, flags);
}

int btl_free(mca_btl_base_module_t* btl, mca_btl_base_descriptor_t* descriptor) {
    (void)btl;
    release((struct fragment*)descriptor);
    return OPAL_SUCCESS;
}

mca_btl_base_descriptor_t* btl_prepare_src(mca_btl_base_module_t* btl, btl_peer* peer,
                                           opal_convertor_t* convertor, uint8_t order, size_t reserve,
                                           size_t* size, uint32_t flags) {
    (void)btl, (void)peer, (void)order;
    const size_t room = kBtlFragmentMax - reserve;
    const size_t wanted = *size < room ? *size : room;
    struct fragment* fragment = take(reserve + wanted, flags);
    if (fragment != NULL) {
        *size = pack(fragment, reserve, convertor, wanted);
    }
    return (mca_btl_base_descriptor_t*)fragment;
}

int btl_send(mca_btl_base_module_t* btl, btl_peer* peer, mca_btl_base_descriptor_t* descriptor,
             mca_btl_base_tag_t tag) {
    (void)btl;
    struct fragment* fragment = (struct fragment*)descriptor;
    const tl_rank to = btl_rank_of(peer);
    const tl_status status =
        tl_send(tl_mpi.endpoint, to, TL_MPI_BTL_CONTEXT, tag, fragment->data, fragment->segment.seg_len,
                tl_mpi_wrid(&fragment->operation), TL_SEND_MAY_FINISH);
    if (status == TL_DONE) {
        finish(fragment, to, (descriptor->des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK) != 0);
        return kSentAtOnce;
    }
    if (status != TL_OK) {
        btl_abort(status, to);
    }
    atomic_fetch_add_explicit(&open_sends, 1, memory_order_relaxed);
    return OPAL_SUCCESS;
}

int btl_sendi(mca_btl_base_module_t* btl, btl_peer* peer, opal_convertor_t* convertor, void* header,
              size_t header_size, size_t payload_size, uint8_t order, uint32_t flags, mca_btl_base_tag_t tag,
              mca_btl_base_descriptor_t** descriptor) {
    const size_t size = header_size + payload_size;
    struct fragment* fragment = NULL;
    if (atomic_load_explicit(&open_sends, memory_order_relaxed) < kOpenSendsBeforeWaiting) {
        fragment = take(size, MCA_BTL_DES_FLAGS_BTL_OWNERSHIP);
    }
    if (fragment == NULL) {
        if (descriptor != NULL) {
            *descriptor = btl_alloc(btl, peer, order, size, flags);
        }
        return OPAL_ERR_RESOURCE_BUSY;
    }
    memcpy(fragment->data, header, header_size);
    pack(fragment, header_size, convertor, payload_size);
    btl_send(btl, peer, &fragment->descriptor, tag);
    return OPAL_SUCCESS;
}

static void receive(void* state, const tl_message* message, const void* data) {
    (void)state;
    tl_mpi_note_activity();
    if (message->tag < MCA_BTL_TAG_MAX && mca_btl_base_active_message_trigger[message->tag].cbfunc != NULL) {
        mca_btl_base_segment_t segment = {.seg_addr.pval = (void*)data, .seg_len = message->length};
        tl_mpi_deliver(fragments_btl, btl_peer_of(message->source), (mca_btl_base_tag_t)message->tag,
                       &segment);
    }
}

bool btl_open_fragments(mca_btl_base_module_t* btl) {
    fragments_btl = btl;
    bool is_open = true;
    for (size_t size_class = 0; size_class < kSizeClasses; ++size_class) {
        opal_free_list_t* list = &free_fragments[size_class];
        OBJ_CONSTRUCT(list, opal_free_list_t);
        is_open &= opal_free_list_init(list, sizeof(struct fragment) + kCapacities[size_class],
                                       opal_cache_line_size, OBJ_CLASS(mca_btl_base_descriptor_t), 0, 0, 0,
                                       kUnlimited, kGrowth, NULL, 0, NULL, NULL, NULL) == OPAL_SUCCESS;
    }
    return is_open && tl_set_handler(tl_mpi.endpoint, TL_MPI_BTL_CONTEXT, receive, NULL) == TL_OK;
}

void btl_close_fragments(void) {
    for (size_t size_class = 0; size_class < kSizeClasses; ++size_class) {
        OBJ_DESTRUCT(&free_fragments[size_class]);
    }
}
