// XRC between real processes, some of which die.
#include <fcntl.h>

#include "tests/softdev/support.hpp"

namespace softdev::test {
namespace {

constexpr uint32_t kLength = 100;

// Three processes of the host "far" share a domain, and this one has one connection to them.
class Xrc : public Adapter {
protected:
    enum class Order { kMakeTarget, kOpenTarget, kCheckMessage, kAwaitAccessError, kExpectNoEvent };

    void start(const Tuning& tuning) {
        for (int count = 0; count < 3; ++count) {
            windows_.push_back(
                members_
                    .emplace_back(std::make_unique<Child>([&](const Line& line) { serve(line, tuning); }))
                    ->receive<Window>());
        }
        origin_.emplace("near");
        qp_ = origin_->make_qp(IBV_QPT_XRC_SEND);
        member(0).send(Order::kMakeTarget);
        member(0).send(origin_->address_of(qp_));
        target_ = member(0).receive<SideAddress>();
        origin_->connect(qp_, target_, tuning);
    }

    void serve(const Line& line, const Tuning& tuning) const {
        HostSide side("far");
        ibv_xrcd* domain = side.open_domain(file_.descriptor());
        ibv_srq* srq = side.make_xrc_srq(domain);
        post_receive(srq, 1, side.sge(0, kLength));
        line.send(Window{side.address(0), side.mr->rkey, number_of(srq)});
        while (true) {
            const auto order = line.receive<Order>();
            if (order == Order::kMakeTarget) {
                ibv_qp* target = side.make_target(domain);
                side.connect(target, line.receive<SideAddress>(), tuning);
                line.send(side.address_of(target));
            } else if (order == Order::kOpenTarget) {
                line.send(side.try_open_target(domain, line.receive<uint32_t>()) != nullptr);
            } else if (order == Order::kCheckMessage) {
                side.expect(1);
                side.expect_filled(0, kLength, number_of(srq));
                post_receive(srq, 1, side.sge(0, kLength));
                line.signal();
            } else if (order == Order::kExpectNoEvent) {
                require(!side.find_event({IBV_EVENT_QP_ACCESS_ERR}, false), "an opened handle got an event");
                line.signal();
            } else {
                side.expect_event(IBV_EVENT_QP_ACCESS_ERR);
                line.signal();
            }
        }
    }

    Child& member(int index) { return *members_[index]; }

    bool opens(int index) {
        member(index).send(Order::kOpenTarget);
        member(index).send(target_.qp_num);
        return member(index).receive<bool>();
    }

    ibv_wc_status send_to(int index) {
        origin_->fill(0, kLength, windows_[index].srq_number);
        post(qp_, {.sges = {origin_->sge(0, kLength)}, .srq_number = windows_[index].srq_number});
        return await_completion(origin_->cq).status;
    }

    void order(int index, Order what) {
        member(index).send(what);
        member(index).await();
    }

    void TearDown() override {
        members_.clear();
        origin_.reset();
        Adapter::TearDown();
    }

