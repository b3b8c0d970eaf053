#include "tests/softdev/support.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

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

// It closes the ends that nobody has taken.
struct Child::SocketPair {
    SocketPair() {
        int ends[2];
        require_success(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), "socketpair");
        parents_end = ends[0];
        childs_end = ends[1];
    }
    SocketPair(const SocketPair&) = delete;
    SocketPair& operator=(const SocketPair&) = delete;
    ~SocketPair() {
        close(childs_end);
        if (parents_end >= 0) {
            close(parents_end);
        }
    }

    int parents_end;
    int childs_end;
};

Child::Child(const std::function<void(const Line&)>& body) : Child(SocketPair(), body) {}

Child::Child(SocketPair&& sockets, const std::function<void(const Line&)>& body)
    : ChildProcess([&] {
          close(sockets.parents_end);
          body(Line(sockets.childs_end));
          return EXIT_SUCCESS;
      }) {
    descriptor_ = std::exchange(sockets.parents_end, -1);
}

Child::~Child() {
    // First, or it would complain that its line has gone.
    kill();
    close(descriptor_);
}

void connect_over(const Line& line, const Side& side, ibv_qp* qp, const Tuning& tuning) {
    line.send(side.address_of(qp));
    side.connect(qp, line.receive<SideAddress>(), tuning);
    line.signal();
    line.await();
}

}  // namespace softdev::test
