// A server outlives a long row of clients that close and crash, on its host and on another, and does not
// grow.
#include <malloc.h>
#include <poll.h>

#include <softdev/control.h>

#include <atomic>
#include <deque>
#include <filesystem>

#include "tests/support/child_process.hpp"
#include "tests/support/member.hpp"

namespace test {
namespace {

constexpr Wrid kWatcher{1};
constexpr Wrid kRequest{2};
constexpr Wrid kReply{3};
constexpr unsigned kClientsAtOnce = 4;
constexpr size_t kLongRequest = 300 * kKiB;
constexpr std::chrono::minutes kClientWatchdog{1};
constexpr std::chrono::minutes kStarterWatchdog{30};

struct Board {
    std::atomic<unsigned> clients_allowed;
    std::array<std::byte, TL_NAME_MAX> name;
};

Layout layout_for(const std::string& links) {
    Layout layout{.settings = {{"links", links}, {"join_key", "sesame"}}};
    layout.has_job = false;
    return layout;
}

// Each has an answer, and some so many that they earn a connection and use RDMA. Then it closes, or dies
// idle, or dies with a long send open.
int be_client(const Layout& layout, const Board& board, unsigned index) {
    Member own(layout, index % 2, nullptr);
    const uint32_t server = number(own->insert_peer(board.name));
    for (unsigned round = 0; round < (index % 5 == 0 ? 20 : 1); ++round) {
        own.send_pattern(server, 0, 8, index);
        own.finish(own.recv(server, 0, {}));
    }
    const Data data(kLongRequest);
    for (unsigned round = 0; round < (index % 5 == 0 ? 3 : 0); ++round) {
        own.finish(own.send(server, 0, data));
    }
    if (index % 3 == 1) {
        own.send(server, 0, data);
    }
    if (index % 3 != 0) {
        ::_exit(EXIT_SUCCESS);
    }
    return EXIT_SUCCESS;
}

int start_clients(const Layout& layout, const Board& board, unsigned count) {
    std::deque<ChildProcess> clients;
    for (unsigned index = 0; index < count || !clients.empty(); ++index) {
        if (index < count) {
            sleep_until([&] { return index < board.clients_allowed; });
            clients.emplace_back([&] { return be_client(layout, board, index); }, kClientWatchdog);
        }
        if (index + 1 >= kClientsAtOnce) {
            if (clients.front().join() != EXIT_SUCCESS) {
                return EXIT_FAILURE;
            }
            clients.pop_front();
        }
    }
    return EXIT_SUCCESS;
}

class EchoServer {
public:
    explicit EchoServer(const Layout& layout) : own_(layout, 0, nullptr) {
        own_->watch_peers(kWatcher);
        await_request();
    }

    Address name() { return own_->own_name(); }

    void serve_until_gone(unsigned clients) {
        for (auto last_news = std::chrono::steady_clock::now();
             gone_ < clients || own_.counter("peers") != 0;) {
            std::array<Completion, 16> room;
            const std::span done(room.data(), own_->poll(room));
            for (const Completion& each : done) {
                handle(each);
                last_news = std::chrono::steady_clock::now();
            }
            pollfd interest{own_->descriptor(), POLLIN, 0};
            if (done.empty() && own_->arm() == Status::ok) {
                ::poll(&interest, 1, -1);
            }
            ASSERT_LT(std::chrono::steady_clock::now() - last_news, std::chrono::seconds(30))
                << came_ << " came, " << gone_ << " have gone, and " << own_.counter("peers") << " are left";
        }
        EXPECT_EQ(came_, clients);
    }

private:
    void await_request() { ASSERT_EQ(own_->recv({kAnySource}, buffer_, kRequest), Status::ok); }

    void handle(const Completion& done) {
        if (done.wrid == kWatcher && done.status == Status::ok) {
            ++came_;
        } else if (done.wrid == kWatcher) {
            EXPECT_EQ(done.status, Status::peer_gone) << own_->last_error();
            ++gone_;
            own_->remove_peer(done.peer);
        } else if (done.wrid == kRequest) {
            if (done.status == Status::ok && done.length < kLongRequest) {
                EXPECT_EQ(own_->send({done.peer}, {}, kReply), Status::ok);
            }
        }
        // A dead client's long request holds its receive until the death is known.
        if (done.wrid == kRequest ||
            (done.wrid == kWatcher && done.status == Status::ok && spare_receives_-- > 0)) {
            await_request();
        }
    }

    Member own_;
    Data buffer_ = Data(kLongRequest);
    unsigned came_ = 0;
    unsigned gone_ = 0;
    int spare_receives_ = 1024;
};

std::vector<std::string> descriptor_targets() {
    std::vector<std::string> targets;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        targets.push_back(std::filesystem::read_symlink(entry));
    }
    return targets;
}

struct Footprint {
    std::vector<std::string> descriptors = descriptor_targets();
    size_t heap = ::mallinfo2().uordblks + ::mallinfo2().hblkhd;
};

// The first clients bring slabs and pools to their sizes. If each of 8,000 more left even 70 bytes, this
// would fail.
void outlive(const std::string& links, unsigned first_clients, unsigned clients) {
    ASSERT_EQ(softdev_attach(), 0);
    const Shared<Board> board;
    const Layout layout = layout_for(links);
    // The server has threads, so the clients are forked by a process that is older.
    ChildProcess starter([&] { return start_clients(layout, *board, clients); }, kStarterWatchdog);
    EchoServer server(layout);
    std::ranges::copy(server.name(), board->name.begin());
    board->clients_allowed = first_clients;
    server.serve_until_gone(first_clients);
    const Footprint before;
    board->clients_allowed = clients;
    if (!testing::Test::HasFailure()) {
        server.serve_until_gone(clients);
    }
    const Footprint after;
    std::printf("descriptors %zu and %zu; heap %zu and %zu bytes\n", before.descriptors.size(),
                after.descriptors.size(), before.heap, after.heap);
    EXPECT_LE(after.descriptors.size(), before.descriptors.size())
        << testing::PrintToString(after.descriptors);
    EXPECT_LE(after.heap, before.heap + 512 * kKiB);
    if (!testing::Test::HasFailure()) {
        EXPECT_EQ(starter.join(), EXIT_SUCCESS);
    }
}

TEST(Churn, OverTrunksAndDatagrams) {
    outlive("shm,xrc,ud,tcp", 30, 60);
}

TEST(Churn, OverPairs) {
    outlive("rc,tcp", 15, 30);
}

TEST(LongChurn, TenThousandClients) {
    outlive("shm,xrc,ud,tcp", 2000, 10'000);
}

}  // namespace
}  // namespace test
