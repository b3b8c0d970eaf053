#include "tools/study/worker_process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "os/clock.hpp"
#include "os/descriptor.hpp"
#include "tools/input_file.hpp"
#include "tools/installation.hpp"
#include "tools/notes.hpp"
#include "tools/process.hpp"
#include "tools/study/json.hpp"

namespace trunkline::tools::study {
namespace {

constexpr const char* kWorker = "study-worker";

std::vector<std::string> command_for(const Job& job, std::string launcher) {
    const std::string description = text_of(json_of(job));
    if (launcher.empty()) {
        return {installed_path(kSoftdevLauncher), installed_path(kWorker), "pretend", description};
    }
    for (const auto& [name, value] : {std::pair<std::string_view, uint64_t>("{nodes}", job.nodes),
                                      {"{ranks_per_node}", job.ranks_per_node},
                                      {"{ranks}", job.ranks()}}) {
        for (size_t at = 0; (at = launcher.find(name)) != std::string::npos;) {
            launcher.replace(at, name.size(), std::to_string(value));
        }
    }
    return {"sh",       "-c",       "exec " + launcher + " \"$@\"", "sh", installed_path(kWorker),
            "launched", description};
}

pid_t start(const std::vector<std::string>& command, int output) {
    const pid_t child = fork_dependent("the worker", SIGTERM);
    if (child == 0) {
        // A launcher would swallow the input of the script that runs the study.
        ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        ::dup2(output, STDOUT_FILENO);
        become_or_exit(command);
    }
    return child;
}

// Empty if the deadline comes first.
std::optional<std::string> read_to_end(int input, tl::os::Instant deadline) {
    constexpr int kLookMilliseconds = 200;
    std::string text;
    std::array<char, BUFSIZ> piece{};
    while (tl::os::now() < deadline) {
        pollfd readable{input, POLLIN, 0};
        if (::poll(&readable, 1, kLookMilliseconds) <= 0) {
            continue;
        }
        const ssize_t length = ::read(input, piece.data(), piece.size());
        if (length <= 0) {
            return text;
        }
        text.append(piece.data(), static_cast<size_t>(length));
    }
    return std::nullopt;
}

}  // namespace

RunOutcome run_point(const Job& job, const std::string& launcher, std::chrono::seconds limit) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
        tl::os::throw_errno("cannot make a pipe");
    }
    const tl::os::Descriptor input(ends[0]);
    const pid_t child = start(command_for(job, launcher), tl::os::Descriptor(ends[1]).get());
    const std::optional<std::string> output = read_to_end(input.get(), tl::os::now() + limit);
    if (!output) {
        ::kill(child, SIGTERM);
    }
    int status = 0;
    ::waitpid(child, &status, 0);
    if (!output) {
        throw std::runtime_error(fmt::format("it did not end within --timeout {} seconds", limit.count()));
    }
    const size_t mark = output->find(kOutcomeMark);
    if (status != 0 || mark == std::string::npos) {
        print_note("{}", *output);
        throw std::runtime_error(status != 0 ? "the worker failed" : "the launcher passed on no outcome");
    }
    const size_t first = mark + kOutcomeMark.size();
    const std::string line = output->substr(first, output->find('\n', first) - first);
    check_json_depth(line);
    return outcome_from(Json::parse(line));
}

}  // namespace trunkline::tools::study
