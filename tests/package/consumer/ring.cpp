// Each rank passes its number to the next.
#include <cstdio>
#include <trunkline/trunkline.hpp>

using namespace trunkline;

int main() try {
    Endpoint endpoint = Endpoint::join();
    const uint32_t rank = number(endpoint.rank());
    const Rank next{(rank + 1) % endpoint.job_size()};
    uint32_t heard = UINT32_MAX;
    Status status = endpoint.recv({kAnySource}, std::as_writable_bytes(std::span(&heard, 1)), Wrid{0});
    if (!failed(status)) {
        status = endpoint.send({next}, std::as_bytes(std::span(&rank, 1)), Wrid{1});
    }
    for (size_t pending = 2; pending > 0 && !failed(status);) {
        Completion completion;
        pending -= endpoint.wait({&completion, 1});
        status = completion.status;
    }
    std::printf("rank %u of %u heard %u\n", rank, endpoint.job_size(), heard);
    return failed(status) ? 1 : 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
