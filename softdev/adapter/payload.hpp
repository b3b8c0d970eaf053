// The sender's bytes of a request, and their way into a posted receive.
#pragma once

#include "softdev/adapter/queue_pair.hpp"

namespace softdev {

// A gather list in this process's memory, with room for a datagram's header and a corrupted byte.
class Payload {
public:
    void append(void* start, size_t length);
    void append(const Payload& other);

    size_t length() const { return length_; }
    std::span<const iovec> pieces() const { return {pieces_, count_}; }
    Payload slice(size_t offset, size_t length) const;

    // The same bytes but for one bit, whose byte is kept in `scratch`.
    Payload corrupted(Dice& dice, char& scratch) const;
    void corrupt_in_place(Dice& dice) const;

    void copy_to(char* destination) const;
    void copy_from(const char* source) const;

private:
    static constexpr size_t kSparePieces = 3;

    iovec pieces_[kMaxSge + kSparePieces];
    size_t count_ = 0;
    size_t length_ = 0;
};

// Checks the request's keys against the sender's regions. Returns the objection, or null.
const char* gather(const Qp& qp, Request& request, Payload& payload);

// Opens the queue of an RC or UD queue pair, or an XRC SRQ. Nothing if either part has gone.
std::optional<Inbox> open_inbox(Access& access, AdapterRecord& adapter, uint32_t queue, uint32_t cq);

struct Landing {
    ibv_wc_status status;  // the receive's: success, LOC_LEN_ERR, LOC_PROT_ERR or WR_FLUSH_ERR
    const char* reason;
};

// Scatters the payload over a receive that the caller has taken.
Landing land(Access& access, AdapterRecord& adapter, Inbox& inbox, Claim claim, const Payload& payload);

// Why a copy ended in Copy::kFault or Copy::kForbidden. The latter is also printed, once.
const char* explain_copy(Copy result);

}  // namespace softdev
