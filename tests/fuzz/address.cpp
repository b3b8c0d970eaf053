// Arbitrary bytes as an address, and as changes to a good one that is then sealed again: the decoder
// either refuses them with Error, or returns exactly those bytes for a rank of this job.
#include "core/peers/address.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/base/text.hpp"

using namespace tl;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    constexpr uint32_t kJobSize = 16;
    static const Address kOwn = make_address(Rank{0}, kJobSize, 1);
    const Bytes input = std::as_bytes(std::span(data, size));
    Address altered = kOwn;
    for (size_t index = 0; index < std::min(size, sizeof altered); ++index) {
        reinterpret_cast<std::byte*>(&altered)[index] ^= input[index];
    }
    seal(altered);
    for (const Bytes bytes : {input, bytes_of(altered)}) {
        try {
            const Address decoded = decode_address(bytes, kOwn, kJobSize);
            if (!std::ranges::equal(bytes, bytes_of(decoded)) || number(decoded.rank) >= kJobSize ||
                !concat(decoded).starts_with("rank ")) {
                std::abort();
            }
        } catch (const Error&) {
            continue;
        }
    }
    return 0;
}
