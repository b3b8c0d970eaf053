#include "tests/softdev/support.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <utility>

namespace softdev::test {
namespace {

Target on_host(const char* host, const Target& target) {
    require_success(softdev_set_host(host), "softdev_set_host");
    return target;
}

}  // namespace

void Adapter::SetUp() {
    configure("");
}

void Adapter::TearDown() {
    softdev_set_host(nullptr);
    const softdev_census census = fabric_census();
    for (int kind = 0; kind < SOFTDEV_OBJECT_KINDS; ++kind) {
        EXPECT_EQ(census.live[kind], 0U) << "objects of kind " << kind << " are left";
    }
    if (HasFailure()) {
        std::printf("The seed was %u\n", seed());
    }
}

uint32_t Adapter::seed() {
    return testing::UnitTest::GetInstance()->random_seed();
}

void Adapter::configure(const std::string& settings) {
    const int error = softdev_configure(("seed=" + std::to_string(seed()) + "," + settings).c_str());
    require(error == 0, softdev_last_error());
}

softdev_census process_census() {
    softdev_census census{};
    require_success(softdev_process_census(&census), "softdev_process_census");
    return census;
}

softdev_census fabric_census() {
    softdev_census census{};
    require_success(softdev_fabric_census(&census), "softdev_fabric_census");
    return census;
}

HostSide::HostSide(const char* host, const Target& target) : Side(on_host(host, target)) {}

void Line::send_bytes(const void* bytes, size_t length) const {
    require(::send(descriptor_, bytes, length, MSG_NOSIGNAL) == static_cast<ssize_t>(length),
            "the other process has gone");
}

void Line::receive_bytes(void* bytes, size_t length) const {
    require(becomes_readable(descriptor_, true), "the other process says nothing");
    require(recv(descriptor_, bytes, length, 0) == static_cast<ssize_t>(length),
            "the other process has gone");
}

bool Line::has_news() const {
    pollfd readable{descriptor_, POLLIN, 0};
    return poll(&readable, 1, 0) == 1;
}

Child::Child(const std::function<void(const Line&)>& body) {
    int ends[2];
    require_success(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), "socketpair");
    std::fflush(nullptr);
    pid_ = fork();
    require(pid_ >= 0, "fork failed");
    close(ends[pid_ == 0 ? 0 : 1]);
    descriptor_ = ends[0];
    if (pid_ != 0) {
        return;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
        body(Line(ends[1]));
    } catch (const std::exception& failure) {
        std::fprintf(stderr, "in a child: %s\n", failure.what());
        _exit(EXIT_FAILURE);
    }
    _exit(EXIT_SUCCESS);
}

Child::~Child() {
    kill();
    close(descriptor_);
}

void Child::stop() const {
    ::kill(pid_, SIGSTOP);
    await_stop();
}

void Child::await_stop() const {
    siginfo_t change{};
    waitid(P_PID, pid_, &change, WSTOPPED | WEXITED | WNOWAIT);
    require(change.si_code == CLD_STOPPED, "the child has ended");
}

void Child::resume() const {
    ::kill(pid_, SIGCONT);
}

void Child::kill() {
    if (pid_ != 0) {
        ::kill(pid_, SIGKILL);
        waitpid(std::exchange(pid_, 0), nullptr, 0);
    }
}

bool Child::succeeds() {
    int status = -1;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return status == 0;
}

void connect_over(const Line& line, const Side& side, ibv_qp* qp, const Tuning& tuning) {
    line.send(side.address_of(qp));
    side.connect(qp, line.receive<SideAddress>(), tuning);
    line.signal();
    line.await();
}

}  // namespace softdev::test
