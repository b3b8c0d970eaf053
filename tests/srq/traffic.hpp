// Checked traffic between the members of a job.
#pragma once

#include "tests/support/census.hpp"
#include "tests/support/job.hpp"
#include "tests/support/processes.hpp"

namespace test {

using Flows = std::vector<std::pair<uint32_t, uint32_t>>;  // from, to

Flows all_to_all(uint32_t ranks);
Flows ring(uint32_t ranks, uint32_t step);
Flows incast(uint32_t ranks);  // to rank 0

// Starts one message of each length on every flow at once, all with one tag, and checks each one's data and
// place in its flow. Returns the number of messages.
uint64_t run_flows(Job& job, const Flows& flows, const std::vector<size_t>& lengths = {8});

// Of every size class, and one rendezvous, in an order in which the short ones could overtake.
std::vector<size_t> mixed_lengths(unsigned repeats = 1);

// Sends a checked message `step` ranks on, and receives the one from as far back.
void pass_on(Process& self, uint32_t step, size_t length);

// For two ranks. Each forks a child that closes its copy of the endpoint, while 8 MiB are on their way.
void fork_during_transfer(Process& self);

uint64_t sum_of(Job& job, const std::string& counter);
uint64_t largest(Job& job, const std::string& counter);

// How errors name a port, under the profile that the suite runs on.
inline const char* kind_of_port() {
    const char* profile = std::getenv("TRUNKLINE_SOFTDEV");
    return profile != nullptr && std::string_view(profile).ends_with("roce") ? "RoCE v2 10.0.0." : "LID";
}

#define RUN_OVER_CONNECTIONS(Suite)                                     \
    INSTANTIATE_TEST_SUITE_P(Over, Suite, testing::Values("xrc", "rc"), \
                             [](const auto& each) { return each.param; })

#define RUN_OVER_THE_NETWORK(Suite)                                                              \
    INSTANTIATE_TEST_SUITE_P(Over, Suite, testing::Values("xrc", "rc", "ud", "xrc,ud", "rc,ud"), \
                             name_of_links)

std::string name_of_links(const testing::TestParamInfo<std::string>& links);

}  // namespace test
