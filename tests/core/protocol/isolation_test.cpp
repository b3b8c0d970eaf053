// What a thousand silent peers, or a lost one, leave of the protocols' shared resources for a healthy peer.
#include <gtest/gtest.h>

#include "os/usable_memory.hpp"
#include "tests/core/protocol/scripted_peer.hpp"

namespace tl::test {
namespace {

using namespace std::chrono_literals;

// The scripted peer is the healthy one, and only frames for it are kept.
class Crowd : public ScriptedPeer {
public:
    static constexpr uint32_t kSilent = 1000;
    static constexpr RecordId kSend{42};

    explicit Crowd(const char* budget = "32M", uint32_t ranks_on_host = 1)
        : ScriptedPeer(parse_settings(std::array{SettingValue{"unexpected_budget", budget}}),
                       ScriptedLink::kLikeANetwork, ranks_on_host) {
        link->heard = peer;
    }

    // Each of the others does this, and is never heard of again.
    void all_others(const std::function<void()>& act) {
        Peer* healthy = peer;
        for (uint32_t rank = 2; rank < 2 + kSilent; ++rank) {
            Peer* known = engine.peers().find(Rank{rank});
            peer = known != nullptr ? known : &add(Rank{rank});
            act();
        }
        peer = healthy;
    }

    void pass(Duration span) {
        for (const Instant end = time + span; time < end;) {
            time += 50ms;
            engine.wake_up();
        }
    }

    void short_message(uint32_t tag, size_t length = 200) {
        feed(frame::Rts{.whole = 1, .tag = tag, .send = kSend, .length = length}, length);
    }

    Completion receive(Rank source, uint32_t tag) {
        EXPECT_EQ(engine.receiver().post(narrow_pattern(source, 0, tag),
                                         {.data = memory.data(), .length = 200}, Wrid{}),
                  Status::ok);
        return completion().value_or(Completion{.status = Status::not_found});
    }

    bool was_sent(frame::Kind kind) const {
        return std::ranges::any_of(link->sent,
                                   [kind](const auto& each) { return each[0] == std::byte(kind); });
    }

    // Sends what each CTS asks for, and nothing else.
    void answer() {
        while (was_sent(frame::Kind::cts)) {
            if (link->sent.front()[0] != std::byte(frame::Kind::cts)) {
                link->sent.pop_front();
                continue;
            }
            const auto cts = take<frame::Cts>();
            feed(frame::Data{.chunk = cts.chunk}, cts.length);
        }
    }

    void set_handler() {
        EXPECT_EQ(engine.handlers().set(0, {.function = [] {}}), Status::ok);
    }

    // The lengths of the messages that a poll would hand to the handler.
    std::vector<size_t> handle() {
        std::vector<size_t> lengths;
        while (const auto delivery = engine.handlers().next()) {
            lengths.push_back(delivery->payload.size());
            engine.handlers().finish();
        }
        return lengths;
    }

    uint64_t counter(const char* key) {
        return find_counter(engine.counters(), engine.budgets(), key).value();
    }

