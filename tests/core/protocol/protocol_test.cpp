// The protocols frame by frame: what the engine sends for what it is fed.
#include <gtest/gtest.h>

#include "tests/core/protocol/scripted_peer.hpp"

namespace tl::test {
namespace {

using frame::Kind;
using frame::Reach;

constexpr MatchEnvelope kPeer{ScriptedPeer::kRank, 0, 0};
constexpr RecordId kTheirs{42};
constexpr size_t kChunk = ScriptedLink::kChunk;

struct Protocol : testing::Test, ScriptedPeer {
    explicit Protocol(const LinkTraits& traits = ScriptedLink::kLikeANetwork) : ScriptedPeer({}, traits) {}

    std::array<std::byte, 3 * kChunk> memory{};

    Buffer buffer(size_t length) { return {.data = memory.data(), .length = length}; }

    RecordId open_send(size_t length) {
        EXPECT_EQ(engine.sender().send(kPeer, buffer(length), Wrid{1}, 0), Status::ok);
        return take<frame::Rts>().send;
    }
};

TEST_F(Protocol, ASendStaysOpenWithoutCreditAndIsEagerWithIt) {
    const RecordId send = open_send(8);
    EXPECT_FALSE(completion());
    feed(frame::Credit{.bytes = charge_for(8)});
    feed(frame::Release{.send = send, .bytes = 8});
    EXPECT_EQ(outcome(), Status::ok);
    EXPECT_TRUE(engine.sender().try_send(kPeer, buffer(8)));
    take<frame::Eager>();
    EXPECT_FALSE(engine.sender().try_send(kPeer, buffer(8)));
}

TEST_F(Protocol, NoSendOvertakesAQueuedOneButRepliesDo) {
    open_send(8);
    feed(frame::Credit{.bytes = 10 * charge_for(8)});
    link->has_room = false;
    EXPECT_EQ(engine.sender().send({kRank, 0, 1}, buffer(8), Wrid{2}, 0), Status::ok);
    feed(frame::Access{.kind = Kind::flush, .chunk = kTheirs});
    link->has_room = true;
    EXPECT_FALSE(engine.sender().try_send({kRank, 0, 2}, buffer(8)));
    EXPECT_EQ(outcome(), Status::ok);
    take<frame::Fin>();
    EXPECT_EQ(take<frame::Eager>().tag, 1U);
}

TEST_F(Protocol, AReceiveGrantsAWindowOfChunks) {
    EXPECT_EQ(engine.receiver().post({kPeer.peer}, buffer(memory.size()), Wrid{1}), Status::ok);
    feed(frame::Rts{.send = kTheirs, .length = memory.size()});
    const auto first = take<frame::Cts>();
    const auto second = take<frame::Cts>();
    EXPECT_TRUE(link->sent.empty());
    feed(frame::Data{.chunk = second.chunk}, kChunk);
    const auto third = take<frame::Cts>();
    EXPECT_EQ(third.offset, 2 * kChunk);
    feed(frame::Data{.chunk = third.chunk}, kChunk);
    EXPECT_FALSE(completion());
    feed(frame::Data{.chunk = first.chunk}, kChunk);
    EXPECT_EQ(outcome(), Status::ok);
}

TEST_F(Protocol, OnlyTheInterruptedChunkIsSentAgain) {
    link->has_rdma = true;
    const RecordId send = open_send(2 * kChunk);
    for (const uint64_t offset : {size_t{0}, kChunk}) {
        feed(frame::Cts{
            .reach = Reach::adapter, .send = send, .chunk = kTheirs, .offset = offset, .length = kChunk});
    }
    end_transfer(link->transfers.at(0).id, TransferEnd::done);
    end_transfer(link->transfers.at(1).id, TransferEnd::interrupted);
    EXPECT_FALSE(completion());
    ASSERT_EQ(link->transfers.size(), 3U);
    EXPECT_EQ(link->transfers[2].local, memory.data() + kChunk);
    end_transfer(link->transfers[2].id, TransferEnd::done);
    EXPECT_EQ(outcome(), Status::ok);
}

TEST_F(Protocol, ALostPeersSendEndsOnlyWhenTheLinkHasLetGoOfItsBuffer) {
    link->has_rdma = true;
    const RecordId send = open_send(2 * kChunk);
    feed(frame::Cts{.reach = Reach::adapter, .send = send, .chunk = kTheirs, .length = kChunk});
    lose(*peer);
    EXPECT_FALSE(completion());
    end_transfer(link->transfers.at(0).id, TransferEnd::interrupted);
    EXPECT_EQ(outcome(), Status::peer_gone);
    EXPECT_FALSE(completion());
}

TEST_F(Protocol, AFlushDoesNotRelyOnAFlushOfAllThatAnotherPeerHasFailed) {
    link->has_rdma = true;
    Peer& doomed = add(Rank{2});
    for (const Peer* owner : {peer, &doomed}) {
        const Key key = key_of(*owner, 8);
        EXPECT_EQ(engine.one_sided().put(KeyBytes(&key), 0, buffer(8), Wrid{}), Status::ok);
        end_transfer(link->transfers.back().id, TransferEnd::done);
        EXPECT_EQ(outcome(), Status::ok);
    }
    lose(doomed);
    EXPECT_EQ(engine.one_sided().flush(kAnyRank, Wrid{1}), Status::ok);
    EXPECT_EQ(engine.one_sided().flush(kRank, Wrid{2}), Status::ok);
    for (const Status status : {Status::peer_gone, Status::ok}) {
        EXPECT_FALSE(completion());
        feed(frame::Fin{.chunk = take<frame::Access>(Kind::flush).chunk});
        EXPECT_EQ(outcome(), status);
    }
}

TEST_F(Protocol, AGrantOutsideTheSendLosesThePeer) {
    feed(frame::Cts{.send = open_send(kChunk), .offset = UINT64_MAX, .length = 2});
    EXPECT_EQ(outcome(), Status::protocol);
    EXPECT_TRUE(link->sent.empty());
}

TEST_F(Protocol, AnEagerMessageWithoutCreditLosesThePeer) {
    feed(frame::Eager{}, 8);
    EXPECT_EQ(peer->failure, Status::protocol);
    EXPECT_EQ(engine.counters().unexpected_bytes.peak, 0U);
}

struct Leads : Protocol {
    static constexpr size_t kLead = ScriptedLink::kLikeSharedMemory.lead;

