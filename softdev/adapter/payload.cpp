#include "softdev/adapter/payload.hpp"

#include <climits>
#include <cstdio>
#include <cstring>

namespace softdev {
namespace {

char flip_a_bit(char byte, Dice& dice) {
    return static_cast<char>(byte ^ 1 << dice.below(CHAR_BIT));
}

}  // namespace

void Payload::append(void* start, size_t length) {
    if (length != 0) {
        pieces_[count_++] = {start, length};
        length_ += length;
    }
}

void Payload::append(const Payload& other) {
    for (const iovec& piece : other.pieces()) {
        append(piece.iov_base, piece.iov_len);
    }
}

Payload Payload::slice(size_t offset, size_t length) const {
    Payload part;
    for (const iovec& piece : pieces()) {
        const size_t skipped = std::min(offset, piece.iov_len);
        offset -= skipped;
        part.append(static_cast<char*>(piece.iov_base) + skipped,
                    std::min(piece.iov_len - skipped, length - part.length_));
    }
    return part;
}

Payload Payload::corrupted(Dice& dice, char& scratch) const {
    if (length_ == 0) {
        return {};
    }
    const size_t place = dice.below(length_);
    slice(place, 1).copy_to(&scratch);
    scratch = flip_a_bit(scratch, dice);
    Payload result = slice(0, place);
    result.append(&scratch, 1);
    result.append(slice(place + 1, length_));
    return result;
}

void Payload::corrupt_in_place(Dice& dice) const {
    const Payload one_byte = slice(dice.below(length_), 1);
    for (const iovec& piece : one_byte.pieces()) {
        char& byte = *static_cast<char*>(piece.iov_base);
        byte = flip_a_bit(byte, dice);
    }
}

void Payload::copy_to(char* destination) const {
    for (const iovec& piece : pieces()) {
        std::memcpy(destination, piece.iov_base, piece.iov_len);
        destination += piece.iov_len;
    }
}

void Payload::copy_from(const char* source) const {
    for (const iovec& piece : pieces()) {
        std::memcpy(piece.iov_base, source, piece.iov_len);
        source += piece.iov_len;
    }
}

const char* gather(const Qp& qp, Request& request, Payload& payload) {
    payload.append(request.inline_data.data(), request.inline_data.size());
    const uint32_t access = request.is_read() || request.is_atomic() ? IBV_ACCESS_LOCAL_WRITE : 0;
    for (const ibv_sge& sge : request.sges) {
        const RegionAnswer region =
            translate(qp.home().adapter, {qp.record.pd, sge.lkey, sge.addr, sge.length, access}, nullptr);
        if (region.objection != nullptr) {
            return region.objection;
        }
        payload.append(reinterpret_cast<void*>(region.address), sge.length);
    }
    return nullptr;
}

std::optional<Inbox> open_inbox(Access& access, AdapterRecord& adapter, uint32_t queue, uint32_t cq) {
    QueueRecord* receives = find_record(adapter.queues, queue);
    QueueRecord* completions = find_record(adapter.queues, cq);
    const uint64_t queue_word = receives == nullptr ? 0 : receives->word.load();
    const uint64_t cq_word = completions == nullptr ? 0 : completions->word.load();
    if (queue_word == 0 || cq_word == 0) {
        return std::nullopt;
    }
    return Inbox(access, *receives, queue_word, *completions, cq_word);
}

Landing land(Access& access, AdapterRecord& adapter, Inbox& inbox, Claim claim, const Payload& payload) {
    const std::span<const ibv_sge> sges = inbox.receive(claim).sges();
    size_t room = 0;
    for (const ibv_sge& sge : sges) {
        room += sge.length;
    }
    if (payload.length() > room) {
        return {IBV_WC_LOC_LEN_ERR, "the message is longer than the posted buffer"};
    }
    size_t landed = 0;
    for (const ibv_sge& sge : sges) {
        const Payload part = payload.slice(landed, sge.length);
        if (part.length() == 0) {
            continue;
        }
        const RegionAnswer region =
            translate(adapter, {inbox.pd(), sge.lkey, sge.addr, sge.length, IBV_ACCESS_LOCAL_WRITE}, &access);
        if (region.objection != nullptr) {
            return {IBV_WC_LOC_PROT_ERR, region.objection};
        }
        const Copy result = access.copy(Direction::kToRemote, inbox.owner(), region.address, part.pieces());
        if (result == Copy::kWithdrawn) {
            return access.holds(kRegionHazard) ? Landing{IBV_WC_WR_FLUSH_ERR, "the receiver has gone"}
                                               : Landing{IBV_WC_LOC_PROT_ERR, "the buffer was deregistered"};
        }
        if (result != Copy::kDone) {
            return {IBV_WC_LOC_PROT_ERR, explain_copy(result)};
        }
        landed += part.length();
    }
    return {IBV_WC_SUCCESS, nullptr};
}

const char* explain_copy(Copy result) {
    if (result == Copy::kFault) {
        return "registered memory has been unmapped or protected, here or at the peer";
    }
    constexpr const char* kForbidden =
        "process_vm_writev cannot reach a peer; the processes of a fabric must be dumpable, run as one user "
        "and share a PID namespace";
    static bool printed = false;
    if (!std::exchange(printed, true)) {
        std::fprintf(stderr, "softdev: %s\n", kForbidden);
    }
    return kForbidden;
}

}  // namespace softdev
