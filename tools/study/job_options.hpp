// The options that `plan` and `study` share: the traffic, and the budgets other than that of queue pairs.
#pragma once

#include "tools/command.hpp"
#include "tools/study/job.hpp"

namespace trunkline::tools::study {

class JobOptions {
public:
    void declare(Options& options);

    // A job on the mix whose shape and pattern are still to be set. A budget that no option gives is what
    // the library would take here: the environment's, or its default.
    Job job() const;

private:
    // Enough for every peer to earn a connection.
    uint64_t messages_ = 20;
    std::string size_ = "64";
    std::string incoming_budget_;
    std::string pinned_budget_;
    std::string unexpected_budget_;
    std::string mtu_ = "4096";
    bool unpaced_ = false;  // accepted, and never read
};

// These throw with the option's name.
uint64_t parse_size(std::string_view option, std::string_view text);
uint64_t parse_count(std::string_view option, std::string_view text, uint64_t most);
uint64_t parse_qp_budget(std::string_view option, std::string_view text);  // a count, or "none"

}  // namespace trunkline::tools::study
