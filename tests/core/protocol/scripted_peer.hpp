// An engine whose one peer is played by the test: frames are fed in by hand, and what it sends is kept.
#pragma once

#include <deque>

#include "core/engine/engine.hpp"

namespace tl::test {

class ScriptedLink final : public Link {
public:
    static constexpr uint32_t kEagerLimit = 256;
    static constexpr size_t kChunk = 1024;
    static constexpr size_t kFragment = 512;

    static constexpr LinkTraits kLikeANetwork{.fragment = kFragment, .chunk = kChunk, .window = 2};
    static constexpr LinkTraits kLikeSharedMemory{.fragment = kFragment,
                                                  .chunk = kChunk,
                                                  .window = 2,
                                                  .direct_from = 2 * kChunk,
                                                  .lead = kFragment,
                                                  .cpu_copies = true,
                                                  .frames_compete = true};

    explicit ScriptedLink(const LinkTraits& traits) : Link(traits) {}

    bool reach(Peer& peer, std::string& /*why_not*/) override {
        peer.link_kind = LinkKind::rc;
        peer.eager_limit = kEagerLimit;
        return true;
    }
    std::byte* reserve(Peer& peer, size_t length) noexcept override {
        if (heard != nullptr && heard != &peer) {
            unheard_.resize(length);
            return unheard_.data();
        }
        return has_room ? sent.emplace_back(length).data() : nullptr;
    }
    void commit(Peer& /*peer*/, size_t /*length*/) noexcept override {}
    Started start(Peer& /*peer*/, Transfer& transfer) noexcept override {
        if (!has_rdma || (transfer.kind == Transfer::Kind::flush && !reads_to_flush)) {
            return Started::unavailable;
        }
        if (transfers.size() >= most_transfers && transfer.absence == Duration{}) {
            return Started::later;
        }
        transfer.length = std::min(transfer.length, longest_piece);
        transfer.leads_frames = leads_frames;
        transfers.push_back(transfer);
        return Started::posted;
    }
    std::optional<Pin> pin(const Peer* /*peer*/, std::span<std::byte> /*memory*/,
                           PinUse /*use*/) noexcept override {
        if (free_pins == 0) {
            return std::nullopt;
        }
        --free_pins;
        if (while_pinning) {
            while_pinning();
        }
        return Pin{};
    }
    void unpin(Pin /*pin*/) noexcept override { ++free_pins; }
    void retract(Peer& /*peer*/, Bytes frame) noexcept override {
        std::erase_if(sent, [&](const auto& each) { return std::ranges::equal(each, frame); });
    }
    PinOutlook outlook(Bytes /*memory*/, PinUse /*use*/) noexcept override { return pin_outlook; }
    bool poll() noexcept override {
        if (const auto action = std::exchange(in_next_poll, nullptr)) {
            action();
        }
        return false;
    }
    bool sets_aside(Peer& /*peer*/) noexcept override { return is_silent; }
    bool arm() noexcept override { return true; }
    std::string describe() const override { return "scripted"; }

    std::function<void()> in_next_poll;
    std::function<void()> while_pinning;
    bool has_room = true;
    bool is_silent = false;
    bool has_rdma = false;
    bool reads_to_flush = false;
    bool leads_frames = false;
    size_t longest_piece = SIZE_MAX;
    size_t most_transfers = SIZE_MAX;
    PinOutlook pin_outlook = PinOutlook::cached;
    size_t free_pins = 0;
    const Peer* heard = nullptr;  // if set, frames for any other peer vanish
    std::deque<std::vector<std::byte>> sent;
    std::deque<Transfer> transfers;

private:
    std::vector<std::byte> unheard_;
};

class ScriptedPeer {
public:
    static constexpr Rank kRank{1};
    static constexpr uint32_t kJobSize = 1024;

    explicit ScriptedPeer(const std::vector<SettingValue>& settings = {},
                          const LinkTraits& traits = ScriptedLink::kLikeANetwork)
        : ScriptedPeer(parse_settings(settings), traits, 0) {}

    ScriptedPeer(Settings settings, const LinkTraits& traits, uint32_t ranks_on_host)
        : engine(std::move(settings), {.job_size = kJobSize, .ranks_on_host = ranks_on_host},
                 []() noexcept { return time; }) {
        auto made = std::make_unique<ScriptedLink>(traits);
        link = made.get();
        engine.attach({}, {std::move(made), {}}, {}, {});
        peer = &add(kRank);
    }

    Peer& add(Rank rank) {
        const Address address = make_address(rank, kJobSize, 0);
        return engine.peers().add(pack(address).bytes());
    }

    template <typename Header>
    void feed(const Header& header, size_t payload = 0) {
        std::vector<std::byte> frame(sizeof header + payload, std::byte{7});
        std::memcpy(frame.data(), &header, sizeof header);
        deliver(frame);
    }

    // A link calls its host only from a poll, so each of these makes progress once.
    void deliver(Bytes frame) {
        from_poll([&] { engine.deliver(*peer, frame); });
    }
    void end_transfer(RecordId id, TransferEnd end) {
        const auto latest = std::find_if(link->transfers.rbegin(), link->transfers.rend(),
                                         [&](const Transfer& each) { return each.id == id; });
        const size_t length = latest->length;
        from_poll([&] { engine.transfer_ended(id, length, end); });
    }
    void end_pieces(std::initializer_list<TransferEnd> ends) {
        from_poll([&] {
            for (const TransferEnd end : ends) {
                engine.transfer_ended(link->transfers.front().id, link->transfers.front().length, end);
                link->transfers.pop_front();
            }
        });
    }
    void lose(Peer& gone) {
        from_poll([&] { engine.peer_lost(gone, Status::peer_gone, "has exited"); });
    }
    void from_poll(std::function<void()> action) {
        link->in_next_poll = std::move(action);
        engine.progress();
    }

    // The oldest frame that the engine has sent. Throws unless it is of this kind.
    template <typename Header>
    Header take(frame::Kind kind = Header{}.kind) {
        if (link->sent.empty() || link->sent.front()[0] != static_cast<std::byte>(kind)) {
            throw std::runtime_error(concat("no frame of kind ", static_cast<int>(kind), " is next"));
        }
        Header header;
        std::memcpy(static_cast<void*>(&header), link->sent.front().data(), sizeof header);
        link->sent.pop_front();
        return header;
    }

    std::optional<Completion> completion() {
        Completion one;
        engine.progress();
        return engine.collect({&one, 1}) == 1 ? std::optional(one) : std::nullopt;
    }

    Status outcome() { return completion().value_or(Completion{.status = Status::not_found}).status; }

    // Of a registered region, as that peer would have issued it.
    static Key key_of(const Peer& owner, uint64_t length) {
        Key key{.flags = Key::registered,
                .owner = owner.rank,
                .length = length,
                .incarnation = static_cast<uint32_t>(owner.address.incarnation)};
        key.checksum = key.right_checksum();
        return key;
    }

    static inline Instant time{std::chrono::seconds(1)};
    Engine engine;
    ScriptedLink* link;
    Peer* peer;
};

}  // namespace tl::test
