#include "tools/study/measurement.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace trunkline::tools::study {

void Measurement::merge(const Measurement& other) noexcept {
    for (const MeasuredField& field : kMeasuredFields) {
        uint64_t& own = this->*field.value;
        own = field.is_sum ? own + other.*field.value : std::max(own, other.*field.value);
    }
}

std::vector<std::string> broken_budgets(const Job& job, const Measurement& measured) {
    std::vector<std::string> broken;
    const auto check = [&](std::string_view name, uint64_t peak, uint64_t budget) {
        if (peak > budget) {
            broken.push_back(fmt::format("{} reached {}, over its budget of {}", name, peak, budget));
        }
    };
    check("send_qps", measured.send_qps, job.qp_budget);
    // RC pairs that a peer asked for count against the queue pair budget.
    const bool has_pairs = measured.rc_messages != 0;
    check("incoming", measured.incoming, std::max(job.incoming_budget, has_pairs ? job.qp_budget : 0));
    check("pinned_bytes", measured.pinned_bytes, job.pinned_budget);
    check("unexpected_bytes", measured.unexpected_bytes, job.unexpected_budget);
    return broken;
}

}  // namespace trunkline::tools::study
