#include "core/protocol/stash.hpp"

namespace tl {

bool Stash::reserve(uint64_t length) noexcept {
    if (!has_unreserved_room(reserved_ + length)) {
        return false;
    }
    reserved_ += length;
    return true;
}

bool Stash::add(Operation& receive, uint64_t offset, bool is_whole, Bytes bytes) noexcept {
    try {
        pieces_.push_back({&receive, offset, is_whole, {bytes.begin(), bytes.end()}});
    } catch (const std::bad_alloc&) {
        return false;
    }
    ++receive.progress.stashed;
    return true;
}

bool Stash::keep_whole(Operation& receive, Bytes payload) noexcept {
    if (!add(receive, 0, true, payload)) {
        return false;
    }
    flow_.occupy(charge_for(payload.size()));
    return true;
}

bool Stash::keep_piece(Operation& receive, uint64_t offset, Bytes bytes) noexcept {
    if (!add(receive, offset, false, bytes)) {
        return false;
    }
    held_.add(bytes.size());
    return true;
}

void Stash::write(const Piece& piece) noexcept {
    piece.receive->buffer.write(piece.offset, piece.bytes);
    --piece.receive->progress.stashed;
    if (piece.is_whole) {
        flow_.vacate(charge_for(piece.bytes.size()));
    } else {
        held_.subtract(piece.bytes.size());
    }
}

}  // namespace tl
