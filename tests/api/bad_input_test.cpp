// Bad input gets an error that names its cause, and leaves the endpoint usable.
#include <gmock/gmock.h>

#include "tests/support/job.hpp"

namespace test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// "status: message" of the Error that `action` throws.
std::string refusal(const std::function<void()>& action) {
    try {
        action();
    } catch (const Error& error) {
        return std::string(name(error.status())) + ": " + error.what();
    }
    return "no error";
}

class BadInput : public testing::Test {
protected:
    void TearDown() override { job_.exchange(0, 1); }

    void expect(Status got, Status wanted, const std::string& words) {
        EXPECT_EQ(got, wanted);
        EXPECT_THAT(own_.last_error(), HasSubstr(words));
    }

    Data data_ = Data(64);
    Job job_{over("shm")};
    Endpoint& own_ = job_[0].endpoint();
};

TEST_F(BadInput, RanksOutOfRange) {
    Message message{};
    const std::string words = "rank 2 is out of range; the job has ranks 0 to 1";
    expect(own_.send({Rank{2}}, data_, Wrid{}), Status::bad_argument, "send: " + words);
    expect(own_.send({kAnySource}, data_, Wrid{}, TL_SEND_MAY_FINISH), Status::bad_argument, "out of range");
    expect(own_.recv({Rank{2}}, data_, Wrid{}), Status::bad_argument, "receive: " + words);
    expect(own_.probe({Rank{2}}, message), Status::bad_argument, "probe: " + words);
    expect(own_.flush(Rank{2}, Wrid{}), Status::bad_argument, "flush: " + words);
}

TEST_F(BadInput, NullBuffersWildTagsAndUnknownFlags) {
    job_.exchange(0, 1);
    const Region region = job_[1]->expose(data_);
    tl_endpoint* endpoint = own_.handle();
    Key key{};
    const std::string words = "the buffer is null, but its length is 8";
    expect(Status{tl_send(endpoint, 1, 0, 0, nullptr, 8, 0, TL_SEND_MAY_FINISH)}, Status::bad_argument,
           words);
    expect(Status{tl_recv(endpoint, 1, 0, 0, nullptr, 8, 0)}, Status::bad_argument, words);
    expect(Status{tl_send_stream(endpoint, 1, 0, 0, nullptr, 8, 0, 0)}, Status::bad_argument, words);
    expect(Status{tl_put(endpoint, &region.key(), 0, nullptr, 8, 0)}, Status::bad_argument, words);
    expect(Status{tl_get(endpoint, &region.key(), 0, nullptr, 8, 0)}, Status::bad_argument, words);
    expect(Status{tl_expose(endpoint, nullptr, 8, 0, &key)}, Status::bad_argument, words);
    expect(own_.send({Rank{1}, kAnyTag}, data_, Wrid{}, TL_SEND_MAY_FINISH), Status::bad_argument,
           "wildcard");
    expect(own_.send({Rank{1}}, data_, Wrid{}, 64), Status::bad_argument, "unknown flags");
    expect(own_.recv_claimed({.handle = 12345}, data_, Wrid{}), Status::bad_argument, "no claimed message");
    EXPECT_EQ(own_.cancel(Wrid{77}), Status::not_found);
    EXPECT_FALSE(own_.counter("nothing"));
}

TEST_F(BadInput, WrongKeysAndRanges) {
    const Region region = job_[1]->expose(data_);
    for (size_t index = 0; index < sizeof(Key); ++index) {
        Key damaged = region.key();
        damaged.bytes[index] ^= 1;
        expect(own_.put(damaged, 0, data_, Wrid{}), Status::bad_key, "damaged");
    }
    expect(Status{tl_get(own_.handle(), nullptr, 0, data_.data(), 8, 0)}, Status::bad_key, "damaged");
    expect(own_.put(region.key(), 1, data_, Wrid{}), Status::bad_key,
           "64 bytes at offset 1 are outside the region of rank 1, which has 64");
    expect(own_.get(region.key(), UINT64_MAX - 7, data_, Wrid{}), Status::bad_key, "outside the region");
    expect(own_.fetch_add(region.key(), 4, 1, nullptr, Wrid{}), Status::bad_argument, "not aligned");
    expect(own_.put(job_[1]->expose_read_only(data_).key(), 0, data_, Wrid{}), Status::bad_key, "read-only");
    Job other(over("shm"));
    expect(own_.put(other[1]->expose(data_).key(), 0, data_, Wrid{}), Status::bad_key, "another job");
}

