// Runs the conformance cases on one device, and prints a line for each.
#include <cstdio>
#include <cstdlib>
#include <set>

#include "tools/conformance/conformance.hpp"

namespace {

using namespace trunkline::conformance;

constexpr int kUsageError = 2;
constexpr const char* kUsage =
    "Usage: run_conformance [--device NAME] [--only PREFIX] [--differs CASE]... [--skips COUNT]\n"
    "  --differs  a descriptive case that this device is known to fail; it is an error if it passes\n"
    "  --skips    how many cases must be skipped\n";

struct Options {
    Target target;
    std::string only;
    std::set<std::string> differences;
    int skips = -1;
};

bool parse(const std::vector<std::string>& words, Options& options) {
    for (size_t index = 0; index + 1 < words.size(); index += 2) {
        const std::string& value = words[index + 1];
        if (words[index] == "--device") {
            options.target.device = value;
        } else if (words[index] == "--only") {
            options.only = value;
        } else if (words[index] == "--differs") {
            options.differences.insert(value);
        } else if (words[index] == "--skips") {
            options.skips = std::atoi(value.c_str());
        } else {
            return false;
        }
    }
    return words.size() % 2 == 0;
}

}  // namespace

int main(int count, char** arguments) {
    Options options;
    if (!parse({arguments + 1, arguments + count}, options)) {
        std::fputs(kUsage, stderr);
        return kUsageError;
    }
    int passed = 0;
    int skipped = 0;
    int differed = 0;
    int failed = 0;
    for (const Case& check : all_cases()) {
        if (!std::string_view(check.name).starts_with(options.only)) {
            continue;
        }
        const Result result = run(check, options.target);
        const char* label = "FAIL";
        if (result.verdict == Verdict::kPass) {
            label = "pass";
            ++passed;
        } else if (result.verdict == Verdict::kSkip) {
            label = "skip";
            ++skipped;
        } else if (check.weight == Weight::kDescriptive && options.differences.erase(check.name) != 0) {
            label = "differs";
            ++differed;
        } else {
            ++failed;
        }
        std::printf("%-8s%s%s%s\n", label, check.name, result.reason.empty() ? "" : ": ",
                    result.reason.c_str());
        std::fflush(stdout);
    }
    for (const std::string& name : options.differences) {
        std::printf("FAIL    %s: it was expected to differ\n", name.c_str());
        ++failed;
    }
    if (options.skips >= 0 && skipped != options.skips) {
        std::printf("FAIL    %d cases were expected to be skipped\n", options.skips);
        ++failed;
    }
    std::printf("%d passed, %d skipped, %d differed as expected, %d failed\n", passed, skipped, differed,
                failed);
    return failed == 0 && passed > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
