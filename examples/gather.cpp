// Rank 0 collects a greeting from every rank, in whatever order they complete, with the C++ API.
//
//     trunkline mpirun --soft-nodes 2 -n 4 gather
#include <cstdio>

#include "trunkline/trunkline.hpp"

using namespace trunkline;

namespace {

void check(const Endpoint& endpoint, Status status) {
    if (failed(status)) {
        throw Error(status, endpoint.last_error());
    }
}

void gather() {
    Endpoint endpoint = Endpoint::join();
    const bool is_root = endpoint.rank() == Rank{0};
    const std::string greeting = "hello from rank " + std::to_string(number(endpoint.rank()));

    // A receive's WRID is the index of its buffer.
    std::vector<std::array<char, 64>> buffers(is_root ? endpoint.job_size() : 0);
    for (size_t index = 0; index < buffers.size(); ++index) {
        check(endpoint,
              endpoint.recv({kAnySource}, std::as_writable_bytes(std::span(buffers[index])), Wrid{index}));
    }
    constexpr Wrid kSend{UINT64_MAX};
    check(endpoint, endpoint.send({Rank{0}}, std::as_bytes(std::span(greeting)), kSend));

    std::array<Completion, 16> batch;
    for (size_t pending = buffers.size() + 1; pending != 0;) {
        for (const Completion& done : std::span(batch).first(endpoint.wait(batch))) {
            check(endpoint, done.status);
            if (done.wrid != kSend) {
                std::printf("%.*s\n", static_cast<int>(done.length), buffers[number(done.wrid)].data());
            }
            --pending;
        }
    }
}

}  // namespace

int main() {
    try {
        gather();
    } catch (const std::exception& error) {
        std::fprintf(stderr, "gather: %s\n", error.what());
        return 1;
    }
}
