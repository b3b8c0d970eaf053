// Feeds an engine that has every kind of operation pending a run of arbitrary frames. Whatever they say,
// nothing may be touched outside its buffers, and every operation must complete exactly once.
#include <bitset>
#include <cstdlib>

#include "core/network/wire.hpp"
#include "tests/core/protocol/scripted_peer.hpp"

using namespace tl;

namespace {

constexpr size_t kOperations = 9;

void require(bool condition) {
    if (!condition) {
        std::abort();
    }
}

// Each buffer is an allocation of its own, so that the sanitizer guards its ends.
void start_operations(test::ScriptedPeer& script, std::deque<std::vector<std::byte>>& buffers) {
    Engine& engine = script.engine;
    const MatchEnvelope peer{test::ScriptedPeer::kRank, 0, 0};
    const auto buffer = [&](size_t length) {
        return Buffer{.data = buffers.emplace_back(length).data(), .length = length};
    };
    Key key;
    engine.regions().expose({buffer(64).data, 64}, 0, key);
    key.owner = peer.peer;
    key.incarnation = static_cast<uint32_t>(script.peer->address.incarnation);
    key.checksum = key.right_checksum();
    engine.sender().send(peer, buffer(8), Wrid{0}, 0);
    engine.sender().send(peer, buffer(3000), Wrid{1}, 0);
    engine.sender().send(peer, buffer(0), Wrid{2}, Sender::synchronous);
    engine.receiver().post({peer.peer}, buffer(16), Wrid{3});
    engine.receiver().post(narrow_pattern(peer.peer, 0, kAnyTag), buffer(2100), Wrid{4});
    engine.one_sided().put_and_notify(key, 0, buffer(64), peer, Wrid{5});
    engine.one_sided().get(KeyBytes(&key), 8, buffer(24), Wrid{6});
    engine.one_sided().atomic(KeyBytes(&key), 0, {}, nullptr, Wrid{7});
    engine.one_sided().flush(peer.peer, Wrid{8});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    std::deque<std::vector<std::byte>> buffers;
    test::ScriptedPeer script({SettingValue{"unexpected_budget", "4k"}},
                              test::ScriptedLink::kLikeSharedMemory);
    Engine& engine = script.engine;
    start_operations(script, buffers);
    // Each frame follows a byte with its length.
    for (Bytes rest = std::as_bytes(std::span(data, size)); !rest.empty();) {
        const size_t length = std::min(static_cast<size_t>(rest[0]), rest.size() - 1);
        const std::vector<std::byte> frame(rest.data() + 1, rest.data() + 1 + length);
        network::decode_control(frame);
        script.deliver(frame);
        engine.progress();
        rest = rest.subspan(1 + length);
    }
    require(engine.counters().unexpected_bytes.peak <= engine.settings().unexpected_budget);
    script.lose(*script.peer);
    std::bitset<kOperations> completed;
    while (const auto completion = script.completion()) {
        const auto wrid = static_cast<size_t>(completion->wrid);
        require(wrid < kOperations && !completed[wrid]);
        completed[wrid] = true;
    }
    require(completed.all());
    return 0;
}
