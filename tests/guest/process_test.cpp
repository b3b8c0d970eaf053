// What the library must leave to the program that it lives in: descriptors, signals, limits and files.
#include <fcntl.h>
#include <gmock/gmock.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <atomic>
#include <filesystem>
#include <set>

#include "tests/support/child_process.hpp"
#include "tests/support/job.hpp"
#include "tests/support/processes.hpp"

namespace test {
namespace {

using testing::HasSubstr;

using Guest = OverEachLink;
RUN_OVER_EACH_LINK(Guest);

// Closes descriptors 0 to 2 for its life, and has a thread look without pause for anything usable there.
class ClosedStreams {
public:
    ClosedStreams() {
        for (int number = 0; number < kCount; ++number) {
            saved_[number] = ::fcntl(number, F_DUPFD_CLOEXEC, kCount);
            ::close(number);
        }
        watcher_ = std::thread([this] {
            while (!stopping_) {
                for (int number = 0; number < kCount; ++number) {
                    const int flags = ::fcntl(number, F_GETFL);
                    if (flags >= 0 && (flags & O_PATH) == 0) {
                        note(number);
                    }
                }
                ::sched_yield();
            }
        });
    }

    // Returns the names of what it has seen, and of whatever is still there.
    std::set<std::string> reopen() {
        stopping_ = true;
        watcher_.join();
        for (int number = 0; number < kCount; ++number) {
            if (::fcntl(number, F_GETFL) >= 0) {
                note(number);
            }
            ::dup2(saved_[number], number);
        }
        return sightings_;
    }

private:
    static constexpr int kCount = 3;

    void note(int number) {
        std::error_code gone;
        sightings_.insert(std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(number), gone));
    }

    std::array<int, kCount> saved_{};
    std::atomic<bool> stopping_ = false;
    std::set<std::string> sightings_;
    std::thread watcher_;
};

TEST_P(Guest, NoDescriptorTakesThePlaceOfAClosedStandardStream) {
    for (const bool before_joining : {true, false}) {
        std::optional<ClosedStreams> streams;
        Layout layout = over(GetParam());
        if (before_joining) {
            layout.before_start = [&] { streams.emplace(); };
        }
        run_processes(layout, [&](Process& process) {
            if (!streams) {
                streams.emplace();
            }
            for (uint32_t step = 0; step < 24; ++step) {
                const size_t length = step < 20 ? 8 : 2 * kMiB;
                if (step % 2 == process.rank()) {
                    process->send_pattern(1 - process.rank(), 0, length, step);
                } else {
                    process->recv_pattern(1 - process.rank(), 0, length, step);
                }
            }
            process.close();
            EXPECT_THAT(streams->reopen(), testing::IsEmpty()) << "closed before joining: " << before_joining;
        });
    }
}

std::span<std::byte> map_pages(size_t length) {
    void* start = ::mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return {static_cast<std::byte*>(start), length};
}

std::span<std::byte> guarded;
std::atomic<bool> has_faulted = false;

TEST_P(Guest, AFaultOnTheServiceThreadReachesTheProgramsHandler) {
    run_processes(over(GetParam()), [](Process& process) {
        if (process.rank() == 0) {
            process.barrier();
            process->send_pattern(1, 0, 200, 7);
            return;
        }
        guarded = map_pages(200);
        ::mprotect(guarded.data(), guarded.size(), PROT_READ);
        std::signal(SIGSEGV, [](int) {
            ::mprotect(guarded.data(), guarded.size(), PROT_READ | PROT_WRITE);
            has_faulted = true;
        });
        const Wrid receive = process->recv(0, 0, guarded);
        process.barrier();
        sleep_until([] { return has_faulted.load(); });
        EXPECT_EQ(process->finish(receive).status, Status::ok);
        EXPECT_TRUE(has_pattern(guarded, 7));
    });
}

TEST_P(Guest, MemoryThatPeersCouldNotUseIsNotExposed) {
    Job job(over(GetParam()));
    const auto error_of = [&](std::span<std::byte> memory, unsigned flags) {
        tl_key key{};
        const tl_status status = tl_expose(job[0]->handle(), memory.data(), memory.size(), flags, &key);
        EXPECT_THAT(Status{status}, testing::AnyOf(Status::ok, Status::bad_argument));
        return status == TL_OK ? "" : job[0]->last_error();
    };
    const auto page = static_cast<size_t>(::getpagesize());
    for (const size_t pages : {3, 300}) {
        const std::span<std::byte> memory = map_pages(pages * page);
        std::byte* middle = &memory[pages / 2 * page];
        EXPECT_EQ(error_of(memory, 0), "");
        ::mprotect(middle, page, PROT_READ);
        EXPECT_THAT(error_of(memory, 0), HasSubstr("TL_EXPOSE_READ_ONLY"));
        EXPECT_EQ(error_of(memory, TL_EXPOSE_READ_ONLY), "");
        ::mprotect(middle, page, PROT_NONE);
        EXPECT_THAT(error_of(memory, TL_EXPOSE_READ_ONLY), HasSubstr("neither read nor written"));
        ::munmap(middle, page);
        EXPECT_THAT(error_of(memory, TL_EXPOSE_READ_ONLY), HasSubstr("not mapped"));
        EXPECT_THAT(error_of({memory.data(), middle + 1}, 0), HasSubstr("not mapped"));
        EXPECT_EQ(error_of({memory.data(), middle}, 0), "");
    }
}

struct Files : testing::Test {
    void SetUp() override { ASSERT_NE(::mkdtemp(folder.data()), nullptr); }
    void TearDown() override { std::filesystem::remove_all(folder); }

