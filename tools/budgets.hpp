// An endpoint's budgets, as its counters name them and as people read about them.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "tools/text.hpp"

namespace trunkline::tools {

struct Budget {
    const char* key;   // of the setting and of its counter; KEY_hits counts how often it was reached
    const char* peak;  // the counter that it bounds
    bool in_bytes;
    const char* subject;
    const char* effect;  // of reaching it

    std::string text(uint64_t value) const { return in_bytes ? rounded_size(value) : std::to_string(value); }
};

inline constexpr auto kBudgets = std::to_array<Budget>({
    {"qp_budget", "send_qps_peak", false, "trunks and RC pairs", "Peers stayed on ud, or took turns"},
    {"incoming_budget", "incoming_peak", false, "incoming connections",
     "Senders stayed on ud, or were asked to leave"},
    {"pinned_budget", "pinned_bytes_peak", true, "pinned memory", "Messages waited for buffers"},
    {"registration_budget", "registered_bytes_peak", true, "registered memory",
     "Large transfers waited to register their memory"},
    {"unexpected_budget", "unexpected_bytes_peak", true, "unexpected messages",
     "Senders waited for receives to be posted"},
    {"tcp_budget", "tcp_connections_peak", false, "TCP connections", "Peers took turns"},
});

}  // namespace trunkline::tools
