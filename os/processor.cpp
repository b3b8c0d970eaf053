#include "os/processor.hpp"

#include <algorithm>
#include <array>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace tl::os {

Processor own_processor() noexcept {
#if defined(__x86_64__)
    unsigned signature = 0;
    unsigned vendor = 0;
    unsigned unused = 0;
    if (__get_cpuid(0, &unused, &vendor, &unused, &unused) != 0 && vendor == signature_AMD_ebx &&
        __get_cpuid(1, &signature, &unused, &unused, &unused) != 0) {
        const auto field = [&](unsigned lowest, unsigned bits) {
            return signature >> lowest & ((1U << bits) - 1);
        };
        return {
            .is_amd = true, .family = field(8, 4) + field(20, 8), .model = field(16, 4) << 4 | field(4, 4)};
    }
#endif
    return {};
}

bool prefers_relaxed_ordering(const Processor& processor) noexcept {
    struct Models {
        unsigned family;
        unsigned first;
        unsigned last;
    };
    constexpr auto kModels = std::to_array<Models>({
        {0x17, 0x29, 0x29},  // Naples
        {0x17, 0x31, 0x31},  // Rome
        {0x19, 0x00, 0x01},  // Milan
        {0x19, 0x11, 0x11},  // Genoa
        {0x19, 0x90, 0x90},
        {0x1a, 0x00, 0x2f},  // Turin
        {0x1a, 0x40, 0x4f},
        {0x1a, 0x60, 0x7f},
    });
    return processor.is_amd && std::ranges::any_of(kModels, [&](const Models& models) {
               return processor.family == models.family && processor.model >= models.first &&
                      processor.model <= models.last;
           });
}

}  // namespace tl::os
