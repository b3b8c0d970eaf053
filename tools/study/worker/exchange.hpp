// One rank's part of a job's traffic. It never blocks, so that one thread can drive many.
//
// The rank keeps up to kWindow steps under way, and begins another only when the oldest has ended. Every byte
// that it receives is checked, and the bytes depend on the sender, the receiver and the round.
#pragma once

#include "tools/study/measurement.hpp"
#include "trunkline/trunkline.hpp"

namespace trunkline::tools::study {

class RoundExchange {
public:
    // Takes all the memory that it will need. The job and the pattern must outlive it.
    RoundExchange(const Job& job, const Pattern& pattern, uint32_t rank);

    // Polls so many times, also once done, and returns whether anything completed. Throws if a message fails
    // or is wrong.
    bool advance(Endpoint& endpoint, int polls = 1);

    bool done() const noexcept { return ended_ == steps_; }
    uint64_t checked_messages() const noexcept { return ended_; }

private:
    struct Slot {
        std::vector<std::byte> out;
        std::vector<std::byte> in;
        int pending = 0;
    };

    void begin(Endpoint& endpoint, uint64_t step);
    void finish(const Endpoint& endpoint, const Completion& completion);
    void check(uint64_t step, const Completion& received);
    size_t length_from(uint32_t sender) const noexcept;

    const Job& job_;
    const Pattern& pattern_;
    uint32_t rank_;
    uint32_t steps_per_round_;
    uint64_t steps_;
    uint64_t begun_ = 0;
    uint64_t ended_ = 0;
    std::array<Slot, kWindow> slots_;
};

}  // namespace trunkline::tools::study