    std::array<std::byte, ScriptedLink::kChunk> memory{};
};

TEST(SilentPeers, ThatKeepAllTheCreditLeaveSomeForANewcomer) {
    Crowd crowd;
    const auto ask = [&] {
        EXPECT_EQ(crowd.engine.receiver().post({kAnyRank, 0, 0}, {}, Wrid{}), Status::ok);
        crowd.feed(frame::Rts{.whole = 1, .wants_credit = 1, .send = Crowd::kSend});
    };
    crowd.all_others(ask);
    for (int turn = 0; turn < 5; ++turn) {
        ask();
        crowd.pass(100ms);
    }
    EXPECT_TRUE(crowd.was_sent(frame::Kind::credit));
}

TEST(SilentPeers, HoldNoRoomForPayloadsThatTheyWereAskedFor) {
    Crowd crowd("16k");
    size_t kept = 0;
    for (; crowd.counter("unexpected_bytes") + charge_for(200) <= 14 * kKiB; ++kept) {
        crowd.short_message(1);
    }
    crowd.all_others([&] {
        for (int message = 0; message < 8; ++message) {
            crowd.short_message(2);
        }
    });
    crowd.short_message(3);
    crowd.link->sent.clear();
    for (; kept != 0; --kept) {
        ASSERT_EQ(crowd.receive(Crowd::kRank, 1).status, Status::ok);
    }
    EXPECT_EQ(crowd.counter("unexpected_bytes"), 0U);
    crowd.short_message(4);
    crowd.take<frame::Release>();
    crowd.pass(300ms);
    crowd.feed(frame::Refill{.kind = frame::Kind::refill, .message = crowd.take<frame::Refill>().message},
               200);
    crowd.take<frame::Release>();
    EXPECT_EQ(crowd.receive(Crowd::kRank, 3).length, 200U);
}

TEST(SilentPeers, InTheMiddleOfLongMessagesNeitherBlockAHandlerNorOutgrowItsMemory) {
    Crowd crowd;
    crowd.set_handler();
    crowd.all_others([&] {
        crowd.feed(frame::Rts{.send = Crowd::kSend, .length = 4 * kMiB});
        crowd.short_message(0);
        EXPECT_TRUE(crowd.handle().empty());
    });
    crowd.short_message(0, 8);
    crowd.feed(frame::Rts{.send = Crowd::kSend, .length = 3000});
    crowd.short_message(0, 9);
    std::vector<size_t> handled = crowd.handle();
    EXPECT_EQ(handled, std::vector<size_t>{8});
    for (int turn = 0; turn < 8; ++turn) {
        crowd.pass(50ms);
        crowd.answer();
        std::ranges::copy(crowd.handle(), std::back_inserter(handled));
    }
    EXPECT_EQ(handled, (std::vector<size_t>{8, 3000, 9}));
    EXPECT_LE(crowd.counter("handler_bytes_peak"), 36 * kMiB);

    crowd.all_others([&] { crowd.lose(*crowd.peer); });
    size_t whole = 0;
    while (crowd.engine.handlers().any_ready()) {
        whole += crowd.handle().size();
    }
    EXPECT_EQ(whole, Crowd::kSilent);
    EXPECT_EQ(crowd.counter("handler_bytes") + crowd.counter("unexpected_headers"), 0U);
}

TEST(SilentPeers, GiveUpTheRegistrationsThatOthersNeed) {
    Crowd crowd;
    crowd.link->free_pins = Crowd::kSilent;
    crowd.engine.budgets().registration = Crowd::kSilent * crowd.memory.size();
    const auto start = [&] {
        const Buffer buffer{.data = crowd.memory.data(), .length = crowd.memory.size()};
        EXPECT_EQ(crowd.engine.receiver().post({crowd.peer->rank, 0, 0}, buffer, Wrid{}), Status::ok);
        crowd.feed(frame::Rts{.reach = frame::Reach::adapter, .send = Crowd::kSend, .length = buffer.length});
    };
    crowd.all_others(start);
    crowd.pass(10s);
    EXPECT_EQ(crowd.link->free_pins, 0U) << "nobody has needed them yet";
    ++crowd.engine.counters().registration_budget_hits;
    crowd.pass(500ms);
    start();
    EXPECT_EQ(crowd.take<frame::Cts>().reach, frame::Reach::adapter);
}

TEST(SilentPeers, ThatHoldUpAFlushOfAllDoNotHoldUpAFlushOfAnother) {
    Crowd crowd;
    crowd.link->has_rdma = true;
    const auto put = [&] {
        const Key key = Crowd::key_of(*crowd.peer, 8);
        const Buffer data{.data = crowd.memory.data(), .length = 8};
        EXPECT_EQ(crowd.engine.one_sided().put(KeyBytes(&key), 0, data, Wrid{}), Status::ok);
    };
    put();
    crowd.end_transfer(crowd.link->transfers.back().id, TransferEnd::done);
    EXPECT_TRUE(crowd.completion());
    crowd.all_others(put);
    EXPECT_EQ(crowd.engine.one_sided().flush(kAnyRank, Wrid{1}), Status::ok);
    EXPECT_EQ(crowd.engine.one_sided().flush(Crowd::kRank, Wrid{2}), Status::ok);
    crowd.engine.arm();  // gives every peer its turn
    EXPECT_FALSE(crowd.completion());
    crowd.feed(frame::Fin{.chunk = crowd.take<frame::Access>(frame::Kind::flush).chunk});
    EXPECT_EQ(crowd.completion().value().wrid, Wrid{2});
    EXPECT_FALSE(crowd.completion());
}

TEST(SilentPeers, ThatHoldEveryReservationOfTheStashDoNotStopAStream) {
    constexpr uint64_t kPiece = ScriptedLink::kChunk;
    constexpr uint64_t kReceives = 9 * kMiB / kPiece;
    Crowd crowd;
    uint64_t written = 0;
    const Stream stream{
        [](void* state, uint64_t, void*, size_t length) { *static_cast<uint64_t*>(state) += length; },
        &written};
    const auto start = [&](uint64_t count) {
        for (; count != 0; --count) {
            const Buffer buffer{.stream = &stream, .length = kPiece};
            EXPECT_EQ(crowd.engine.receiver().post({crowd.peer->rank, 0, 0}, buffer, Wrid{}), Status::ok);
            crowd.feed(frame::Rts{.send = Crowd::kSend, .length = kPiece});
        }
    };
    crowd.all_others([&] { start(10); });
    start(kReceives);
    crowd.engine.set_caller_present(false);
    crowd.answer();
    EXPECT_EQ(written, 0U);
    EXPECT_EQ(crowd.counter("stashed_bytes"), 8 * kMiB);
    crowd.engine.set_caller_present(true);
    uint64_t completed = 0;
    for (; crowd.completion(); ++completed) {
        crowd.answer();
        crowd.link->sent.clear();
    }
    EXPECT_EQ(completed, kReceives);
    EXPECT_EQ(written, kReceives * kPiece);
}

TEST(LostSender, AGapFailsOnlyAReceiveThatNamesItAndWouldOtherwiseSkipAMessage) {
    Crowd crowd;
    for (const uint32_t tag : {1U, 2U}) {
        crowd.feed(frame::Rts{.tag = tag, .send = Crowd::kSend, .length = kMiB});
        crowd.short_message(tag);
        crowd.feed(frame::Rts{.tag = tag, .send = Crowd::kSend, .length = kMiB});
    }
    crowd.lose(*crowd.peer);
    EXPECT_EQ(crowd.counter("unexpected_headers"), 3U);
    EXPECT_EQ(crowd.receive(Crowd::kRank, 1).status, Status::peer_gone);
    EXPECT_EQ(crowd.receive(Crowd::kRank, 1).status, Status::ok);
    EXPECT_EQ(crowd.receive(kAnyRank, 2).status, Status::ok);
    EXPECT_EQ(crowd.counter("unexpected_headers") + crowd.counter("unexpected_bytes"), 0U);
    EXPECT_EQ(crowd.receive(kAnyRank, kAnyTag).status, Status::not_found);
}

TEST(LostSender, AReceiveOfAnyTagDoesNotSkipAGapUnawares) {
    Crowd crowd;
    crowd.feed(frame::Rts{.tag = 1, .send = Crowd::kSend, .length = kMiB});
    crowd.short_message(2);
    crowd.lose(*crowd.peer);
    EXPECT_EQ(crowd.receive(Crowd::kRank, kAnyTag).status, Status::peer_gone);
    EXPECT_EQ(crowd.receive(Crowd::kRank, kAnyTag).status, Status::ok);
}

TEST(SilentPeers, AreNotTriedUntilTheirLinkSaysSo) {
    ScriptedPeer script;
    script.link->has_room = false;
    script.link->is_silent = true;
    ASSERT_EQ(script.engine.sender().send({ScriptedPeer::kRank}, {}, Wrid{}, 0), Status::ok);
    script.engine.progress();
    script.link->has_room = true;
    script.engine.progress();
    EXPECT_TRUE(script.link->sent.empty());
    script.engine.try_again(*script.peer);
    script.engine.progress();
    EXPECT_EQ(script.link->sent.size(), 1U);
}

TEST(SilentPeers, ProgressAsksOnlyForAddressesThatAreAtHand) {
    unsigned blocking = 0;
    unsigned at_hand = 0;
    const auto counting_in = [](unsigned& count) {
        return [&count](Rank) {
            ++count;
            return std::vector<std::byte>();
        };
    };
    Engine engine(parse_settings(),
                  {.job_size = 2, .lookup = counting_in(blocking), .lookup_at_hand = counting_in(at_hand)},
                  []() noexcept { return ScriptedPeer::time; });
    engine.attach({}, {}, {}, {});
    ASSERT_EQ(engine.receiver().post({Rank{1}}, {}, Wrid{}), Status::ok);
    for (int round = 0; round < 2; ++round) {
        ScriptedPeer::time += 1s;
        engine.wake_up();
    }
    EXPECT_FALSE(engine.look_up(Rank{1}));
    EXPECT_EQ(at_hand, 2U);
    EXPECT_EQ(blocking, 0U);
}

TEST(HandlerMemory, AMessageBeyondTheRanksShareWaitsForAReceive) {
    constexpr uint64_t kShare = 48 * kMiB;
    Crowd crowd("32M", static_cast<uint32_t>(std::max<uint64_t>(os::usable_memory() / 4 / kShare, 1)));
    crowd.set_handler();
    crowd.feed(frame::Rts{.send = Crowd::kSend, .length = 512 * kMiB});
    crowd.short_message(0);
    testing::internal::CaptureStderr();
    EXPECT_TRUE(crowd.handle().empty());
    EXPECT_NE(testing::internal::GetCapturedStderr().find("handler"), std::string::npos);
    ASSERT_TRUE(crowd.link->sent.size() == 1 && !crowd.was_sent(frame::Kind::cts));
    crowd.receive(Crowd::kRank, 0);
    crowd.answer();
    EXPECT_EQ(crowd.completion().value().status, Status::truncated);
    EXPECT_EQ(crowd.handle(), std::vector<size_t>{200});
}

}  // namespace
}  // namespace tl::test
