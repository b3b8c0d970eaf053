// The receiving side of a message: matches headers with receives, and keeps whichever comes first.
// A payload that is at hand is copied straight into the receive; any other comes by rendezvous.
#pragma once

#include "core/protocol/chunker.hpp"
#include "core/protocol/matching.hpp"
#include "core/protocol/refills.hpp"

namespace tl {

class Receiver {
public:
    // Told of each message that is kept. Of one that is not whole, it also hears when it is filled, starves
    // again, is lost or leaves matching.
    using Observer = std::function<void(const Message&)>;

    Receiver(Operations& operations, PeerTable& peers, Outbox& outbox, FlowControl& flow, Chunker& chunker,
             LinkHost& host, LastError& error);

    // With a description, an accepted receive owns its buffer's layout.
    [[gnu::always_inline]] Status post(const MatchPattern& pattern, const Buffer& buffer, Wrid wrid,
                                       Description* description = nullptr) noexcept {
        Operation* receive = begin(pattern.envelope(), buffer, wrid, description);
        if (receive == nullptr || !unexpected_.empty() || peers_.any_lost()) [[unlikely]] {
            return post_after_search(receive, pattern.care);
        }
        append(*receive, pattern.care);
        return Status::ok;
    }

    // As post, for a pattern that no waiting message matches. False if it would take an allocation or a look
    // at the source.
    [[gnu::always_inline]] bool post_unmatched(Rank source, uint32_t context, uint32_t tag,
                                               const Buffer& buffer, Wrid wrid) noexcept {
        if (!operations_.slab().has_spare() || peers_.any_lost()) [[unlikely]] {
            return false;
        }
        Operation& receive =
            operations_.begin_in_spare(Operation::Kind::receive, wrid, {source, context, tag}, buffer);
        append(receive, kWholeTag);
        if (tag == kAnyTag) [[unlikely]] {
            receive.care = 0;
        }
        return true;
    }

    // A receive without a record, which lasts while its caller polls within one call. It ranks after every
    // posted receive. Any message that is kept closes it, since that one may have been its match.
    struct Prompt {
        enum class State : uint8_t { closed, open, filled };

        // The pattern, and then the message's.
        Rank peer{};
        uint32_t context = 0;
        uint32_t tag = 0;

        State state = State::closed;
        std::byte* data = nullptr;
        uint64_t length = 0;  // likewise
    };

    // It may be opened only for a pattern that no waiting message matches.
    Prompt& prompt() noexcept { return prompt_; }
    bool any_waiting() const noexcept { return !unexpected_.empty(); }

    // Receives a waiting message without a record, if it is whole and fits. The prompt then describes it.
    enum class Waiting : uint8_t { none, taken, needs_a_record };
    Waiting take_waiting(Rank source, uint32_t context, uint32_t tag, std::span<std::byte> buffer) noexcept;

    Status cancel(Wrid wrid) noexcept;
    void cancel_all() noexcept;

    // The waiting message that such a receive would match.
    Message* find(const MatchPattern& pattern) noexcept;

    Message* probe(const MatchPattern& pattern) noexcept {
        Message* message = unexpected_.empty() ? nullptr : find(pattern);
        probed_source_ = message == nullptr ? pattern.peer : kAnyRank;
        return message;
    }

    // The source of the latest probe, if that found nothing: a loop of probes waits for it as a receive does.
    Rank take_probed_source() noexcept { return std::exchange(probed_source_, kAnyRank); }

    // Takes a waiting message out of matching.
    void claim(Message& message, Message::Place place = Message::Place::claimed) noexcept;

    // Whether its payload will never come. `drop` frees such a message, which is waiting.
    bool is_lost(const Message& message) const noexcept {
        return !message.is_whole() && peers_.find(message.envelope.peer)->failure != Status::ok;
    }
    void drop(Message& message) noexcept;

    // Shows the observer every waiting message of the context.
    void show_again(uint32_t context) noexcept;

