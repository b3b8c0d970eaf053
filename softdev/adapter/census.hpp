// Counts of what this process holds and has done, kept in the fabric so that others can add them up.
// Needs the adapter's lock.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "softdev/fabric/layout.hpp"

namespace softdev {

class Census {
public:
    void keep_in(ProcessRecord& record) { record_ = &record; }

    void change(softdev_object kind, int64_t amount);
    uint64_t live(softdev_object kind) const { return record_->live[kind]; }

    void add(softdev_total kind, uint64_t amount = 1) {
        std::atomic<uint64_t>& total = record_->total[kind];
        total.store(total.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
    }

    void note_path(softdev_object kind, uint16_t pkey, const ibv_ah_attr& address);
    const std::vector<softdev_path>& paths() const { return paths_; }

    void note_registration(unsigned access) { ++registrations_[access]; }
    uint64_t registrations_with(unsigned access) const;

    softdev_census of_process() const;
    static softdev_census of_fabric();
    void reset_peaks();

    // Writes FOLDER/HOST-PID.json.
    void write(const std::string& folder, const std::string& host) const;

private:
    ProcessRecord* record_ = nullptr;
    uint64_t peak_[SOFTDEV_OBJECT_KINDS] = {};
    std::vector<softdev_path> paths_;
    std::map<unsigned, uint64_t> registrations_;  // by access flags
};

}  // namespace softdev
