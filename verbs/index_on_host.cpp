#include "verbs/index_on_host.hpp"

#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <optional>

namespace tl::verbs {
namespace {

struct RankVariables {
    const char* in_job;
    const char* on_host;
};

// Open MPI, Hydra, PALS, Flux and Slurm. The last may have started any of the others.
constexpr auto kRankVariables = std::to_array<RankVariables>({
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"PMI_RANK", "MPI_LOCALRANKID"},
    {"PALS_RANKID", "PALS_LOCAL_RANKID"},
    {"FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID"},
    {"SLURM_PROCID", "SLURM_LOCALID"},
});

std::optional<uint32_t> number_in(const char* variable) noexcept {
    const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
    uint32_t value = 0;
    if (text == nullptr || std::from_chars(text, text + std::strlen(text), value).ec != std::errc{}) {
        return std::nullopt;
    }
    return value;
}

}  // namespace

// Variables that name another rank are inherited from whatever started the job, as a batch script's are.
uint32_t index_on_host(Rank rank) noexcept {
    for (const RankVariables& names : kRankVariables) {
        const std::optional<uint32_t> index = number_in(names.on_host);
        if (index && number_in(names.in_job) == number(rank)) {
            return *index;
        }
    }
    return number(rank);
}

}  // namespace tl::verbs