    Leads() : Protocol(ScriptedLink::kLikeSharedMemory) {}

    // The payloads of the data frames that have been sent, joined.
    std::vector<std::byte> take_data() {
        std::vector<std::byte> data;
        for (; !link->sent.empty(); take<frame::Data>()) {
            data.insert(data.end(), link->sent.front().begin() + sizeof(frame::Data),
                        link->sent.front().end());
        }
        return data;
    }

    void post(size_t length) {
        EXPECT_EQ(engine.receiver().post({kPeer.peer}, buffer(length), Wrid{1}), Status::ok);
    }
};

TEST_F(Leads, OnlyTheRestFollowsALeadThatWasTaken) {
    memory[kLead] = std::byte{9};
    const RecordId send = open_send(kLead + 1);
    EXPECT_EQ(take_data().size(), kLead);
    feed(frame::Cts{.takes_lead = 1, .send = send, .chunk = kTheirs, .length = kLead + 1});
    EXPECT_EQ(take_data(), std::vector{std::byte{9}});
    EXPECT_EQ(outcome(), Status::ok);
}

TEST_F(Leads, ASendThatIsAllLeadEndsWithItsGrant) {
    const RecordId send = open_send(kLead);
    EXPECT_EQ(take_data().size(), kLead);
    EXPECT_FALSE(completion());
    feed(frame::Cts{.takes_lead = 1, .send = send, .chunk = kTheirs, .length = kLead});
    EXPECT_TRUE(link->sent.empty());
    EXPECT_EQ(outcome(), Status::ok);
}

TEST_F(Leads, ADroppedOneIsSentAgainAndTheNextWaitsForAReceiveInTime) {
    const auto exchange = [this](uint8_t in_time) {
        const RecordId send = open_send(kChunk);
        const size_t lead = take_data().size();
        feed(frame::Cts{.takes_lead = in_time, .send = send, .chunk = kTheirs, .length = kChunk});
        EXPECT_EQ(outcome(), Status::ok);
        return std::pair(lead, take_data().size());
    };
    EXPECT_EQ(exchange(0), std::pair(kLead, kChunk));
    EXPECT_EQ(exchange(1), std::pair(size_t{0}, kChunk));
    EXPECT_EQ(exchange(1), std::pair(kLead, kChunk - kLead));
}

TEST_F(Leads, ALongMessageHasOneOnlyWhileItsReceiverPrefersFrames) {
    const auto lead_of = [this](size_t length, Reach answer) {
        const RecordId send = open_send(length);
        const size_t lead = take_data().size();
        feed(frame::Cts{.reach = answer,
                        .takes_lead = static_cast<uint8_t>(answer == Reach::none),
                        .send = send,
                        .chunk = kTheirs,
                        .length = length});
        EXPECT_EQ(outcome(), Status::ok);
        take_data();
        return lead;
    };
    EXPECT_EQ(lead_of(2 * kChunk, Reach::none), 0U);
    EXPECT_EQ(lead_of(2 * kChunk, Reach::cpu), kLead);
    EXPECT_EQ(lead_of(kChunk, Reach::none), kLead);
    EXPECT_EQ(lead_of(2 * kChunk, Reach::cpu), 0U);
}

TEST_F(Leads, AReceiverWhoseDirectCopiesAreFasterComesToAskForThem) {
    std::string ways;
    for (int message = 0; message < 10; ++message) {
        post(2 * kChunk);
        feed(frame::Rts{.reach = Reach::cpu, .send = kTheirs, .length = 2 * kChunk});
        const auto first = take<frame::Cts>();
        const bool direct = first.reach == Reach::cpu;
        EXPECT_EQ(first.takes_lead == 0, direct);
        ways += direct ? 'd' : 'f';
        time += std::chrono::microseconds(direct ? 1 : 2);
        feed(frame::Data{.chunk = first.chunk}, kChunk);
        feed(frame::Data{.chunk = take<frame::Cts>().chunk}, kChunk);
        EXPECT_EQ(outcome(), Status::ok);
    }
    EXPECT_EQ(ways, "ffffdddddd");
}

TEST_F(Leads, APostedReceiveTakesItsOwnAndNotTheNextOffers) {
    post(kChunk);
    feed(frame::Rts{.send = kTheirs, .length = kChunk});
    const auto cts = take<frame::Cts>();
    EXPECT_EQ(cts.takes_lead, 1);
    feed(frame::Data{}, kLead);
    feed(frame::Rts{.send = RecordId{43}, .length = kChunk});
    feed(frame::Data{}, kLead);
    EXPECT_FALSE(completion());
    feed(frame::Data{.chunk = cts.chunk}, kChunk - kLead);
    EXPECT_EQ(outcome(), Status::ok);
    EXPECT_EQ(std::count(memory.begin(), memory.end(), std::byte{7}), kChunk);
}

TEST_F(Leads, AReceivePostedBetweenOfferAndLeadAsksForEverything) {
    feed(frame::Rts{.send = kTheirs, .length = kLead});
    post(kLead);
    const auto cts = take<frame::Cts>();
    EXPECT_EQ(cts.takes_lead, 0);
    feed(frame::Data{}, kLead);
    EXPECT_FALSE(completion());
    feed(frame::Data{.chunk = cts.chunk}, kLead);
    EXPECT_EQ(outcome(), Status::ok);
}

TEST_F(Leads, AReceiveThatIsTooShortTakesNone) {
    post(8);
    feed(frame::Rts{.send = kTheirs, .length = kLead});
    take<frame::Release>();
    const auto cts = take<frame::Cts>();
    EXPECT_EQ(cts.takes_lead, 0);
    feed(frame::Data{}, kLead);
    feed(frame::Data{.chunk = cts.chunk}, 8);
    EXPECT_EQ(outcome(), Status::truncated);
    EXPECT_EQ(memory[8], std::byte{0});
}

TEST_F(Leads, AGrantShorterThanTheLeadThatItTakesLosesThePeer) {
    feed(frame::Cts{.takes_lead = 1, .send = open_send(kChunk), .chunk = kTheirs, .length = kLead - 1});
    EXPECT_EQ(outcome(), Status::protocol);
}

TEST(Credit, AnIdleHolderIsAskedForItsOwnAndALostOnesComesBack) {
    ScriptedPeer script({SettingValue{"unexpected_budget", "64k"}});
    const auto ask = [&] {
        script.link->sent.clear();
        EXPECT_EQ(script.engine.receiver().post({kAnyRank, 0, 0}, {}, Wrid{}), Status::ok);
        script.feed(frame::Rts{.whole = 1, .wants_credit = 1, .send = kTheirs});
    };
    std::vector<Peer*> holders;
    uint64_t promised = 0;
    for (uint32_t rank = 2; promised < 32 * kKiB; ++rank) {
        script.peer = holders.emplace_back(&script.add(Rank{rank}));
        ask();
        promised += script.take<frame::Credit>().bytes;
    }
    EXPECT_EQ(promised, 32 * kKiB);

    Peer& newcomer = script.add(Rank{50});
    script.peer = &newcomer;
    ask();
    script.take<frame::Release>();
    ScriptedPeer::time += std::chrono::seconds(1);
    ask();
    script.take<frame::Credit>(Kind::recall_credit);
    script.peer = holders[0];
    script.feed(frame::Credit{.kind = Kind::return_credit, .bytes = holders[0]->credit_given});
    script.peer = &newcomer;
    ask();
    const uint32_t first = script.take<frame::Credit>().bytes;

    script.lose(*holders[1]);
    script.engine.progress();
    script.peer = &script.add(Rank{51});
    ask();
    EXPECT_EQ(script.take<frame::Credit>().bytes, first);
}

}  // namespace
}  // namespace tl::test
