// Tags of 64 bits, data beside a message, pieces, sends that await their arrival, and their cancelling.
#include <random>

#include "tests/support/census.hpp"
#include "tests/support/job.hpp"

namespace test {
namespace {

using Wide = OverEachLink;
RUN_OVER_EACH_LINK(Wide);

constexpr uint64_t kHighBit = uint64_t{1} << 63;
constexpr std::array<size_t, 5> kLengths{0, 8, 5000, 40'000, kMiB};

std::array<Piece, 1> whole(const Data& data) {
    return {Piece{const_cast<std::byte*>(data.data()), data.size(), 1, 0}};
}

Wrid sendv(Member& from, const Header& header, std::span<const Piece> pieces, unsigned flags = 0) {
    return from.start([&](Wrid wrid) { return from->sendv(header, pieces, wrid, flags); });
}

Wrid recvv(Member& to, Header& header, std::span<const Piece> pieces) {
    return to.start([&](Wrid wrid) { return to->recvv(header, pieces, wrid); });
}

void await_message(Job& job, Header header) {
    job.run_until([&] { return job[1]->probev(header) == Status::ok; });
}

TEST_P(Wide, TagAndDataArriveByEveryProtocol) {
    Job job(over(GetParam()));
    job.exchange(0, 1);
    for (const size_t length : kLengths) {
        for (const int variant : {0, 1, 2, 3}) {
            const bool is_posted_first = variant % 2 == 0;
            const Header sent{
                .peer = 1, .tag = UINT64_MAX - length, .data = ~length, .has_data = variant / 2U};
            const Data data = pattern(length, 1);
            const Data buffer(length);
            Header got{.peer = TL_ANY_SOURCE, .tag = kHighBit, .ignore = ~kHighBit, .has_data = 1};
            const Wrid early = is_posted_first ? recvv(job[1], got, whole(buffer)) : Wrid{};
            const Wrid send = sendv(job[0], sent, whole(data));
            if (!is_posted_first) {
                await_message(job, got);
            }
            EXPECT_EQ(job.finish(1, is_posted_first ? early : recvv(job[1], got, whole(buffer))).status,
                      Status::ok);
            EXPECT_EQ(job.finish(0, send).status, Status::ok);
            EXPECT_EQ(std::tuple(got.peer, got.tag, got.length, got.has_data, got.data),
                      std::tuple(0, sent.tag, length, sent.has_data, sent.has_data != 0 ? sent.data : 0));
            EXPECT_TRUE(has_pattern(buffer, 1));
        }
    }
}

TEST_P(Wide, BothKindsOfCallMatchInOneOrder) {
    Job job(over(GetParam()));
    const Data data = pattern(100, 1);
    sendv(job[0], {.peer = 1, .tag = kHighBit | 5}, whole(data));
    job[0].send(1, 5, {});
    sendv(job[0], {.peer = 1, .tag = 5}, whole(data));
    sendv(job[0], {.peer = 1, .tag = kHighBit | 6}, whole(data));
    Data buffer(100);
    EXPECT_EQ(job.finish(1, job[1].recv(0, 5, buffer)).length, 0);
    EXPECT_EQ(job.finish(1, job[1].recv(0, 5, buffer)).length, 100);
    EXPECT_EQ(job.finish(1, job[1].recv(0, kAnyTag, buffer)).tag, 5);

    Header claimed{.tag = 6, .ignore = kHighBit};
    job.run_until([&] { return job[1]->probev(claimed, true) == Status::ok; });
    const Data short_buffer(10);
    EXPECT_EQ(job.finish(1, recvv(job[1], claimed, whole(short_buffer))).status, Status::truncated);
    EXPECT_EQ(std::tuple(claimed.tag, claimed.length, claimed.handle), std::tuple(kHighBit | 6, 100, 0));
}

// Pieces with gaps between them, and the places of their bytes in the message's order.
struct Scattered {
    Scattered(std::mt19937_64& random, size_t length) : memory(3 * length + 64) {
        for (size_t at = 0; places.size() < length;) {
            const size_t left = length - places.size();
            const size_t block =
                std::min(left, std::array<size_t, 6>{1, 8, 700, 40'000, 150'000, 0}[random() % 6]);
            const size_t count =
                block == 0 ? 2 : std::min<size_t>(left / block, random() % (block < 1000 ? 90 : 4));
            const size_t step = block + random() % 2 * std::min<size_t>(block, 24);
            const bool is_reversed = count != 0 && random() % 4 == 0;
            const size_t first = is_reversed ? at + (count - 1) * step : at;
            const ptrdiff_t stride = (is_reversed ? -1 : 1) * static_cast<ptrdiff_t>(step);
            pieces.push_back({&memory[first], block, count, stride});
            for (size_t byte = 0; byte < block * count; ++byte) {
                places.push_back(first + byte / block * stride + byte % block);
            }
            at += count * step;
        }
    }

    Data memory;
    std::vector<Piece> pieces;
    std::vector<size_t> places;
};

TEST_P(Wide, PiecesOfAnyShapeMeet) {
    Layout layout = over(GetParam());
    layout.adapter = "break_qp=0.01";
    Job job(layout);
    std::mt19937_64 random(1);
    for (int round = 0; round < 24; ++round) {
        const size_t length = std::array<size_t, 4>{300, 30'000, 400'000, 700'000}[random() % 4];
        Scattered from(random, length);
        Scattered to(random, length);
        std::ranges::copy(pattern(from.memory.size(), round), from.memory.begin());
        Data expected = to.memory;
        for (size_t byte = 0; byte < length; ++byte) {
            expected[to.places[byte]] = from.memory[from.places[byte]];
        }
        Header header{};
        const Wrid send = sendv(job[0], {.peer = 1}, from.pieces, round % 3 == 0 ? TL_SEND_ARRIVAL : 0);
        if (round % 2 == 0) {
            await_message(job, header);
        }
        // Only the sender polls: pieces need no caller.
        const Wrid receive = recvv(job[1], header, to.pieces);
        ASSERT_EQ(job[0].finish(send).status, Status::ok);
        ASSERT_EQ(job.finish(1, receive).length, length);
        ASSERT_TRUE(to.memory == expected) << "round " << round;
    }
}

TEST(Pieces, LongOnesGoByRdma) {
    Job job(over("xrc"));
    job.exchange(0, 1, kMiB);
    const Data from(2 * kMiB);
    const Data to(2 * kMiB);
    const std::array sent{Piece{whole(from)[0].data, 100, 3, 200},
                          Piece{whole(from)[0].data, 300 * kKiB, 3, 400 * kKiB}};
    const std::array received{Piece{whole(to)[0].data, 500 * kKiB, 2, 600 * kKiB}};
    const uint64_t before = adapter_total(SOFTDEV_WRITE_BYTES);
    Header header{};
    const Wrid receive = recvv(job[1], header, received);
    job.finish(0, sendv(job[0], {.peer = 1}, sent));
    EXPECT_EQ(job.finish(1, receive).length, 900 * kKiB + 300);
    EXPECT_EQ(adapter_total(SOFTDEV_WRITE_BYTES) - before, 900 * kKiB);
}

TEST(Pieces, BadListsAreRefused) {
    Job job(over("shm"));
    std::byte byte{};
    for (const Piece piece :
         {Piece{nullptr, 1, 1, 0}, Piece{nullptr, 1, 2, 4}, Piece{&byte, SIZE_MAX / 2, 3, 0}}) {
        EXPECT_EQ(job[0]->sendv({.peer = 1}, {&piece, 1}, Wrid{1}), Status::bad_argument);
    }
    EXPECT_EQ(tl_sendv(job[0]->handle(), nullptr, nullptr, 0, 1, 0), TL_ERR_ARGUMENT);
}

TEST_P(Wide, ASendCanAwaitItsArrival) {
    Job job(over(GetParam()).with("service_delay", "0"));
    job.exchange(0, 1, kMiB);
    for (const size_t length : kLengths) {
        const Data data = pattern(length, 1);
        Data buffer(length);
        const bool needs_a_receive = length > 5000;
        const Wrid early = needs_a_receive ? job[1].recv(0, 0, buffer) : Wrid{};
        const Wrid send = job[0].send(1, 0, data, TL_SEND_ARRIVAL);
        job[0].poll(std::chrono::milliseconds(5));
        EXPECT_FALSE(job[0].is_complete(send));
        EXPECT_EQ(job.finish(0, send).status, Status::ok);
        const Wrid receive = needs_a_receive ? early : job[1].recv(0, 0, buffer);
        EXPECT_TRUE(has_pattern(buffer, 1));
        job.finish(1, receive);
    }
}

TEST_P(Wide, ASendIsCancelledOnlyIfItHasNotMatched) {
    for (const char* budget : {"0", "32M"}) {
        Job job(over(GetParam()).with("unexpected_budget", budget));
        for (const size_t length : kLengths) {
            const Data data = pattern(length, 1);
            const Wrid unmatched = job[0].send(1, 0, data, TL_SEND_SYNC);
            if (length != 0) {
                await_message(job, {});
            }
            EXPECT_EQ(job[0]->cancel_send(unmatched), Status::ok);
            EXPECT_EQ(job.finish(0, unmatched).status, Status::cancelled);
            EXPECT_EQ(job[0]->cancel_send(unmatched), Status::not_found);
            job.exchange(0, 1);

            Data buffer(length);
            const Wrid receive = job[1].recv(0, 0, buffer);
            const Wrid matched = job[0].send(1, 0, data, TL_SEND_SYNC);
            EXPECT_EQ(job[0]->cancel_send(matched), Status::ok);
            EXPECT_EQ(job.finish(0, matched).status, Status::ok);
            EXPECT_EQ(job.finish(1, receive).length, length);
            EXPECT_TRUE(has_pattern(buffer, 1));
        }
    }
}

TEST(Cancelling, ASendThatWaitsForRoomNeverLeaves) {
    Job job(over("shm").with("service_delay", "0"));
    const Data data(8 * kKiB);
    std::vector<Wrid> sends;
    for (uint32_t tag = 0; tag < 200; ++tag) {
        sends.push_back(job[0].send(1, tag, data));
    }
    EXPECT_EQ(job[0]->cancel_send(sends[198]), Status::ok);
    EXPECT_EQ(job[0].finish(sends[198]).status, Status::cancelled);
    Data buffer(data.size());
    for (uint32_t index = 0; index < 199; ++index) {
        ASSERT_EQ(job.finish(1, job[1].recv(0, kAnyTag, buffer)).tag, index < 198 ? index : 199);
    }
}

}  // namespace
}  // namespace test
