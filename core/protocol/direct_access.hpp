// Puts, gets and atomics on a region that this endpoint has a view of. They are loads and stores, and have
// ended when the call returns.
//
// Each returns false if the access must go the general way, which then refuses it, makes a view or sends
// frames. A region that is revoked during a load reads as zeroes, so a load is followed by a second look at
// its holder.
#pragma once

#include "core/protocol/atomics.hpp"
#include "core/protocol/sender.hpp"
#include "core/protocol/views.hpp"

namespace tl {

class DirectAccess {
public:
    explicit DirectAccess(Counters& counters) : counters_(counters) {}

    [[gnu::always_inline]] bool put(View& view, uint64_t offset, Bytes data) noexcept {
        if (!view.key.covers(offset, data.size()) || view.key.has(Key::read_only)) [[unlikely]] {
            return false;
        }
        // The caller's earlier stores come first, as they do before a frame.
        fence(std::memory_order_release);
        move(view.data + offset, data.data(), data.size());
        has_stored_ = true;
        count(view, data.size());
        return true;
    }

    [[gnu::always_inline]] bool get(View& view, uint64_t offset, std::span<std::byte> buffer) noexcept {
        if (!view.key.covers(offset, buffer.size())) [[unlikely]] {
            return false;
        }
        move(buffer.data(), view.data + offset, buffer.size());
        // The copy comes before the second look, and before whatever the caller does once it has completed.
        fence(std::memory_order_acquire);
        if (!view.stands()) [[unlikely]] {
            return false;
        }
        count(view, buffer.size());
        return true;
    }

    // `previous` may be null.
    [[gnu::always_inline]] bool atomic(View& view, uint64_t offset, const Atomic& atomic,
                                       void* previous) noexcept {
        const uint64_t width = width_of(atomic);
        if (!view.key.covers(offset, width) || view.key.has(Key::read_only) ||
            view.key.has(Key::adapter_atomics) || ((view.key.address + offset) & (width - 1)) != 0)
            [[unlikely]] {
            return false;
        }
        const uint64_t found = run_on_cpu(atomic, view.data + offset);
        // Its owner may have seen it and revoked the region since, so only a zero that matters is doubted.
        if (found == 0 && previous != nullptr && !view.stands()) [[unlikely]] {
            return false;
        }
        if (previous != nullptr) {
            std::memcpy(previous, &found, width);
        }
        count(view, width);
        return true;
    }

    // Makes the earlier puts visible before anything that this thread reads next.
    void flush() noexcept {
        if (std::exchange(has_stored_, false)) {
            fence(std::memory_order_seq_cst);
        }
    }

private:
    // ThreadSanitizer accepts no fence.
    [[gnu::always_inline]] static void fence([[maybe_unused]] std::memory_order order) noexcept {
#ifndef __SANITIZE_THREAD__
        std::atomic_thread_fence(order);
#endif
    }

    // In a region of the caller's own, the two may overlap.
    [[gnu::always_inline]] static void move(std::byte* into, const std::byte* from, size_t length) noexcept {
        if (length == sizeof(uint64_t)) {
            std::memmove(into, from, sizeof(uint64_t));
        } else if (length != 0) {
            std::memmove(into, from, length);
        }
    }

    void count(View& view, uint64_t length) noexcept {
        view.was_used = true;
        count_operation(counters_, *view.owner, length);
    }

    bool has_stored_ = false;
    Counters& counters_;
};

}  // namespace tl
