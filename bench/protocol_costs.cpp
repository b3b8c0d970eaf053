// What a message costs on the network links, from 512 B to 1 MiB, with eager buffers and without: work
// requests on both sides, copies by the CPU, and pinned bytes. These are counts, and hold for any device.
//
// usage: TRUNKLINE_LINKS=xrc TRUNKLINE_SOFTDEV=late=0 trunkline softdev -- protocol_costs
#include <cstdio>

#include "trunkline/trunkline.hpp"

namespace {

using namespace trunkline;
using Couple = std::array<Endpoint, 2>;

constexpr size_t kKiB = 1024;
constexpr size_t kWarmUp = 480;
constexpr size_t kMessages = 480;
constexpr size_t kStreamWindow = 24;

struct Cost {
    double requests = 0;
    double copies = 0;
    uint64_t pinned_kib = 0;
};

uint64_t total(Couple& couple, const char* counter) {
    return couple[0].counter(counter).value() + couple[1].counter(counter).value();
}

void require(const Endpoint& endpoint, Status status) {
    if (failed(status)) {
        throw Error(status, endpoint.last_error());
    }
}

// One window of messages from rank 0, and the wait for all of them.
void move(Couple& couple, std::span<std::byte> sent, std::span<std::byte> received, size_t size) {
    size_t open = 0;
    for (size_t offset = 0; offset < sent.size(); offset += size, open += 2) {
        require(couple[1], couple[1].recv({Rank{0}, 0}, received.subspan(offset, size), Wrid{}));
        require(couple[0], couple[0].send({Rank{1}, 0}, sent.subspan(offset, size), Wrid{}));
    }
    for (size_t turn = 0; open != 0; ++turn) {
        Endpoint& endpoint = couple[turn % 2];
        std::array<Completion, kStreamWindow> batch;
        for (const Completion& completion : std::span(batch.data(), endpoint.poll(batch))) {
            require(endpoint, completion.status);
            --open;
        }
    }
}

Cost measure(const char* buffered_to, size_t size, size_t window) {
    const Options options{.settings = {{"eager_buffer_from", "512"},
                                       {"eager_buffer_to", buffered_to},
                                       {"pinned_budget", "64M"},
                                       {"registration_budget", "64M"}}};
    Couple couple{Endpoint::create(Rank{0}, 2, options), Endpoint::create(Rank{1}, 2, options)};
    couple[0].add_peer(couple[1].address());
    std::vector<std::byte> sent(size * window);
    std::vector<std::byte> received(sent.size());
    const auto run = [&](size_t messages) {
        for (size_t moved = 0; moved < messages; moved += window) {
            move(couple, sent, received, size);
        }
    };
    run(kWarmUp);
    if (total(couple, "connections") == 0) {
        throw std::runtime_error("no connection was made; set TRUNKLINE_LINKS to xrc or rc");
    }
    const uint64_t requests = total(couple, "work_requests");
    const uint64_t direct = total(couple, "rdma_bytes");
    run(kMessages);
    // What does not go by RDMA between the callers' buffers is copied into a frame, and out of it.
    const auto in_frames = static_cast<double>(kMessages * size - (total(couple, "rdma_bytes") - direct));
    return {
        .requests = static_cast<double>(total(couple, "work_requests") - requests) / kMessages,
        .copies = 2 * in_frames / static_cast<double>(kMessages * size),
        .pinned_kib = (total(couple, "pinned_bytes_peak") + total(couple, "registered_bytes_peak")) / kKiB};
}

}  // namespace

int main() {
    try {
        std::printf("Each cell: work requests and copies per message, and the KiB that both sides pin\n%8s",
                    "bytes");
        for (const char* way : {"alone, none", "alone, buffer", "stream, none", "stream, buffer"}) {
            std::printf("%20s", way);
        }
        for (size_t size = 512; size <= kKiB * kKiB; size *= 2) {
            std::printf("\n%8zu", size);
            for (const size_t window : {size_t{1}, kStreamWindow}) {
                for (const char* buffered_to : {"0", "64K"}) {
                    const Cost cost = measure(buffered_to, size, window);
                    std::printf("%9.2f%4.1f%7lu", cost.requests, cost.copies, cost.pinned_kib);
                }
            }
        }
        std::printf("\n");
    } catch (const std::exception& error) {
        std::fprintf(stderr, "protocol_costs: %s\n", error.what());
        return 1;
    }
}
