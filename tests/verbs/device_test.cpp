// The verbs layer on whichever device there is: the software adapter, or a kernel's in the rig.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <algorithm>

#include "os/mapping.hpp"
#include "tests/verbs/replaceable_memory.hpp"
#include "verbs/queue_pair.hpp"
#include "verbs/registrations.hpp"

namespace {
thread_local unsigned last_access = 0;
}

// No device here pages on demand, so the request is noted and then dropped.
ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
    last_access = access;
    const auto real = reinterpret_cast<decltype(&ibv_reg_mr_iova2)>(::dlsym(RTLD_NEXT, "ibv_reg_mr_iova2"));
    return real(pd, addr, length, iova, access & ~IBV_ACCESS_ON_DEMAND);
}

namespace tl::verbs {
namespace {

using test_memory::Replaceable;
using test_memory::Way;

constexpr size_t kChunk = 64 * kKiB;

class Device : public testing::TestWithParam<Way> {
protected:
    void SetUp() override {
        port_ = Port::open(settings_, log_);
        registrations_ = std::make_unique<Registrations>(*port_, settings_, 4 * kChunk, counters_, log_);
    }

    Registration acquire(Bytes memory, MemoryUse use) {
        return registrations_->acquire(memory, use).value_or(Registration{});
    }

    void use_once(Bytes memory, MemoryUse use = MemoryUse::source) {
        const Registration registration = acquire(memory, use);
        ASSERT_NE(registration.handle, 0);
        registrations_->release(registration.handle);
    }

