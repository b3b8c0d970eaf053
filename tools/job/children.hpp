// The peers that this process has started. They end when it does, and it waits for them.
#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

namespace trunkline::tools {

class Children {
public:
    Children() = default;
    Children(const Children&) = delete;
    Children& operator=(const Children&) = delete;
    // After a failure they get a moment to say what they know and to tidy up.
    ~Children();

    // Runs `body` in a new process, which exits with its result.
    void start(const std::function<bool()>& body);
    // Waits for every one to end.
    bool all_succeed() noexcept;

private:
    std::vector<pid_t> running_;
};

}  // namespace trunkline::tools
