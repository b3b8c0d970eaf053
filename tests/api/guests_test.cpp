// Peers that come and go: names, join keys, news and removal.
#include <gmock/gmock.h>

#include <thread>

#include "tests/support/job.hpp"

namespace test {
namespace {

using testing::HasSubstr;

constexpr Wrid kNews{UINT64_MAX};

class Guests : public OverEachLink {
protected:
    // `place` chooses its host, as a rank would.
    static std::unique_ptr<Member> open(uint32_t place, const std::string& key = "sesame",
                                        const std::string& service_delay = "1ms") {
        Layout layout = over(GetParam()).with("join_key", key).with("service_delay", service_delay);
        layout.has_job = false;
        return std::make_unique<Member>(layout, place, nullptr);
    }

    static uint32_t insert(Member& host, Member& guest) {
        return number(host->insert_peer(guest->own_name()));
    }

    static void exchange(Member& from, uint32_t to_number, Member& to, uint32_t from_number, size_t length) {
        const Data sent = pattern(length, length);
        const Wrid send = from.send(to_number, 0, sent);
        to.recv_pattern(from_number, 0, length, length);
        EXPECT_EQ(from.finish(send).status, Status::ok);
    }

    static void await_no_peers(Member& member) {
        const auto limit = std::chrono::steady_clock::now() + std::chrono::seconds(20);
        while (member.counter("peers") != 0) {
            ASSERT_LT(std::chrono::steady_clock::now(), limit);
            member.poll(std::chrono::milliseconds(1));
        }
    }
};
RUN_OVER_EACH_LINK(Guests);

TEST_P(Guests, MeetByANameAndDoAllThatRanksDo) {
    const auto server = open(0);
    const auto client = open(1);
    ASSERT_LE((*server)->own_name().size(), 64);
    (*server)->watch_peers(kNews);
    const uint32_t to_server = insert(*client, *server);
    client->send(to_server, 7, {});
    const Completion news = server->finish(kNews);
    EXPECT_EQ(news.status, Status::ok);
    const uint32_t to_client = number(news.peer);
    EXPECT_EQ(server->finish(server->recv(TL_ANY_SOURCE, 7, {})).peer, news.peer);
    EXPECT_EQ(insert(*server, *client), to_client);
    for (int round = 0; round < 8; ++round) {
        for (const size_t length : {size_t{8}, 20 * kKiB, kMiB}) {
            exchange(*client, to_server, *server, to_client, length);
            exchange(*server, to_client, *client, to_server, length);
        }
    }
    Data memory(kMiB);
    const Region region = (*server)->expose(memory);
    const Data data = pattern(kMiB, 5);
    client->finish(client->put(region.key(), 0, data));
    client->finish(client->flush(Rank{to_server}));
    EXPECT_TRUE(has_pattern(memory, 5));
    EXPECT_GT(client->counter("operations." + link_used(GetParam())), 24);
}

TEST_P(Guests, BothMaySpeakFirstAndWithALongMessage) {
    const std::array members{open(0), open(1)};
    const std::array numbers{insert(*members[0], *members[1]), insert(*members[1], *members[0])};
    const Data sent = pattern(3 * kMiB, 1);
    const std::array sends{members[0]->send(numbers[0], 0, sent), members[1]->send(numbers[1], 0, sent)};
    for (const size_t each : {0, 1}) {
        members[each]->recv_pattern(numbers[each], 0, sent.size(), 1);
    }
    for (const size_t each : {0, 1}) {
        EXPECT_EQ(members[each]->finish(sends[each]).status, Status::ok);
    }
}

TEST_P(Guests, AWrongKeyIsRefusedAndToldSo) {
    const auto server = open(0);
    const auto client = open(1, "barley");
    const Wrid send = client->send(insert(*client, *server), 0, {}, TL_SEND_ARRIVAL);
    EXPECT_EQ(client->finish(send).status, Status::unreachable);
    EXPECT_THAT((*client)->last_error(), HasSubstr("join keys differ"));
    EXPECT_EQ(server->counter("peers"), 0);
    EXPECT_THAT([&] { (*client)->insert_peer((*server)->address()); },
                testing::ThrowsMessage<Error>(HasSubstr("TRUNKLINE_JOIN_KEY")));
}

TEST_P(Guests, OneThatClosesIsReportedAndItsNumberIsUsedAgain) {
    const auto server = open(0);
    (*server)->watch_peers(kNews);
    for (int life = 0; life < 3; ++life) {
        auto client = open(1);
        client->send_pattern(insert(*client, *server), 0, 8, life);
        const Rank guest = server->finish(kNews).peer;
        EXPECT_EQ(guest, Rank{1});
        server->recv_pattern(number(guest), 0, 8, life);
        client.reset();
        const Completion news = server->finish(kNews);
        EXPECT_EQ(news.status, Status::peer_gone);
        EXPECT_EQ(news.peer, guest);
        (*server)->remove_peer(guest);
        await_no_peers(*server);
        EXPECT_EQ((*server)->recv({guest}, {}, Wrid{1}), Status::bad_argument);
    }
}

TEST_P(Guests, OneThatIsRemovedGetsItsLastMessageAndIsThenToldAndNotAdmittedAgain) {
    const auto server = open(0);
    auto client = open(1);
    const uint32_t to_server = insert(*client, *server);
    const uint32_t to_client = insert(*server, *client);
    for (int round = 0; round < 40; ++round) {
        exchange(*client, to_server, *server, to_client, 8);
        exchange(*server, to_client, *client, to_server, 8);
    }
    client->send_pattern(to_server, 9, 8, 0);
    const Wrid pending = server->recv(to_client, 1, {});
    server->send_pattern(to_client, 0, 100, 3);
    (*server)->remove_peer(Rank{to_client});
    EXPECT_EQ(server->finish(pending).status, Status::cancelled);
    client->recv_pattern(to_server, 0, 100, 3);
    EXPECT_TRUE(failed(client->finish(client->recv(to_server, 0, {})).status));
    EXPECT_THAT((*client)->last_error(), HasSubstr("has given this rank up"));
    const Address name = (*client)->own_name();
    await_no_peers(*server);
    Message left{};
    EXPECT_EQ((*server)->probe({kAnySource, kAnyTag}, left), Status::not_found);
    EXPECT_THAT([&] { (*server)->insert_peer(name); }, testing::ThrowsMessage<Error>(HasSubstr("removed")));
}

TEST_P(Guests, OneThatWasNeverMetMayBeInsertedAgainAtOnce) {
    const auto one = open(0);
    const auto other = open(1);
    (*one)->remove_peer(Rank{insert(*one, *other)});
    exchange(*one, insert(*one, *other), *other, TL_ANY_SOURCE, 8);
    EXPECT_EQ(insert(*one, *one), 0);
}

TEST_P(Guests, AnAddressMayFollowTheName) {
    auto server = open(0, "sesame", "0");
    auto client = open(1, "sesame", "0");
    const Wrid send = client->send(insert(*client, *server), 0, {}, TL_SEND_ARRIVAL);
    (*client)->insert_peer((*server)->address());
    client->poll(std::chrono::milliseconds(50));
    for (int polls = 0; !client->is_complete(send); ++polls) {
        ASSERT_LT(polls, 20'000);
        server->poll(std::chrono::microseconds(500));
        client->poll();
    }
    EXPECT_EQ(client->finish(send).status, Status::ok);
    const std::jthread closer([&] { client.reset(); });
    server.reset();
}

TEST_P(Guests, AHandlerRunsOnlyAfterTheNewsOfItsSender) {
    const auto server = open(0);
    const auto client = open(1);
    (*server)->watch_peers(kNews);
    bool has_run = false;
    (*server)->set_handler(
        0, [](void* flag, const Message*, const void*) { *static_cast<bool*>(flag) = true; }, &has_run);
    client->finish(client->send(insert(*client, *server), 0, {}, TL_SEND_ARRIVAL));
    server->finish(kNews);
    EXPECT_FALSE(has_run);
    server->poll();
    EXPECT_TRUE(has_run);
}

TEST(Names, OneThatSpeaksJustBeforeItIsRemovedUnmetArrivesAnew) {
    const Options options{.settings = {{"join_key", "sesame"}, {"links", "shm"}, {"service_delay", "0"}}};
    Endpoint server = Endpoint::open(options);
    Endpoint client = Endpoint::open(options);
    const Rank unmet = server.insert_peer(client.address());
    const Rank to_server = client.insert_peer(server.address());
    ASSERT_EQ(client.send({to_server}, {}, Wrid{1}), Status::ok);
    server.remove_peer(unmet);
    server.watch_peers(kNews);
    std::array<Completion, 2> news;
    ASSERT_EQ(server.wait(news), 1);
    EXPECT_EQ(server.wait(news, std::chrono::milliseconds(100)), 0);
    EXPECT_EQ(client.wait(news), 1);
    EXPECT_EQ(client.wait(news, std::chrono::milliseconds(10)), 0);
    EXPECT_EQ(client.counter("peers_lost"), 0);
}

TEST_P(Guests, JobsAreJoinedByAKeyAndShareATrunk) {
    Layout layout = over(GetParam(), 2, 1).with("join_key", "sesame");
    Job first(layout);
    layout.job_key = 2;
    Job second(layout);
    const uint32_t guest = number(first[0]->insert_peer(second[1]->address()));
    EXPECT_GE(guest, 2);
    EXPECT_EQ(first[0]->insert_peer(first[1]->address()), Rank{1});
    for (int round = 0; round < 40; ++round) {
        exchange(first[0], guest, second[1], TL_ANY_SOURCE, 8);
        first.exchange(0, 1);
    }
    EXPECT_EQ(first[0].counter("send_qps"), GetParam() == "xrc" ? 1 : GetParam() == "rc" ? 2 : 0);
    uint64_t word = 4;
    const Region region = second[1]->expose(std::as_writable_bytes(std::span(&word, 1)));
    first.finish(0, first[0].fetch_add(region.key(), 0, 1, nullptr));
    EXPECT_EQ(word, 5);

    layout = over(GetParam());
    layout.job_key = 3;
    Job closed(layout);
    EXPECT_THROW(first[0]->insert_peer(closed[1]->address()), Error);
    EXPECT_THROW(closed[0]->insert_peer(first[1]->address()), Error);
    EXPECT_THROW(first[0]->add_peer(second[0]->address()), Error);
}

TEST(Names, BadInputIsRefused) {
    EXPECT_THAT([] { Endpoint::open(); }, testing::ThrowsMessage<Error>(HasSubstr("TRUNKLINE_JOIN_KEY")));
    Endpoint own = Endpoint::open({.settings = {{"join_key", "sesame"}, {"links", "shm"}}});
    Address name = own.own_name();
    EXPECT_THROW(own.insert_peer(std::span(name).first(name.size() - 1)), Error);
    EXPECT_THROW(own.insert_peer(Address(name.size())), Error);
    name.back() ^= std::byte{1};
    EXPECT_THROW(own.insert_peer(name), Error);
    EXPECT_THROW(own.remove_peer(Rank{0}), Error);
    EXPECT_THROW(own.remove_peer(Rank{1}), Error);
    EXPECT_EQ(own.send({Rank{1}}, {}, Wrid{1}), Status::bad_argument);
    EXPECT_TRUE(Job(over("shm"))[0]->own_name().empty());
}

}  // namespace
}  // namespace test
