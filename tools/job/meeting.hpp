// How the processes of `copy` and `perf` find each other: through a launcher, as a server and its client, or
// by one starting the others. The client, or the process that starts the others, is rank 0.
#pragma once

#include "tools/command.hpp"
#include "tools/job/participant.hpp"

namespace trunkline::tools {

// A failure that rank 0 reports too, so that a peer which shares its terminal need not.
class SharedFailure : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

class Meeting {
public:
    using Work = std::function<void(Participant&)>;

    // A server refuses a client of another command.
    explicit Meeting(std::string command) : command_(std::move(command)) {}

    void declare(Options& options);

    // Throws if the options contradict each other.
    void validate() const;

    bool is_server() const noexcept { return !listen_.empty(); }
    bool is_client() const noexcept { return !connect_.empty(); }
    bool starts_own_peers() const;

    trunkline::Options endpoint_options(uint64_t job_key = 0) const;

    // Does `work` in every process, of which there are `own_ranks` if this one starts them.
    void run(uint32_t own_ranks, const Work& work) const;

private:
    void run_with_own_peers(uint32_t ranks, const Work& work) const;

    std::string command_;
    std::string listen_;
    std::string connect_;
    std::vector<std::string> links_;
};

}  // namespace trunkline::tools