    // By an RDMA write from one queue pair of this port to another.
    void copy(Bytes from, std::span<std::byte> to) {
        const Cq cq = or_throw(make_cq(port_->context(), 4, nullptr), "a CQ");
        const Srq srq = or_throw(make_srq(port_->pd(), 4), "an SRQ");
        const Qp one = or_throw(make_rc_qp(*port_, {cq.get(), 4}, cq.get(), srq.get()), "a QP");
        const Qp other = or_throw(make_rc_qp(*port_, {cq.get(), 4}, cq.get(), srq.get()), "a QP");
        ASSERT_EQ(connect(*port_, one.get(), {port_->address(), other->qp_num, 2}, 1), 0);
        ASSERT_EQ(connect(*port_, other.get(), {port_->address(), one->qp_num, 1}, 2), 0);
        const Registration source = acquire(from, MemoryUse::source);
        const Registration sink = acquire(to, MemoryUse::remote_chunk);
        ibv_sge piece{reinterpret_cast<uintptr_t>(from.data()), static_cast<uint32_t>(from.size()),
                      source.local_key};
        ibv_send_wr request{
            .sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
        request.wr.rdma = {reinterpret_cast<uintptr_t>(to.data()), sink.remote_key};
        ibv_send_wr* bad = nullptr;
        ASSERT_EQ(ibv_post_send(one.get(), &request, &bad), 0);
        ibv_wc completion{};
        while (ibv_poll_cq(cq.get(), 1, &completion) == 0) {
            ::sched_yield();
        }
        ASSERT_EQ(completion.status, IBV_WC_SUCCESS);
        registrations_->release(source.handle);
        registrations_->release(sink.handle);
    }

    Settings settings_ = parse_settings();
    Log log_{LogLevel::warn, "test", Rank{0}};
    Counters counters_;
    std::unique_ptr<Port> port_;
    std::unique_ptr<Registrations> registrations_;
};

TEST_F(Device, IsSurveyed) {
    EXPECT_TRUE(port_->capabilities().links.has(LinkKind::rc));
    EXPECT_EQ(port_->capabilities().links.has(LinkKind::ud), port_->address().fabric != Fabric::iwarp);
    EXPECT_THAT(survey(settings_), testing::HasSubstr("chosen: " + port_->name()));
}

TEST_F(Device, CachesAChunkButNeverARegion) {
    const Replaceable memory(Way::munmap, kChunk);
    use_once(memory.bytes());
    use_once(memory.bytes().subspan(100, 1000));
    EXPECT_EQ(counters_.registrations, 1);
    use_once(memory.bytes(), MemoryUse::remote_chunk);
    EXPECT_EQ(counters_.registrations, 2) << "a source cannot be written";
    EXPECT_TRUE(registrations_->shed());
    use_once(memory.bytes(), MemoryUse::region);
    EXPECT_EQ(counters_.registered_bytes.now, 0);
}

TEST_F(Device, EvictsTheLeastRecentlyUsedAtTheBudget) {
    const Replaceable memory(Way::munmap, 5 * kChunk);
    for (const size_t chunk : {0, 1, 2, 3, 0, 4, 0, 2, 3, 4}) {
        use_once(memory.bytes().subspan(chunk * kChunk, kChunk));
    }
    EXPECT_EQ(counters_.registrations, 5);
    EXPECT_EQ(counters_.registered_bytes.peak, 4 * kChunk);
}

TEST_F(Device, RefusesSoftlyWhileTheBudgetIsInUse) {
    const Replaceable memory(Way::munmap, 5 * kChunk);
    const Registration held = acquire(memory.bytes().first(4 * kChunk), MemoryUse::source);
    EXPECT_FALSE(registrations_->acquire(memory.bytes().last(kChunk), MemoryUse::source));
    EXPECT_EQ(counters_.registration_budget_hits, 1);
    registrations_->release(held.handle);
    use_once(memory.bytes().last(kChunk));
}

TEST_F(Device, CachesSharedMemoryOnlyWithOnDemandPaging) {
    const auto shared = os::Mapping::shared(os::make_memory_file("test", kChunk), kChunk);
    for (const bool on_demand : {false, true}) {
        const_cast<Capabilities&>(port_->capabilities()).on_demand_paging = on_demand;
        settings_.on_demand_paging = true;
        registrations_ = std::make_unique<Registrations>(*port_, settings_, kChunk, counters_, log_);
        use_once({shared.data(), kChunk});
        EXPECT_EQ((last_access & IBV_ACCESS_ON_DEMAND) != 0, on_demand);
        EXPECT_EQ(counters_.registered_bytes.now, on_demand ? kChunk : 0);
    }
}

TEST_F(Device, OnlyBulkDataHasRelaxedOrderingAndOnlyByTheSetting) {
    const Replaceable memory(Way::munmap, kChunk);
    const auto is_relaxed = [&](MemoryUse use) {
        use_once(memory.bytes(), use);
        return (last_access & IBV_ACCESS_RELAXED_ORDERING) != 0;
    };
    settings_.relaxed_ordering = true;
    registrations_ = std::make_unique<Registrations>(*port_, settings_, kChunk, counters_, log_);
    EXPECT_TRUE(is_relaxed(MemoryUse::remote_chunk));
    EXPECT_FALSE(is_relaxed(MemoryUse::region));
    registrations_->shed();
    settings_.relaxed_ordering = false;
    registrations_ = std::make_unique<Registrations>(*port_, settings_, kChunk, counters_, log_);
    EXPECT_FALSE(is_relaxed(MemoryUse::remote_chunk));
}

TEST_F(Device, ReadOnlyMemoryIsASource) {
    const Replaceable memory(Way::munmap, kChunk);
    ASSERT_EQ(::mprotect(memory.bytes().data(), kChunk, PROT_READ), 0);
    use_once(memory.bytes());
}

TEST_F(Device, ARegistrationInUseIsNotServedAgainOnceStale) {
    Replaceable memory(Way::munmap, kChunk);
    const Registration before = acquire(memory.bytes(), MemoryUse::source);
    memory.replace();
    use_once(memory.bytes());
    EXPECT_EQ(counters_.registrations, 2);
    registrations_->release(before.handle);
    EXPECT_EQ(counters_.registered_bytes.now, kChunk);
}

TEST_P(Device, MovesTheNewBytesOfReplacedMemory) {
    if (port_->address().fabric == Fabric::iwarp) {
        GTEST_SKIP() << "iWARP connects only through rdma_cm";
    }
    const Replaceable fixed(Way::munmap, kChunk);
    Replaceable replaced(GetParam(), kChunk);
    for (int round = 1; round <= 4; ++round) {
        const auto from = round <= 2 ? replaced.bytes() : fixed.bytes();
        const auto to = round <= 2 ? fixed.bytes() : replaced.bytes();
        std::ranges::fill(from, static_cast<std::byte>(round));
        copy(from, to);
        EXPECT_TRUE(std::ranges::equal(from, to)) << "round " << round;
        replaced.replace();
    }
}

INSTANTIATE_TEST_SUITE_P(Ways, Device, testing::ValuesIn(test_memory::kWays),
                         [](const auto& each) { return name_of(each.param); });

}  // namespace
}  // namespace tl::verbs
