// A command's endpoint, with operations that can be waited for one by one, and failures that throw.
//
// An exception leaves other operations in flight. So all memory that they use comes from allocate(), and
// lives until the endpoint has closed.
#pragma once

#include <cstdlib>
#include <type_traits>

#include "trunkline/trunkline.hpp"

namespace trunkline::tools {

// An operation that has been started and not yet waited for.
enum class Ticket : uint32_t {};

class Participant {
public:
    using Bytes = Endpoint::Bytes;
    using Buffer = Endpoint::Buffer;

    explicit Participant(Endpoint endpoint) : endpoint_(std::move(endpoint)) {}

    Endpoint& endpoint() noexcept { return endpoint_; }
    uint32_t rank() const noexcept { return number(endpoint_.rank()); }
    uint32_t job_size() const noexcept { return endpoint_.job_size(); }

    // From now on a wait throws once nothing has completed for this long.
    void give_up_after(std::chrono::seconds time_limit) noexcept { time_limit_ = time_limit; }

    // Zeroed, and aligned to a page.
    Buffer allocate(size_t length);

    // `call` starts one operation under the WRID that it is given.
    template <typename Call>
    Ticket start(Call call) {
        const Ticket ticket = take_ticket();
        note_start(ticket, call(Wrid{static_cast<uint32_t>(ticket)}));
        return ticket;
    }

    Ticket send(uint32_t peer, uint32_t tag, Bytes data) {
        return start([&](Wrid id) {
            return endpoint_.send({Rank{peer}, tag}, data, id, TL_SEND_MAY_FINISH);
        });
    }

    Ticket receive(uint32_t peer, uint32_t tag, Buffer buffer) {
        return start([&](Wrid id) { return endpoint_.recv({Rank{peer}, tag}, buffer, id); });
    }

    // As far as earlier waits have seen.
    bool has_ended(Ticket ticket) const noexcept { return !slots_[static_cast<size_t>(ticket)].pending; }

    // Returns the operation's length.
    uint64_t wait(Ticket ticket);

    // Empties `tickets`.
    void wait_all(std::vector<Ticket>& tickets);

    // Blocking transfers of a small plain value, apart from all other messages.
    template <typename Value>
    void tell(uint32_t peer, const Value& value) {
        static_assert(std::is_trivially_copyable_v<Value> && sizeof value <= kLargestValue);
        tell_bytes(peer, std::as_bytes(std::span(&value, 1)));
    }

    template <typename Value>
    Value hear(uint32_t peer) {
        static_assert(std::is_trivially_copyable_v<Value> && sizeof(Value) <= kLargestValue);
        Value value{};
        hear_bytes(peer, std::as_writable_bytes(std::span(&value, 1)));
        return value;
    }

    void barrier();

private:
    static constexpr size_t kLargestValue = 2048;
    static constexpr size_t kBatch = 64;

    struct Slot {
        bool pending = false;
        Status status = Status::ok;
        uint64_t length = 0;
    };

    struct Free {
        void operator()(std::byte* memory) const noexcept { std::free(memory); }
    };

    Ticket take_ticket();
    void note_start(Ticket ticket, Status status);
    void collect();
    void tell_bytes(uint32_t peer, Bytes value);
    void hear_bytes(uint32_t peer, Buffer value);

    std::vector<std::unique_ptr<std::byte, Free>> memory_;
    Buffer value_ = allocate(kLargestValue);
    std::vector<Slot> slots_;
    std::vector<Ticket> unused_;
    std::array<Completion, kBatch> completions_;
    std::string first_failure_;
    std::optional<std::chrono::seconds> time_limit_;
    Endpoint endpoint_;  // last, so that it closes first
};

}  // namespace trunkline::tools