    Status receive_claimed(RecordId handle, const Buffer& buffer, Wrid wrid,
                           Description* description = nullptr) noexcept;

    // Frees a message that is out of matching and no longer needed, and lets its sender go on.
    void consume(Message& message) noexcept;

    void set_observer(Observer observer) noexcept { observer_ = std::move(observer); }

    // What on_eager does for a short message that the prompt takes, without a call. No receive may be posted.
    // Returns false, having changed nothing, for any other frame.
    [[gnu::always_inline]] bool take_short_promptly(Peer& peer, Bytes frame) noexcept {
        if (!is_short_and_paid_for(peer, frame)) [[unlikely]] {
            return false;
        }
        const Bytes payload = frame.subspan(sizeof(frame::Eager));
        if (!fill_prompt(envelope_of(peer, frame), payload.size())) [[unlikely]] {
            return false;
        }
        spend_and_copy(peer, prompt_.data, payload);
        return true;
    }

    // Likewise for one that the oldest posted receive takes. There must be one.
    [[gnu::always_inline]] bool take_short_into_oldest(Peer& peer, Bytes frame) noexcept {
        if (!is_short_and_paid_for(peer, frame)) [[unlikely]] {
            return false;
        }
        const Bytes payload = frame.subspan(sizeof(frame::Eager));
        const MatchEnvelope envelope = envelope_of(peer, frame);
        Operation& receive = posted_.head();
        if (!matches(receive.envelope, receive.care, envelope) || receive.indexed != 0 ||
            receive.buffer.stream != nullptr || payload.size() > receive.buffer.length) {
            return false;
        }
        posted_.pop_head(receive);
        receive.envelope = envelope;
        receive.reported_length = payload.size();
        std::byte* const into = receive.buffer.data;
        operations_.complete(receive);
        spend_and_copy(peer, into, payload);
        return true;
    }

    bool any_posted() const noexcept { return !posted_.empty(); }

    // Each returns false for a frame that makes no sense.
    [[gnu::always_inline]] bool on_eager(Peer& peer, const frame::Eager& eager, Bytes payload) noexcept {
        if (!flow_.redeem(peer, charge_for(payload.size()))) [[unlikely]] {
            return false;
        }
        const MatchEnvelope envelope{peer.rank, eager.context, eager.tag};
        if (Operation* receive = posted_.find(envelope)) [[likely]] {
            posted_.remove(*receive);
            receive->envelope = envelope;
            fill(*receive, payload);
        } else if (fill_prompt(envelope, payload.size())) {
            copy_bytes(prompt_.data, payload.data(), payload.size());
        } else {
            keep_eager(peer, envelope, payload);
        }
        flow_.replenish(peer);
        return true;
    }
    bool on_wide_eager(Peer& peer, const frame::WideEager& eager, Bytes payload) noexcept;
    void on_withdraw(Peer& peer, const frame::Withdraw& withdraw) noexcept;
    bool on_rts(Peer& peer, const frame::Rts& rts, Bytes payload) noexcept;
    bool on_refill(Peer& peer, const frame::Refill& refill, Bytes payload) noexcept;

    // For a message in segments: the receive that it matches, if the bytes can go straight into that.
    Operation* take_posted(Peer& peer, const MatchEnvelope& envelope, SideData data,
                           uint64_t length) noexcept;

    // Such a message has been collected in the store, and is matched or kept like any other.
    void on_collected(Peer& peer, Message& message) noexcept;

    UnexpectedStore& store() noexcept { return store_; }
    Refills& refills() noexcept { return refills_; }

    // How many messages have been kept, and how many of those have gone.
    uint64_t kept() const noexcept { return kept_; }
    uint64_t taken() const noexcept { return store_.discarded(); }

    // Fails the receives that wait for a lost peer. What has arrived whole can still be received. Of its
    // other messages only those stay that a whole one in the same context follows, to fail the receive
    // that would otherwise skip one unawares.
    void forget(const Peer& peer) noexcept;

