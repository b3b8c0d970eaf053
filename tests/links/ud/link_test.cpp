// The ud link between processes, on the software adapter.
#include <sched.h>

#include <cstring>

#include "tests/support/processes.hpp"

namespace test {
namespace {

Layout lossy(uint32_t ranks, const std::string& adapter) {
    Layout layout = over("ud", ranks);
    layout.adapter = adapter;
    return layout;
}

// `datagrams` counts acknowledgements too, so the share is of the packets that the data alone needs.
void expect_few_retransmits(Process& process, uint64_t bytes, uint64_t mtu) {
    const uint64_t retransmits = process->counter("retransmits");
    const uint64_t packets = bytes / mtu;
    std::printf("rank %u sent %lu of %lu packets again, and %lu datagrams in all\n", process.rank(),
                retransmits, packets, process->counter("datagrams"));
    EXPECT_GT(retransmits, 0);
    EXPECT_LE(retransmits, packets * 3 / 100);
}

void stream(uint64_t messages) {
    run_processes(
        lossy(2, "ud_loss=0.01"),
        [&](Process& process) {
            const Data noise = pattern(kMiB + 8 * kKiB, 1);
            Data buffer(kMiB);
            for (uint64_t count = 0; count < messages; ++count) {
                const auto message = std::span(noise).subspan(count % 8191, kMiB);
                if (process.rank() == 0) {
                    ASSERT_EQ(process->finish(process->send(1, 0, message)).status, Status::ok);
                } else {
                    ASSERT_EQ(process->finish(process->recv(0, 0, buffer)).status, Status::ok);
                    ASSERT_EQ(std::memcmp(buffer.data(), message.data(), kMiB), 0) << "message " << count;
                }
            }
            if (process.rank() == 0) {
                expect_few_retransmits(process, messages * kMiB, 4096);
            }
        },
        std::chrono::minutes(10));
}

TEST(UdLink, AStreamCrossesOnePerCentLoss) {
    stream(256);
}

void keep_to_two_processors() {
    cpu_set_t set;
    ASSERT_EQ(::sched_getaffinity(0, sizeof set, &set), 0);
    for (int processor = CPU_SETSIZE - 1; CPU_COUNT(&set) > 2; --processor) {
        CPU_CLR(processor, &set);
    }
    ASSERT_EQ(::sched_setaffinity(0, sizeof set, &set), 0);
}

uint64_t all_to_all(Process& process, uint64_t rounds, size_t length) {
    const uint32_t size = process.size();
    std::vector<Data> buffers(size, Data(length));
    for (uint64_t round = 0; round < rounds; ++round) {
        const Data sent = pattern(length, round * size + process.rank());
        std::vector<Wrid> operations;
        for (uint32_t step = 1; step < size; ++step) {
            const uint32_t peer = (process.rank() + step) % size;
            operations.push_back(process->recv(peer, 0, buffers[peer]));
            operations.push_back(process->send(peer, 0, sent));
        }
        for (const Wrid operation : operations) {
            EXPECT_EQ(process->finish(operation).status, Status::ok);
        }
        for (uint32_t peer = 0; peer < size; ++peer) {
            EXPECT_TRUE(peer == process.rank() || has_pattern(buffers[peer], round * size + peer));
        }
    }
    return rounds * (size - 1) * length;
}

TEST(UdLink, EightProcessesOnTwoProcessorsSendLittleAgain) {
    keep_to_two_processors();
    run_processes(lossy(8, "ud_loss=0.01"), [](Process& process) {
        expect_few_retransmits(process, all_to_all(process, 16, 256 * kKiB), 4096);
    });
}

TEST(UdLink, ASmallMtuAndEveryFaultAtOnce) {
    run_processes(lossy(3, "mtu=1024,ud_loss=0.05,ud_reorder=0.05,ud_duplicate=0.01"), [](Process& process) {
        for (const size_t length : {0, 1, 900, 8192, 100000}) {
            all_to_all(process, 20, length);
        }
        EXPECT_GT(process->counter("duplicates_dropped"), 0);
    });
}

}  // namespace
}  // namespace test