    Endpoint open_endpoint() const {
        return Endpoint::create(Rank{0}, 2,
                                {.settings = {{"links", "shm"}, {"stats", folder}, {"log", "none"}}});
    }

    std::vector<std::string> names() const {
        std::vector<std::string> found;
        for (const auto& entry : std::filesystem::directory_iterator(folder)) {
            found.push_back(entry.path().filename());
        }
        return found;
    }

    static void limit_files_to(rlim_t size) {
        const rlimit limit{size, size};
        ::setrlimit(RLIMIT_FSIZE, &limit);
    }

    std::string folder = testing::TempDir() + "trunkline-guest-XXXXXX";
};

TEST_F(Files, ALimitOnFileSizeIsAnErrorThatNamesIt) {
    ChildProcess joiner([&] {
        limit_files_to(kMiB);
        try {
            open_endpoint();
        } catch (const Error& error) {
            return std::string_view(error.what()).find("ulimit -f") == std::string_view::npos ? 2 : 0;
        }
        return 3;
    });
    EXPECT_EQ(joiner.join(), 0);
}

TEST_F(Files, ACounterFileBeyondTheLimitIsLeftOut) {
    ChildProcess closer([&] {
        const Endpoint endpoint = open_endpoint();
        limit_files_to(100);
        return 0;
    });
    EXPECT_EQ(closer.join(), 0);
    EXPECT_THAT(names(), testing::IsEmpty());
}

// From now on, the process is killed as it begins to write more than a line.
bool die_in_a_long_write() {
    std::array<sock_filter, 6> steps{{
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, 200, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    }};
    const sock_fprog filter{.len = steps.size(), .filter = steps.data()};
    return ::prctl(PR_SET_DUMPABLE, 0) == 0 && ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

TEST_F(Files, AProcessKilledWhileItWritesLeavesNoDraft) {
    const int unnamed = ::open(folder.c_str(), O_TMPFILE | O_WRONLY, S_IRUSR);
    if (unnamed < 0) {
        GTEST_SKIP() << "this file system has no files without names";
    }
    ::close(unnamed);
    for (const bool replaces : {false, true}) {
        if (replaces) {
            open_endpoint();
            open_endpoint();
        }
        ChildProcess doomed([&] {
            const Endpoint endpoint = open_endpoint();
            return die_in_a_long_write() ? 0 : 1;
        });
        EXPECT_EQ(doomed.join(), -1);
        EXPECT_EQ(names(), std::vector<std::string>(replaces ? 1 : 0, "rank-0.json"));
    }
}

}  // namespace
}  // namespace test