TEST_F(BadInput, AddressesThatAreDamagedOrForeign) {
    const Address good = job_[1]->address();
    for (size_t index = 0; index < good.size(); ++index) {
        Address damaged = good;
        damaged[index] ^= std::byte{0x10};
        EXPECT_THAT(refusal([&] { own_.add_peer(damaged); }), HasSubstr("bad address"));
        EXPECT_THAT(refusal([&] { own_.add_peer({good.data(), index}); }), HasSubstr("bad address"));
    }
    Address newer = good;
    newer[4] = std::byte{99};
    EXPECT_THAT(refusal([&] { own_.add_peer(newer); }), HasSubstr("wire version 99"));
    const Options shm{.settings = {{"links", "shm"}}};
    EXPECT_THAT(refusal([&] { own_.add_peer(Endpoint::create(Rank{1}, 3, shm).address()); }),
                HasSubstr("another key or size"));
    own_.add_peer(good);
    EXPECT_THAT(refusal([&] { own_.add_peer(Endpoint::create(Rank{1}, 2, shm).address()); }),
                HasSubstr("already has another address"));
}

TEST(Joining, RefusesBadSettingsRanksAndSizes) {
    const auto create = [](uint32_t rank, uint32_t size, const Settings& settings) {
        return refusal([&] { Endpoint::create(Rank{rank}, size, {.settings = settings}); });
    };
    EXPECT_THAT(create(0, 1, {{"unexpected_budget", "12Q"}}),
                HasSubstr("TRUNKLINE_UNEXPECTED_BUDGET is '12Q'"));
    EXPECT_THAT(create(0, 1, {{"link", "shm"}}), HasSubstr("the nearest is TRUNKLINE_LINKS"));
    EXPECT_THAT(create(0, 1, {{"stats", "/dev/null/counters"}}), HasSubstr("TRUNKLINE_STATS: cannot make"));
    EXPECT_THAT(create(3, 3, {}), HasSubstr("rank 3 is out of range"));
    EXPECT_THAT(create(0, 0, {}), HasSubstr("a job has 1 to"));
}

TEST(Joining, RefusesALinkThatTheDeviceLacks) {
    Layout layout = over("xrc");
    layout.adapter = "xrc=0";
    EXPECT_THAT(refusal([&] { Job job(layout); }), AllOf(HasSubstr("device error"), HasSubstr("XRC")));
}

TEST(Joining, SaysWhyAPeerCannotBeReached) {
    Job job(Layout{.ranks = 3, .ranks_per_host = 2, .settings = {{"links", "shm"}}});
    EXPECT_EQ(job[0]->send({Rank{2}}, {}, Wrid{}), Status::unreachable);
    EXPECT_THAT(job[0]->last_error(), AllOf(HasSubstr("rank 2 on host1"), HasSubstr("rank 0 on host0"),
                                            HasSubstr("TRUNKLINE_LINKS")));
    EXPECT_EQ(job.finish(1, job[1].recv(2, 0, {})).status, Status::unreachable);
    job.exchange(0, 1);
}

TEST(Joining, ByHandNeedsOnlyTheServersAddress) {
    for (const char* links : {"shm", "xrc", "rc", "ud"}) {
        const Layout layout = over(links);
        Member server(layout, 0, nullptr);
        Member client(layout, 1, nullptr);
        EXPECT_EQ(client->send({Rank{0}}, {}, Wrid{}), Status::unreachable);
        EXPECT_THAT(client->last_error(), HasSubstr("its address is unknown"));
        client->add_peer(server->address());
        client.send_pattern(0, 0, 8, 1);
        server.recv_pattern(1, 0, 8, 1);
        server.send_pattern(1, 0, 8, 2);
        client.recv_pattern(0, 0, 8, 2);
    }
}

TEST(Joining, AloneMakesAJobOfOneButNotInASlurmStepOfSeveral) {
    EXPECT_EQ(Endpoint::join().job_size(), 1U);
    ::setenv("SLURM_STEP_NUM_TASKS", "4", 1);
    EXPECT_THAT(refusal([] { Endpoint::join(); }), HasSubstr("--mpi=pmix"));
    ::unsetenv("SLURM_STEP_NUM_TASKS");
}

TEST(Joining, IsSilentExceptForAMisspeltSetting) {
    testing::internal::CaptureStderr();
    Endpoint::join();
    EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
    ::setenv("TRUNKLINE_QP_BUGDET", "2", 1);
    testing::internal::CaptureStderr();
    Endpoint::join();
    ::unsetenv("TRUNKLINE_QP_BUGDET");
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("the nearest is TRUNKLINE_QP_BUDGET"));
}

}  // namespace
}  // namespace test
