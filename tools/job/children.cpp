#include "tools/job/children.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>
#include <utility>

#include "tools/process.hpp"

namespace trunkline::tools {
namespace {

constexpr std::chrono::seconds kGrace{10};
constexpr std::chrono::milliseconds kGraceStep{10};

}  // namespace

Children::~Children() {
    const auto has_ended = [](pid_t child) { return ::waitpid(child, nullptr, WNOHANG) != 0; };
    for (std::chrono::milliseconds waited{0}; !running_.empty() && waited < kGrace; waited += kGraceStep) {
        std::this_thread::sleep_for(kGraceStep);
        std::erase_if(running_, has_ended);
    }
    for (const pid_t child : running_) {
        ::kill(child, SIGKILL);
    }
    all_succeed();
}

void Children::start(const std::function<bool()>& body) {
    const pid_t child = fork_dependent("a peer", SIGKILL);
    if (child == 0) {
        ::_exit(body() ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    running_.push_back(child);
}

bool Children::all_succeed() noexcept {
    bool succeeded = true;
    for (const pid_t child : std::exchange(running_, {})) {
        int status = 0;
        succeeded = ::waitpid(child, &status, 0) == child && status == 0 && succeeded;
    }
    return succeeded;
}

}  // namespace trunkline::tools
