#include "tools/job/participant.hpp"

#include <fmt/core.h>

#include <cstring>

#include "tools/text.hpp"

namespace trunkline::tools {
namespace {

constexpr size_t kPageSize = 4096;
constexpr uint32_t kValueTag = kAnyTag - 1;
constexpr uint32_t kBarrierTag = kAnyTag - 2;

}  // namespace

Participant::Buffer Participant::allocate(size_t length) {
    const size_t whole_pages = (length / kPageSize + 1) * kPageSize;
    std::byte* memory =
        memory_.emplace_back(static_cast<std::byte*>(std::aligned_alloc(kPageSize, whole_pages))).get();
    if (memory == nullptr) {
        throw std::runtime_error(fmt::format("there is no memory for a buffer of {}", rounded_size(length)));
    }
    std::memset(memory, 0, length);
    return {memory, length};
}

Ticket Participant::take_ticket() {
    if (unused_.empty()) {
        slots_.emplace_back();
        return Ticket{static_cast<uint32_t>(slots_.size() - 1)};
    }
    const Ticket ticket = unused_.back();
    unused_.pop_back();
    return ticket;
}

void Participant::note_start(Ticket ticket, Status status) {
    if (failed(status)) {
        throw Error(status, endpoint_.last_error());
    }
    slots_[static_cast<size_t>(ticket)] = {.pending = status != Status::done};
}

void Participant::collect() {
    const size_t count =
        time_limit_ ? endpoint_.wait(completions_, *time_limit_) : endpoint_.wait(completions_);
    if (count == 0 && time_limit_) {
        const std::string pending = endpoint_.report(TL_REPORT_PENDING);
        throw std::runtime_error(fmt::format("nothing completed for {} s: {}", time_limit_->count(),
                                             pending.substr(0, pending.find('\n'))));
    }
    for (const Completion& completion : std::span(completions_).first(count)) {
        slots_[number(completion.wrid)] = {.status = completion.status, .length = completion.length};
        if (failed(completion.status) && first_failure_.empty()) {
            first_failure_ = endpoint_.last_error();
        }
    }
}

uint64_t Participant::wait(Ticket ticket) {
    while (!has_ended(ticket)) {
        collect();
    }
    const Slot& slot = slots_[static_cast<size_t>(ticket)];
    if (failed(slot.status)) {
        throw Error(slot.status, first_failure_);
    }
    unused_.push_back(ticket);
    return slot.length;
}

void Participant::wait_all(std::vector<Ticket>& tickets) {
    for (const Ticket ticket : tickets) {
        wait(ticket);
    }
    tickets.clear();
}

void Participant::tell_bytes(uint32_t peer, Bytes value) {
    std::ranges::copy(value, value_.begin());
    wait(send(peer, kValueTag, value_.first(value.size())));
}

void Participant::hear_bytes(uint32_t peer, Buffer value) {
    if (wait(receive(peer, kValueTag, value_)) != value.size()) {
        throw std::runtime_error(fmt::format("rank {} runs another command, or another version", peer));
    }
    std::ranges::copy(value_.first(value.size()), value.begin());
}

// By dissemination: each rank meets log2(size) others in each direction.
void Participant::barrier() {
    const uint32_t size = job_size();
    for (uint32_t distance = 1; distance < size; distance *= 2) {
        const Ticket arrival = receive((rank() + size - distance) % size, kBarrierTag, {});
        wait(send((rank() + distance) % size, kBarrierTag, {}));
        wait(arrival);
    }
}

}  // namespace trunkline::tools
