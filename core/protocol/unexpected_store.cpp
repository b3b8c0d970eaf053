#include "core/protocol/unexpected_store.hpp"

#include <cstdlib>

namespace tl {
namespace {

using Content = Message::Content;

std::byte* pop_spare(std::byte*& list) noexcept {
    std::byte* buffer = list;
    std::memcpy(static_cast<void*>(&list), buffer, sizeof list);
    return buffer;
}

}  // namespace

UnexpectedStore::UnexpectedStore(Counters& counters, uint64_t budget, FlowControl& flow)
    : spare_room_(spare_share(budget)), counters_(counters), flow_(flow) {}

UnexpectedStore::~UnexpectedStore() {
    slab_.for_each([this](Message& message) { discard(message); });
    for (std::byte*& list : spares_) {
        while (list != nullptr) {
            delete[] pop_spare(list);
        }
    }
}

bool UnexpectedStore::give_buffer(Message& message) noexcept {
    if (message.length > message.word.size()) {
        const uint32_t capacity = payload_capacity(message.length);
        std::byte*& list = spares_[std::bit_width(capacity)];
        spare_room_ += list != nullptr ? capacity : 0;
        message.payload = list != nullptr ? pop_spare(list) : new (std::nothrow) std::byte[capacity];
        if (message.payload == nullptr) {
            return false;
        }
    }
    flow_.occupy(charge_for(message.length));
    return true;
}

void UnexpectedStore::take_buffer(Message& message) noexcept {
    flow_.vacate(charge_for(message.length));
    if (message.length <= message.word.size()) {
        return;
    }
    const uint32_t capacity = payload_capacity(message.length);
    if (capacity > spare_room_) {
        delete[] message.payload;
        return;
    }
    std::byte*& list = spares_[std::bit_width(capacity)];
    std::memcpy(message.payload, static_cast<const void*>(&list), sizeof list);
    list = message.payload;
    spare_room_ -= capacity;
}

Message* UnexpectedStore::keep_blank(const MatchEnvelope& envelope, uint64_t length) noexcept {
    Message* message = length <= kLongestPayload ? slab_.acquire() : nullptr;
    if (message == nullptr) {
        return nullptr;
    }
    message->envelope = envelope;
    message->content = Content::whole;
    message->length = length;
    message->partner = {};
    message->has_side_data = false;
    if (!give_buffer(*message)) {
        slab_.release(*message);
        return nullptr;
    }
    return message;
}

Message* UnexpectedStore::keep_whole(const MatchEnvelope& envelope, Bytes payload, SideData data) noexcept {
    Message* message = keep_blank(envelope, payload.size());
    if (message != nullptr) {
        message->set_side_data(data);
        copy_bytes(message->data(), payload.data(), payload.size());
    }
    return message;
}

Message* UnexpectedStore::keep_header(const MatchEnvelope& envelope, const frame::Rts& rts) noexcept {
    Message* message = slab_.acquire();
    if (message == nullptr) {
        return nullptr;
    }
    const bool starved = rts.whole != 0 && rts.synchronous == 0;
    message->envelope = envelope;
    message->content = starved ? Content::starved : Content::header;
    message->length = rts.length;
    message->partner = rts.send;
    message->confirms = rts.confirms != 0;
    message->set_side_data(frame::side_data_of(rts));
    message->reach = rts.reach;
    message->address = rts.address;
    if (!by_sender_.insert(*message)) {
        slab_.release(*message);
        return nullptr;
    }
    counters_.unexpected_headers.add();
    return message;
}

void UnexpectedStore::unlist(Message& message) noexcept {
    if (message.content != Content::lost) {
        by_sender_.remove(message);
    }
}

void UnexpectedStore::discard(Message& message) noexcept {
    if (message.is_whole()) {
        take_buffer(message);
    } else {
        unlist(message);
        counters_.unexpected_headers.subtract();
    }
    ++discarded_;
    slab_.release(message);
}

bool UnexpectedStore::change(Message& message, Content content) noexcept {
    unlist(message);
    message.content = content;
    if (content != Content::lost && !by_sender_.insert(message)) {
        message.content = Content::lost;
        return false;
    }
    return true;
}

bool UnexpectedStore::fill(Message& message, Bytes payload) noexcept {
    const uint64_t address = message.address;
    if (!give_buffer(message)) {
        message.address = address;
        return false;
    }
    unlist(message);
    counters_.unexpected_headers.subtract();
    message.content = Content::whole;
    copy_bytes(message.data(), payload.data(), payload.size());
    return true;
}

Message* UnexpectedStore::any_incomplete(Rank sender) const noexcept {
    Message* starved = oldest_starved(sender);
    return starved != nullptr ? starved : by_sender_.oldest(Message::sender_key(sender, false));
}

}  // namespace tl
