// Preloaded into the trunkline command, spoils the data of its long transfers and its atomics while the
// library reports success. The software adapter's `corrupt` would also hit headers, with no certain outcome.
#include <dlfcn.h>

#include "trunkline/trunkline.h"

enum { kLong = 100000 };

#define REAL(function) (__extension__(__typeof__(&(function))) dlsym(RTLD_NEXT, #function))

static size_t shortened(size_t length) {
    return length < kLong ? length : length - sizeof(uint64_t);
}

tl_status tl_send(tl_endpoint* endpoint, tl_rank peer, uint32_t context, uint32_t tag, const void* data,
                  size_t length, tl_wrid wrid, unsigned flags) {
    if (length >= kLong) {
        ((unsigned char*)data)[length - 1] ^= 1;
    }
    return REAL(tl_send)(endpoint, peer, context, tag, data, length, wrid, flags);
}

tl_status tl_put(tl_endpoint* endpoint, const tl_key* key, uint64_t offset, const void* data, size_t length,
                 tl_wrid wrid) {
    return REAL(tl_put)(endpoint, key, offset, data, shortened(length), wrid);
}

tl_status tl_get(tl_endpoint* endpoint, const tl_key* key, uint64_t offset, void* buffer, size_t length,
                 tl_wrid wrid) {
    return REAL(tl_get)(endpoint, key, offset, buffer, shortened(length), wrid);
}

tl_status tl_atomic(tl_endpoint* endpoint, const tl_key* key, uint64_t offset, tl_atomic_kind kind,
                    uint64_t operand, uint64_t expected, uint64_t* previous, tl_wrid wrid) {
    return REAL(tl_atomic)(endpoint, key, offset, kind, operand + 1, expected, previous, wrid);
}
