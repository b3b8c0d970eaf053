// study-worker pretend|launched JOB: runs one point of a study, given as JSON, and prints its outcome.
#include <fmt/core.h>

#include "tools/study/json.hpp"
#include "tools/study/worker/runs.hpp"

using namespace trunkline::tools::study;

int main(int argc, char** argv) {
    try {
        const std::string_view mode = argc == 3 ? argv[1] : "";
        if (mode != "pretend" && mode != "launched") {
            throw std::invalid_argument("this program is started by `trunkline study`");
        }
        const Job job = job_from(Json::parse(argv[2]));
        const std::optional<RunOutcome> outcome =
            mode == "pretend" ? run_on_pretend_nodes(job) : run_as_launched(job);
        if (outcome) {
            fmt::print("{}{}\n", kOutcomeMark, text_of(json_of(*outcome)));
        }
        return EXIT_SUCCESS;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "study-worker: %s\n", error.what());
        return EXIT_FAILURE;
    }
}
