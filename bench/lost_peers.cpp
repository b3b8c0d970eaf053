#include "bench/lost_peers.hpp"

#include "core/engine/engine.hpp"

namespace tl {
namespace {

// Takes every frame, and delivers those that it is given in its next poll.
class MuteLink final : public Link {
public:
    explicit MuteLink(LinkHost& host) : Link({.fragment = kKiB, .chunk = kKiB, .window = 1}), host_(host) {}

    bool reach(Peer& /*peer*/, std::string& /*why_not*/) override { return true; }
    std::byte* reserve(Peer& /*peer*/, size_t /*length*/) noexcept override { return room_.data(); }
    void commit(Peer& /*peer*/, size_t /*length*/) noexcept override {}
    bool arm() noexcept override { return true; }
    std::string describe() const override { return {}; }

    bool poll() noexcept override {
        if (announcer != nullptr) {
            const frame::Rts rts{.context = 1, .length = kMiB};
            host_.deliver(*std::exchange(announcer, nullptr), std::as_bytes(std::span(&rts, 1)));
        }
        return false;
    }

    Peer* announcer = nullptr;  // of a long message

private:
    LinkHost& host_;
    std::array<std::byte, 2 * kKiB> room_{};
};

// In turn: a posted receive, an open send and a get. Each comes with a message that waits for a receive.
void start_operation(Engine& engine, MuteLink& link, Peer& peer, uint32_t turn, const Buffer& buffer) {
    if (turn % 3 == 0) {
        engine.receiver().post({peer.rank, 0, turn}, buffer, Wrid{});
    } else if (turn % 3 == 1) {
        engine.sender().send({peer.rank, 0, turn}, buffer, Wrid{}, 0);
    } else {
        Key key{.owner = peer.rank,
                .length = buffer.length,
                .incarnation = static_cast<uint32_t>(peer.address.incarnation)};
        key.checksum = key.right_checksum();
        engine.one_sided().get(KeyBytes(&key), 0, buffer, Wrid{});
    }
    link.announcer = &peer;
    engine.progress();
}

}  // namespace

uint32_t lose_peers_in_turn(uint32_t operations) {
    constexpr uint32_t kEach = 100;
    const uint32_t job_size = operations / kEach + 1;
    Engine engine(parse_settings(), {.job_size = job_size});
    auto made = std::make_unique<MuteLink>(engine);
    MuteLink& link = *made;
    engine.attach({}, {std::move(made), {}}, {}, {});
    std::array<std::byte, sizeof(uint64_t)> word{};
    for (uint32_t rank = 1; rank < job_size; ++rank) {
        const Address address = make_address(Rank{rank}, job_size, 0);
        Peer& peer = engine.peers().add(pack(address).bytes());
        for (uint32_t turn = 0; turn < kEach; ++turn) {
            start_operation(engine, link, peer, turn, {.data = word.data(), .length = word.size()});
        }
    }
    size_t failed = 0;
    for (uint32_t rank = job_size - 1; rank != 0; --rank) {
        engine.peers().lose(*engine.peers().find(Rank{rank}), Status::peer_gone, "has exited");
        engine.progress();
        std::array<Completion, kEach> completions;
        failed += engine.collect(completions);
    }
    return static_cast<uint32_t>(failed);
}

}  // namespace tl
