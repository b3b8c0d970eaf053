// What a run used. Each rank takes its own, and they merge in any order into the job's.
#pragma once

#include <string>
#include <vector>

#include "tools/study/job.hpp"

namespace trunkline::tools::study {

// Plain numbers, so that it can cross shared memory or the wire.
struct Measurement {
    // The most of any rank.
    uint64_t peers = 0;
    uint64_t send_qps = 0;
    uint64_t incoming = 0;
    uint64_t pinned_bytes = 0;
    uint64_t registered_bytes = 0;
    uint64_t unexpected_bytes = 0;
    uint64_t unpinned_bytes = 0;  // private and resident, when the traffic has ended
    uint64_t start_microseconds = 0;
    uint64_t traffic_microseconds = 0;

    // Sums over the ranks.
    uint64_t checked_messages = 0;
    uint64_t shm_messages = 0;
    uint64_t xrc_messages = 0;
    uint64_t rc_messages = 0;
    uint64_t ud_messages = 0;
    uint64_t connections = 0;
    uint64_t reconnects = 0;
    uint64_t evictions = 0;
    uint64_t retransmits = 0;

    void merge(const Measurement& other) noexcept;
};

struct MeasuredField {
    const char* name;
    uint64_t Measurement::*value;
    bool is_sum;
    const char* counter;  // the library's, or null if the worker measures it
};

inline constexpr auto kMeasuredFields = std::to_array<MeasuredField>({
    {"peers", &Measurement::peers, false, "peers_peak"},
    {"send_qps", &Measurement::send_qps, false, "send_qps_peak"},
    {"incoming", &Measurement::incoming, false, "incoming_peak"},
    {"pinned_bytes", &Measurement::pinned_bytes, false, "pinned_bytes_peak"},
    {"registered_bytes", &Measurement::registered_bytes, false, "registered_bytes_peak"},
    {"unexpected_bytes", &Measurement::unexpected_bytes, false, "unexpected_bytes_peak"},
    {"unpinned_bytes", &Measurement::unpinned_bytes, false, nullptr},
    {"start_microseconds", &Measurement::start_microseconds, false, nullptr},
    {"traffic_microseconds", &Measurement::traffic_microseconds, false, nullptr},
    {"checked_messages", &Measurement::checked_messages, true, nullptr},
    {"shm_messages", &Measurement::shm_messages, true, "operations.shm"},
    {"xrc_messages", &Measurement::xrc_messages, true, "operations.xrc"},
    {"rc_messages", &Measurement::rc_messages, true, "operations.rc"},
    {"ud_messages", &Measurement::ud_messages, true, "operations.ud"},
    {"connections", &Measurement::connections, true, "connections"},
    {"reconnects", &Measurement::reconnects, true, "reconnects"},
    {"evictions", &Measurement::evictions, true, "evictions"},
    {"retransmits", &Measurement::retransmits, true, "retransmits"},
});

// A measurement and where it was taken.
struct RunOutcome {
    Measurement measured;
    std::string host;
    std::string port;
    bool software = false;  // so its times say nothing about a network
};

// A phrase for each budget of the job that the measurement exceeds.
std::vector<std::string> broken_budgets(const Job& job, const Measurement& measured);

}  // namespace trunkline::tools::study
