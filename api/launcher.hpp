// The job's launcher, as PMIx presents it: who this process is, and the exchange of addresses.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/base/types.hpp"

namespace tl {

class Launcher {
public:
    // Null where no launcher started this process. Throws Error where one did but PMIx is not to be had.
    static std::unique_ptr<Launcher> find();

    Launcher(const Launcher&) = delete;
    Launcher& operator=(const Launcher&) = delete;
    ~Launcher();

    Rank rank() const noexcept { return rank_; }
    uint32_t job_size() const noexcept { return job_size_; }
    uint64_t job_key() const;

    // 0 if the launcher does not say.
    uint32_t ranks_on_host() const;

    // Returns once every process of the job has published its address. One that failed to make an endpoint
    // publishes an empty one, so that the others do not wait for it.
    void publish(Bytes address) const;

    // Empty if the rank published none.
    std::vector<std::byte> look_up(Rank rank) const;

    // Likewise, but it never waits. An address that this process does not have yet is sent for.
    std::vector<std::byte> look_up_at_hand(Rank rank) const;

private:
    Launcher() = default;

    std::string job_;
    std::string key_;  // of the address; differs for each join of a process
    Rank rank_{};
    uint32_t job_size_ = 0;
    std::shared_ptr<int> fetches_ = std::make_shared<int>();  // each unanswered one holds a copy
};

}  // namespace tl
