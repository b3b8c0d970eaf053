// Run under valgrind, which fails the test for any error or leak, and for a byte that it thinks undefined.
#include <valgrind/memcheck.h>

#include "tests/support/processes.hpp"

namespace test {
namespace {

using Memcheck = OverEachLink;
RUN_OVER_EACH_LINK(Memcheck);

class FreshMemory {
public:
    explicit FreshMemory(size_t length) : bytes_(new std::byte[length]), length_(length) {}

    std::span<std::byte> span() const { return {bytes_.get(), length_}; }
    bool is_defined() const { return VALGRIND_CHECK_MEM_IS_DEFINED(bytes_.get(), length_) == 0; }

private:
    std::unique_ptr<std::byte[]> bytes_;
    size_t length_;
};

void receive_fresh(Process& process, size_t length) {
    if (process.rank() == 0) {
        process->send_pattern(1, 0, length, 1);
        return;
    }
    const FreshMemory memory(length + 1);
    EXPECT_EQ(process->finish(process->recv(0, 0, memory.span())).length, length);
    EXPECT_EQ(VALGRIND_CHECK_MEM_IS_DEFINED(memory.span().data(), length), 0) << length;
    unsigned char undefined_bits = 0;
    EXPECT_EQ(VALGRIND_GET_VBITS(&memory.span().back(), &undefined_bits, 1), 1);
    EXPECT_NE(undefined_bits, 0) << "the byte after the message was never written";
}

void put_and_get_fresh(Process& process, size_t length) {
    const FreshMemory memory(length);
    if (process.rank() == 1) {
        const Region region = process.member()->expose(memory.span());
        process.key_of(1, region.key());
        process->finish(process->recv(0, 2, {}));
    } else {
        const Data data = pattern(length, 2);
        const Key key = process.key_of(1);
        process->finish(process->put(key, 0, data));
        process->finish(process->flush(Rank{1}));
        process->finish(process->get(key, 0, memory.span()));
        process->finish(process->send(1, 2, {}));
    }
    EXPECT_TRUE(memory.is_defined());
}

TEST_P(Memcheck, WhatPeersHaveWrittenIsDefined) {
    if (RUNNING_ON_VALGRIND == 0) {
        GTEST_SKIP() << "needs valgrind";
    }
    run_processes(over(GetParam()), [](Process& process) {
        for (const size_t length : {kKiB, 64 * kKiB, kMiB, kMiB}) {
            receive_fresh(process, length);
        }
        put_and_get_fresh(process, 100 * kKiB);
    });
}

}  // namespace
}  // namespace test
