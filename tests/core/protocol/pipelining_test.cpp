// What saves trips on a network: FINs and flushes behind writes, segments, bundles, and pins made ahead.
#include <gtest/gtest.h>

#include "tests/core/protocol/scripted_peer.hpp"

namespace tl::test {
namespace {

struct Pipelining : testing::Test, ScriptedPeer {
    using enum TransferEnd;

    static constexpr MatchEnvelope kTo{kRank, 0, 0};
    static constexpr RecordId kFar{42};
    static constexpr size_t kPiece = 1024;
    static constexpr size_t kSegment = ScriptedLink::kEagerLimit;
    static constexpr LinkTraits kTraits{.fragment = 512,
                                        .chunk = kPiece,
                                        .window = 2,
                                        .span = kMiB,
                                        .pins_fresh_from = 8 * kPiece,
                                        .segmented_limit = 4 * kSegment,
                                        .lone_eager_limit = 2 * kSegment};

    Pipelining() : ScriptedPeer({}, kTraits) {
        link->has_rdma = true;
        link->reads_to_flush = true;
        link->leads_frames = true;
        link->longest_piece = kPiece;
    }

    Buffer buffer(size_t length) { return {.data = memory.data(), .length = length}; }
    void send(size_t length) { EXPECT_EQ(engine.sender().send(kTo, buffer(length), Wrid{1}, 0), Status::ok); }
    void post(size_t length) {
        EXPECT_EQ(engine.receiver().post({kRank}, buffer(length), Wrid{2}), Status::ok);
    }

    void start_writing(size_t length) {
        send(length);
        feed(frame::Cts{.reach = frame::Reach::adapter,
                        .send = take<frame::Rts>().send,
                        .chunk = kFar,
                        .length = length});
    }

    // The connection breaks with the second of two pieces and the FIN in flight.
    RecordId break_with_fin_in_flight() {
        start_writing(2 * kPiece);
        end_pieces({done, interrupted});
        const auto query = take<frame::Query>();
        EXPECT_EQ(query.chunk, kFar);
        EXPECT_TRUE(link->transfers.empty());
        EXPECT_FALSE(completion());
        return query.asker;
    }

    void put(size_t length) {
        const Key key = key_of(*peer, kMiB);
        EXPECT_EQ(engine.one_sided().put(KeyBytes(&key), 0, buffer(length), Wrid{3}), Status::ok);
    }
    void flush() { EXPECT_EQ(engine.one_sided().flush(kRank, Wrid{4}), Status::ok); }

    void give_credit() {
        send(1);
        feed(frame::Credit{.bytes = kMiB});
        feed(frame::Release{.send = take<frame::Rts>().send, .bytes = 1});
        EXPECT_EQ(outcome(), Status::ok);
    }

    void earn_credit() {
        post(0);
        feed(frame::Rts{.whole = 1, .wants_credit = 1, .send = kFar});
        EXPECT_EQ(outcome(), Status::ok);
        link->sent.clear();
    }

    ptrdiff_t bytes_filled() const { return std::ranges::count(memory, std::byte{7}); }

