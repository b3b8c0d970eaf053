// What the adapter's tests share: a fixture that restores the settings, and forked children to talk to.
#pragma once

#include <gtest/gtest.h>
#include <softdev/control.h>

#include "tests/support/child_process.hpp"
#include "tools/conformance/side.hpp"

namespace softdev::test {

using namespace trunkline::conformance;

class Adapter : public testing::Test {
protected:
    void SetUp() override;
    void TearDown() override;

    // The seed is GoogleTest's, which a failing test prints: repeat it with --gtest_random_seed.
    static void configure(const std::string& settings);
    static uint32_t seed();
};

softdev_census process_census();
softdev_census fabric_census();

// The first device of a pretend host.
struct HostSide : Side {
    explicit HostSide(const char* host, const Target& target = {});
};

// One end of a socket pair. Every wait on it is bounded.
class Line {
public:
    explicit Line(int descriptor = -1) : descriptor_(descriptor) {}

    template <typename Plain>
    void send(const Plain& value) const {
        send_bytes(&value, sizeof(value));
    }

    template <typename Plain>
    Plain receive() const {
        Plain value{};
        receive_bytes(&value, sizeof(value));
        return value;
    }

    void signal() const { send('!'); }
    void await() const { receive<char>(); }
    bool has_news() const;

protected:
    int descriptor_;

private:
    void send_bytes(const void* bytes, size_t length) const;
    void receive_bytes(void* bytes, size_t length) const;
};

// A child process, and this end of a line to it. `body` is given the other end.
class Child : public Line, public ::test::ChildProcess {
public:
    explicit Child(const std::function<void(const Line&)>& body);
    ~Child();

    // True if the body returned without throwing.
    [[nodiscard]] bool succeeds() { return join() == EXIT_SUCCESS; }

private:
    struct SocketPair;
    Child(SocketPair&& sockets, const std::function<void(const Line&)>& body);
};

// Has this process stop itself between the adapter's last check and its next copy to another process.
// A signal from outside almost never finds that moment.
void stop_before_next_copy();

// Where a child's buffer can be reached.
struct Window {
    uint64_t address;
    uint32_t rkey;
    uint32_t srq_number;
};

// Both ends call this to connect their queue pairs.
void connect_over(const Line& line, const Side& side, ibv_qp* qp, const Tuning& tuning = {});

}  // namespace softdev::test
