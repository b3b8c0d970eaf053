#include "tools/selftest/checked_traffic.hpp"

#include <fmt/core.h>

#include "tools/job/test_data.hpp"

namespace trunkline::tools::selftest {
namespace {

// Inline, each size class, and several chunks of a rendezvous.
constexpr auto kLengths = std::to_array<size_t>({0, 1, 64, 1000, 4097, 30'000, 200'003, 2'100'001});
constexpr size_t kRegionLength = 300'000;
constexpr uint64_t kIncrement = 0x1'0000'0007;

enum Purpose : uint8_t { kMessage, kExposed, kPut };

void exchange_messages(Participant& member, uint32_t peer) {
    std::vector<Ticket> sends;
    for (const size_t length : kLengths) {
        const Participant::Buffer data = member.allocate(length);
        fill_test_data(data, seed_of({kMessage, member.rank(), length}));
        sends.push_back(member.send(peer, 0, data));
    }
    // They share a tag, so their order is checked too.
    const Participant::Buffer buffer = member.allocate(kLengths.back());
    for (const size_t length : kLengths) {
        if (const uint64_t received = member.wait(member.receive(peer, 0, buffer)); received != length) {
            throw std::runtime_error(fmt::format("a message has {} bytes, not {}", received, length));
        }
        check_test_data(buffer.first(length), seed_of({kMessage, peer, length}), "a message");
    }
    member.wait_all(sends);
}

void access_memory(Participant& member, uint32_t peer) {
    Endpoint& endpoint = member.endpoint();
    const Participant::Buffer exposed = member.allocate(kRegionLength + sizeof(uint64_t));
    const Participant::Buffer buffer = member.allocate(kRegionLength);
    auto* previous = reinterpret_cast<uint64_t*>(member.allocate(sizeof(uint64_t)).data());
    fill_test_data(exposed.first(kRegionLength), seed_of({kExposed, member.rank()}));
    const Region region = endpoint.expose(exposed);
    member.tell(peer, region.key());
    const auto key = member.hear<Key>(peer);

    member.wait(member.start([&](Wrid id) { return endpoint.get(key, 0, buffer, id); }));
    check_test_data(buffer, seed_of({kExposed, peer}), "a get");

    for (const uint64_t expected : {uint64_t{0}, kIncrement}) {
        member.wait(member.start(
            [&](Wrid id) { return endpoint.fetch_add(key, kRegionLength, kIncrement, previous, id); }));
        if (*previous != expected) {
            throw std::runtime_error(fmt::format("a fetch-add found {:#x}, not {:#x}", *previous, expected));
        }
    }

    fill_test_data(buffer, seed_of({kPut, member.rank()}));
    member.wait(member.start([&](Wrid id) { return endpoint.put(key, 0, buffer, id); }));
    member.wait(member.start([&](Wrid id) { return endpoint.flush(Rank{peer}, id); }));
    member.barrier();
    check_test_data(exposed.first(kRegionLength), seed_of({kPut, peer}), "a put");
}

}  // namespace

void run_checked_traffic(Participant& member, uint32_t peer) {
    exchange_messages(member, peer);
    access_memory(member, peer);
}

}  // namespace trunkline::tools::selftest