    DomainFile file_;
    std::vector<std::unique_ptr<Child>> members_;
    std::vector<Window> windows_;
    std::optional<HostSide> origin_;
    ibv_qp* qp_ = nullptr;
    SideAddress target_{};
};

TEST_F(Xrc, OneQueuePairReachesThreeProcesses) {
    start({});
    ASSERT_TRUE(opens(1) && opens(2));
    for (int index = 0; index < 3; ++index) {
        ASSERT_EQ(send_to(index), IBV_WC_SUCCESS);
        order(index, Order::kCheckMessage);
    }
    const softdev_census census = fabric_census();
    EXPECT_EQ(census.live[SOFTDEV_XRC_SEND_QPS], 1U);
    EXPECT_EQ(census.live[SOFTDEV_TARGETS], 1U);
    EXPECT_EQ(census.live[SOFTDEV_OPENED_TARGETS], 2U);
}

TEST_F(Xrc, TargetLivesUntilItsLastHolderDies) {
    start(kShortTimeout);
    ASSERT_TRUE(opens(1));
    member(0).kill();
    ASSERT_EQ(send_to(1), IBV_WC_SUCCESS);
    order(1, Order::kCheckMessage);
    EXPECT_EQ(fabric_census().live[SOFTDEV_TARGETS], 1U);

    member(1).kill();
    EXPECT_EQ(send_to(2), IBV_WC_RETRY_EXC_ERR);
    EXPECT_FALSE(opens(2));
    EXPECT_EQ(fabric_census().live[SOFTDEV_TARGETS], 0U);
}

TEST_F(Xrc, MessageToDeadProcessBreaksTheConnectionForAll) {
    start({});
    ASSERT_TRUE(opens(1) && opens(2));
    member(2).kill();
    EXPECT_EQ(send_to(2), IBV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(send_to(1), IBV_WC_WR_FLUSH_ERR);
    order(0, Order::kAwaitAccessError);
    order(1, Order::kExpectNoEvent);
}

TEST_F(Xrc, StoppedProcessIsStillReached) {
    start({});
    member(0).stop();
    origin_->word(100) = 42;
    const Window& window = windows_[0];
    for (const auto& [opcode, offset] : {std::pair{IBV_WR_RDMA_WRITE, 800}, {IBV_WR_RDMA_READ, 808}}) {
        post(qp_, {.opcode = opcode,
                   .sges = {origin_->sge(offset, 8)},
                   .address = window.address + 800,
                   .rkey = window.rkey,
                   .srq_number = window.srq_number});
        origin_->expect(0);
    }
    EXPECT_EQ(origin_->word(101), 42U);
    ASSERT_EQ(send_to(0), IBV_WC_SUCCESS);
    member(0).resume();
    order(0, Order::kCheckMessage);
}

TEST_F(Xrc, DeadProcessesNumberGoesToANewcomer) {
    start({});
    member(2).kill();
    HostSide newcomer("far");
    ibv_xrcd* domain = newcomer.open_domain(file_.descriptor());
    // Its CQ has taken one of the two numbers that were freed.
    const uint32_t number = number_of(newcomer.make_xrc_srq(domain));
    EXPECT_LE(number, windows_[2].srq_number);
}

TEST_F(Xrc, DomainGoesWithItsProcesses) {
    start({});
    HostSide neighbour("far");
    EXPECT_EQ(neighbour.try_open_domain(file_.descriptor(), O_CREAT | O_EXCL), nullptr);
    EXPECT_EQ(origin_->try_open_domain(file_.descriptor(), 0), nullptr) << "another host has its own domains";
    members_.clear();
    EXPECT_NE(neighbour.try_open_domain(file_.descriptor(), O_CREAT | O_EXCL), nullptr);
}

TEST_F(Xrc, OneOfManyExclusiveOpensWins) {
    constexpr int kRounds = 20;
    const std::vector<DomainFile> files(kRounds);
    for (int count = 0; count < 4; ++count) {
        members_.push_back(std::make_unique<Child>([&](const Line& line) {
            HostSide side("far");
            for (const DomainFile& file : files) {
                line.await();
                line.send(side.try_open_domain(file.descriptor(), O_CREAT | O_EXCL) != nullptr);
            }
            line.await();
        }));
    }
    for (int round = 0; round < kRounds; ++round) {
        int winners = 0;
        for (const auto& child : members_) {
            child->signal();
        }
        for (const auto& child : members_) {
            winners += child->receive<bool>() ? 1 : 0;
        }
        ASSERT_EQ(winners, 1);
    }
}

TEST_F(Xrc, OpenThatRacesTheLastCloseGetsALiveTargetOrNothing) {
    constexpr int kRounds = 500;
    Child opener([&](const Line& line) {
        HostSide side("far");
        ibv_xrcd* domain = side.open_domain(file_.descriptor());
        for (int round = 0; round < kRounds; ++round) {
            const auto* handle = side.try_open_target(domain, line.receive<uint32_t>());
            line.await();
            require_equal(fabric_census().live[SOFTDEV_TARGETS], handle != nullptr ? 1 : 0,
                          "the count of targets");
            require(handle == nullptr || side.destroy(handle) == 0, "ibv_destroy_qp failed");
            line.signal();
        }
    });
    HostSide side("far");
    ibv_xrcd* domain = side.open_domain(file_.descriptor());
    for (int round = 0; round < kRounds; ++round) {
        ibv_qp* target = side.make_target(domain);
        opener.send(target->qp_num);
        for (int delay = 0; delay < round % 50; ++delay) {
            state_of(target);
        }
        ASSERT_EQ(side.destroy(target), 0);
        opener.signal();
        opener.await();
    }
    EXPECT_TRUE(opener.succeeds());
}

}  // namespace
}  // namespace softdev::test