    std::vector<std::byte> memory = std::vector<std::byte>(kMiB);
};

TEST_F(Pipelining, AFinFollowsTheLastPieceAtOnceAndOnlyOnce) {
    link->most_transfers = 2;
    start_writing(3 * kPiece);
    EXPECT_TRUE(link->sent.empty());
    end_pieces({done});
    EXPECT_EQ(take<frame::Fin>().chunk, kFar);
    EXPECT_FALSE(completion());
    end_pieces({done, done});
    EXPECT_EQ(outcome(), Status::ok);
    EXPECT_TRUE(link->sent.empty());
}

TEST_F(Pipelining, AFinThatCouldOvertakeWaitsForTheWrite) {
    link->leads_frames = false;
    start_writing(kPiece);
    EXPECT_TRUE(link->sent.empty());
    end_pieces({done});
    EXPECT_EQ(take<frame::Fin>().chunk, kFar);
}

TEST_F(Pipelining, AfterABreakTheRestIsWrittenOnlyIfItIsStillWanted) {
    feed(frame::Fin{.chunk = break_with_fin_in_flight(), .value = 0});
    EXPECT_TRUE(link->transfers.empty());
    EXPECT_EQ(outcome(), Status::ok);

    feed(frame::Fin{.chunk = break_with_fin_in_flight(), .value = 1});
    EXPECT_EQ(link->transfers.at(0).local, &memory[kPiece]);
    EXPECT_EQ(take<frame::Fin>().chunk, kFar);
    end_pieces({done});
    EXPECT_EQ(outcome(), Status::ok);
}

TEST_F(Pipelining, ASendInDoubtSucceedsIfItsReceiverCloses) {
    break_with_fin_in_flight();
    peer->has_closed = true;
    lose(*peer);
    EXPECT_EQ(outcome(), Status::ok);
}

TEST_F(Pipelining, ASendSucceedsIfItsReceiverClosesBeforeTheLastWriteCompletes) {
    start_writing(2 * kPiece);
    peer->has_closed = true;
    lose(*peer);
    end_pieces({done, done});
    EXPECT_EQ(outcome(), Status::ok);
}

TEST_F(Pipelining, ASendSucceedsIfItsReceiverClosesAndTheLastWriteIsThenCutOff) {
    start_writing(2 * kPiece);
    peer->has_closed = true;
    lose(*peer);
    end_pieces({done, interrupted});
    EXPECT_EQ(outcome(), Status::ok);
}

TEST_F(Pipelining, ASendInDoubtFailsIfItsReceiverDies) {
    break_with_fin_in_flight();
    lose(*peer);
    EXPECT_EQ(outcome(), Status::peer_gone);
}

TEST_F(Pipelining, ARefusedWriteLosesItsFinAndGoesWholeInFrames) {
    start_writing(2 * kPiece);
    end_pieces({done, refused});
    EXPECT_EQ(link->sent.size(), 2 * kPiece / kTraits.fragment);
    take<frame::Data>();
    EXPECT_EQ(outcome(), Status::ok);
}

TEST_F(Pipelining, AReceiverSaysWhetherAChunkIsStillWanted) {
    link->free_pins = 1;
    post(kPiece);
    feed(frame::Rts{.reach = frame::Reach::adapter, .send = kFar, .length = kPiece});
    const RecordId chunk = take<frame::Cts>().chunk;
    feed(frame::Query{.chunk = chunk, .asker = kFar});
    EXPECT_EQ(take<frame::Fin>().value, 1U);
    feed(frame::Fin{.chunk = chunk});
    feed(frame::Query{.chunk = chunk, .asker = kFar});
    EXPECT_EQ(take<frame::Fin>().value, 0U);
}

TEST_F(Pipelining, AHalfPostedChunkOfALostPeerEndsWithItsLastPiece) {
    link->most_transfers = 2;
    start_writing(3 * kPiece);
    lose(*peer);
    end_pieces({done});
    EXPECT_FALSE(completion());
    end_pieces({done});
    EXPECT_EQ(outcome(), Status::peer_gone);
}

TEST_F(Pipelining, AShortPutPassesALongOne) {
    link->most_transfers = 1;
    put(kMiB);
    put(8);
    end_pieces({done});
    end_pieces({done});
    EXPECT_EQ(link->transfers.at(0).length, 8U);
}

TEST_F(Pipelining, AFlushReadsBehindItsPutAndNeedsNoFrame) {
    put(8);
    flush();
    EXPECT_EQ(link->transfers.at(1).kind, Transfer::Kind::flush);
    end_pieces({done});
    EXPECT_EQ(completion().value().wrid, Wrid{3});
    EXPECT_FALSE(completion());
    end_pieces({done});
    EXPECT_EQ(completion().value().wrid, Wrid{4});
    EXPECT_TRUE(link->transfers.empty() && link->sent.empty());
}

TEST_F(Pipelining, AFlushReadsAgainBehindWhatWasWrittenAfterItsFirstRead) {
    link->longest_piece = kMiB;
    put(8);
    flush();
    end_pieces({interrupted, interrupted});
    std::swap(link->transfers.at(0), link->transfers.at(1));
    end_pieces({done, done});
    EXPECT_EQ(completion().value().wrid, Wrid{3});
    EXPECT_FALSE(completion());
    EXPECT_EQ(link->transfers.at(0).kind, Transfer::Kind::flush);
    end_pieces({done});
    EXPECT_EQ(completion().value().wrid, Wrid{4});
}

TEST_F(Pipelining, AFlushFrameWaitsForThePut) {
    link->reads_to_flush = false;
    put(8);
    flush();
    EXPECT_FALSE(completion());
    EXPECT_TRUE(link->sent.empty());
    end_pieces({done});
    take<frame::Access>(frame::Kind::flush);
}

TEST_F(Pipelining, OnlyOneLateReceiverHoldsAPin) {
    link->free_pins = 2;
    send(kMiB);
    send(kMiB);
    EXPECT_EQ(link->free_pins, 1U);
    lose(*peer);
    EXPECT_EQ(link->free_pins, 2U);
}

TEST_F(Pipelining, TheProtocolFollowsLengthCompanyAndReuse) {
    give_credit();
    const auto first_frame_of = [&](size_t length, PinOutlook outlook) {
        link->sent.clear();
        link->pin_outlook = outlook;
        send(length);
        const auto kind = static_cast<frame::Kind>(link->sent.front()[0]);
        return kind != frame::Kind::rts                         ? "segments"
               : take<frame::Rts>().reach == frame::Reach::none ? "frames"
                                                                : "write";
    };
    EXPECT_STREQ(first_frame_of(2 * kSegment, PinOutlook::cached), "segments");
    EXPECT_STREQ(first_frame_of(2 * kSegment, PinOutlook::cached), "write");
    EXPECT_STREQ(first_frame_of(4 * kSegment, PinOutlook::reused), "write");
    EXPECT_STREQ(first_frame_of(4 * kSegment, PinOutlook::fresh), "segments");
    EXPECT_STREQ(first_frame_of(8 * kPiece - 1, PinOutlook::fresh), "frames");
    EXPECT_STREQ(first_frame_of(8 * kPiece, PinOutlook::fresh), "write");
}

TEST_F(Pipelining, ALongRegistrationIsPrecededByTheWritesThatFillItsTime) {
    constexpr size_t kLong = 16 * kPiece;
    constexpr Duration kTime = std::chrono::microseconds(100);
    link->free_pins = 8;
    link->most_transfers = 1;
    link->pin_outlook = PinOutlook::fresh;
    start_writing(kLong);
    std::vector<size_t> pieces_at_pin;
    link->while_pinning = [&] {
        pieces_at_pin.push_back(link->transfers.size());
        time += kTime;
    };
    for (int receive = 0; receive < 2; ++receive) {
        post(kLong);
        feed(frame::Rts{.reach = frame::Reach::adapter, .send = kFar, .length = kLong});
    }
    // The first only shows how long one takes.
    EXPECT_EQ(pieces_at_pin, (std::vector<size_t>{1, 16}));
    EXPECT_EQ(link->transfers.back().absence, kTime);
}

TEST_F(Pipelining, TheNextLongSendIsRegisteredWhileOneIsWritten) {
    link->free_pins = 8;
    link->most_transfers = 0;
    start_writing(16 * kPiece);
    std::vector<std::byte> more(kMiB);
    EXPECT_EQ(engine.sender().send(kTo, {.data = more.data(), .length = kMiB}, Wrid{1}, 0), Status::ok);
    feed(frame::Cts{
        .reach = frame::Reach::adapter, .send = take<frame::Rts>().send, .chunk = kFar, .length = kMiB});
    EXPECT_EQ(link->free_pins, 7);
    link->most_transfers = 2;
    engine.progress();
    EXPECT_EQ(link->free_pins, 6);
}

TEST_F(Pipelining, SegmentsGoIntoAReceiveThatIsPostedBeforeBetweenOrAfterThem) {
    earn_credit();
    for (int posted_after = 0; posted_after <= 3; ++posted_after) {
        std::ranges::fill(memory, std::byte{});
        for (int step = 0; step <= 3; ++step) {
            if (step == posted_after) {
                post(kPiece);
            }
            if (step == 0) {
                feed(frame::FirstSegment{.length = 3 * kSegment}, kSegment);
            } else if (step < 3) {
                feed(frame::NextSegment{}, kSegment);
            }
        }
        EXPECT_EQ(completion().value().length, 3 * kSegment);
        EXPECT_EQ(bytes_filled(), 3 * kSegment);
        EXPECT_EQ(engine.counters().unexpected_bytes.now, 0U);
    }
}

TEST_F(Pipelining, SegmentsAreTruncatedAndEndWithTheirSender) {
    earn_credit();
    post(8);
    feed(frame::FirstSegment{.length = 2 * kSegment}, kSegment);
    feed(frame::NextSegment{}, kSegment);
    EXPECT_EQ(outcome(), Status::truncated);
    EXPECT_EQ(bytes_filled(), 8);

    post(kPiece);
    feed(frame::FirstSegment{.length = 2 * kSegment}, kSegment);
    feed(frame::NextSegment{}, kSegment + 1);
    EXPECT_EQ(outcome(), Status::protocol);
}

TEST_F(Pipelining, ABundleIsItsFramesInOrderLessTheBlankOnes) {
    earn_credit();
    std::vector<std::byte> frame{bundle::kMark};
    for (const frame::Eager& eager : {frame::Eager{.tag = 1}, {.kind = frame::Kind::bundle}, {.tag = 2}}) {
        frame.insert(frame.end(), {std::byte{sizeof eager}, std::byte{}});
        std::ranges::copy(std::as_bytes(std::span(&eager, 1)), std::back_inserter(frame));
    }
    deliver(frame);
    for (const uint32_t tag : {1, 2}) {
        EXPECT_EQ(engine.receiver().post(narrow_pattern(kRank, 0, kAnyTag), buffer(0), Wrid{}), Status::ok);
        EXPECT_EQ(completion().value().tag, tag);
    }
    frame.pop_back();
    deliver(frame);
    EXPECT_EQ(peer->failure, Status::protocol);
}

}  // namespace
}  // namespace tl::test