    // Drops the waiting messages of the peers that are going, and holds those of which one has been claimed.
    void hold_peers() noexcept;

private:
    [[gnu::always_inline]] Operation* begin(const MatchEnvelope& envelope, const Buffer& buffer, Wrid wrid,
                                            Description* description) noexcept {
        Operation* receive = operations_.begin(Operation::Kind::receive, wrid, envelope, buffer);
        if (description != nullptr && receive != nullptr) {
            receive->has_extras = true;
            receive->description = description;
            receive->data.reset();
        }
        return receive;
    }

    [[gnu::always_inline]] void append(Operation& receive, uint64_t care) noexcept {
        receive.care = care;
        receive.stage = Operation::Stage::posted;
        posted_.append(receive);
    }

    [[gnu::always_inline]] static bool is_short_and_paid_for(const Peer& peer, Bytes frame) noexcept {
        return frame::is_short_eager(frame) && FlowControl::is_well_within(peer, charge_for(kShortPayload));
    }

    [[gnu::always_inline]] static MatchEnvelope envelope_of(const Peer& peer, Bytes eager) noexcept {
        return {peer.rank, frame::field_at(eager, offsetof(frame::Eager, context)),
                frame::field_at(eager, offsetof(frame::Eager, tag))};
    }

    [[gnu::always_inline]] void spend_and_copy(Peer& peer, std::byte* into, Bytes payload) noexcept {
        flow_.spend(peer, short_charge_for(payload.size()));
        copy_short(into, payload.data(), payload.size());
    }

    // For a tag of 32 bits. If it returns true, the caller copies the payload.
    [[gnu::always_inline]] bool fill_prompt(const MatchEnvelope& envelope, uint64_t length) noexcept {
        const auto tag = static_cast<uint32_t>(envelope.tag);
        const auto takes = [](auto wanted, auto found, auto any) {
            return __builtin_expect(wanted == found, 1) != 0 || wanted == any;
        };
        if (prompt_.state != Prompt::State::open || prompt_.context != envelope.context ||
            !takes(prompt_.tag, tag, kAnyTag) || !takes(prompt_.peer, envelope.peer, kAnyRank) ||
            length > prompt_.length) {
            return false;
        }
        prompt_.peer = envelope.peer;
        prompt_.tag = tag;
        prompt_.length = length;
        prompt_.state = Prompt::State::filled;
        return true;
    }

    [[gnu::always_inline]] void fill(Operation& receive, Bytes payload) noexcept {
        if (receive.buffer.stream != nullptr || payload.size() > receive.buffer.length) [[unlikely]] {
            fill_slowly(receive, payload);
            return;
        }
        receive.reported_length = payload.size();
        receive.buffer.write(0, payload);
        operations_.complete(receive);
    }

    Status post_after_search(Operation* receive, uint64_t care) noexcept;
    void accept(Operation& receive, Message& message) noexcept;
    void drop_lost_tail(MatchEnvelope envelope) noexcept;
    void tell_observer(const Message& message) const noexcept;
    void fill_slowly(Operation& receive, Bytes payload) noexcept;
    void start_rendezvous(Operation& receive, uint64_t length, const Remote& send,
                          Operation::Progress progress) noexcept;
    void keep(Peer& peer, Message* message) noexcept;
    void keep_eager(Peer& peer, MatchEnvelope envelope, Bytes payload) noexcept;

    Operations& operations_;
    PeerTable& peers_;
    FlowControl& flow_;
    PostedQueue<Operation> posted_;
    Prompt prompt_;
    UnexpectedStore store_;
    UnexpectedQueue<Message> unexpected_;
    Refills refills_;
    Observer observer_;
    Rank probed_source_ = kAnyRank;
    uint64_t kept_ = 0;
    Outbox& outbox_;
    Chunker& chunker_;
    Counters& counters_;
    LastError& error_;
};

}  // namespace tl
