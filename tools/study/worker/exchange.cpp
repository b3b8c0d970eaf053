#include "tools/study/worker/exchange.hpp"

#include <fmt/core.h>

#include "tools/job/test_data.hpp"

namespace trunkline::tools::study {
namespace {

// A step's send has the even WRID, and its receive the odd one.
constexpr uint64_t kWridsPerStep = 2;

void require(const Endpoint& endpoint, Status status) {
    if (failed(status)) {
        throw Error(status, fmt::format("rank {}: {}", number(endpoint.rank()), endpoint.last_error()));
    }
}

}  // namespace

RoundExchange::RoundExchange(const Job& job, const Pattern& pattern, uint32_t rank)
    : job_(job),
      pattern_(pattern),
      rank_(rank),
      steps_per_round_(pattern.steps(rank)),
      steps_(steps_per_round_ * job.messages) {
    for (Slot& slot : slots_) {
        slot.out.resize(job.message_bytes);
        slot.in.resize(job.message_bytes);
    }
}

bool RoundExchange::advance(Endpoint& endpoint, int polls) {
    std::array<Completion, kWridsPerStep * kWindow> completions;
    bool moved = false;
    for (; polls != 0; --polls) {
        for (; begun_ < steps_ && begun_ - ended_ < kWindow; ++begun_) {
            begin(endpoint, begun_);
        }
        for (const Completion& completion : std::span(completions).first(endpoint.poll(completions))) {
            finish(endpoint, completion);
            moved = true;
        }
    }
    return moved;
}

void RoundExchange::finish(const Endpoint& endpoint, const Completion& completion) {
    require(endpoint, completion.status);
    const uint64_t step = number(completion.wrid) / kWridsPerStep;
    if (step < ended_ || step >= begun_ || --slots_[step % kWindow].pending < 0) {
        throw std::runtime_error(fmt::format("rank {}: step {} completed twice", rank_, step));
    }
    if (number(completion.wrid) % kWridsPerStep != 0) {
        check(step, completion);
    }
    while (ended_ < begun_ && slots_[ended_ % kWindow].pending == 0) {
        ++ended_;
    }
}

size_t RoundExchange::length_from(uint32_t sender) const noexcept {
    return pattern_.sends_payload(sender) ? job_.message_bytes : 0;
}

void RoundExchange::begin(Endpoint& endpoint, uint64_t step) {
    const auto place = static_cast<uint32_t>(step % steps_per_round_);
    const uint32_t destination = pattern_.destination(rank_, place);
    Slot& slot = slots_[step % kWindow];
    const std::span out = std::span(slot.out).first(length_from(rank_));
    fill_test_data(out, seed_of({rank_, destination, step / steps_per_round_}));
    slot.pending = kWridsPerStep;
    const uint64_t wrid = step * kWridsPerStep;
    require(endpoint, endpoint.recv({Rank{pattern_.source(rank_, place)}}, slot.in, Wrid{wrid + 1}));
    require(endpoint, endpoint.send({Rank{destination}}, out, Wrid{wrid}));
}

void RoundExchange::check(uint64_t step, const Completion& received) {
    const uint32_t source = pattern_.source(rank_, static_cast<uint32_t>(step % steps_per_round_));
    const uint64_t round = step / steps_per_round_;
    const std::span in = std::span(slots_[step % kWindow].in).first(length_from(source));
    if (received.length != in.size() || !is_test_data(in, seed_of({source, rank_, round}))) {
        throw std::runtime_error(
            fmt::format("rank {}: message {} from rank {} has wrong data", rank_, round, source));
    }
}

}  // namespace trunkline::tools::study
