#include "tools/selftest/exchange.hpp"

#include <fmt/core.h>

#include <future>
#include <set>

#include "os/process.hpp"
#include "tools/job/address_text.hpp"
#include "tools/job/participant.hpp"
#include "tools/job/route.hpp"
#include "tools/job/test_data.hpp"
#include "tools/selftest/roll_call.hpp"

namespace trunkline::tools::selftest {
namespace {

using Ring = std::vector<uint32_t>;

// Inline, each size class, and several chunks of a rendezvous.
constexpr auto kLengths = std::to_array<size_t>({0, 1, 64, 1000, 4097, 30'000, 200'003, 2'100'001});
constexpr size_t kRegionLength = 300'000;
constexpr uint64_t kIncrement = 0x1'0000'0007;

// A ring's edges take two rounds, and a third if their number is odd.
constexpr size_t kRounds = 3;

enum Purpose : uint8_t { kMessage, kExposed, kPut };

std::vector<Ring> rings_for(const std::string& link, const std::vector<Findings>& ranks) {
    // One rank checks a port for all that share it. A bad one can crash its users, and the job with them.
    std::set<std::pair<std::string, std::string>> bad_ports;
    for (const Findings& findings : ranks) {
        if (link != "shm" && findings.has_failed_check()) {
            bad_ports.emplace(findings.host, findings.port);
        }
    }
    std::map<std::string, Ring> by_host;
    for (uint32_t rank = 0; rank < ranks.size(); ++rank) {
        const Findings& findings = ranks[rank];
        if (std::ranges::count(findings.links, link) != 0 &&
            (link == "tcp" || !bad_ports.contains({findings.host, findings.port}))) {
            by_host[findings.host].push_back(rank);
        }
    }
    std::vector<Ring> rings;
    std::multimap<size_t, uint32_t> by_place_on_host;
    for (const auto& [host, ring] : by_host) {
        rings.push_back(ring);
        for (size_t place = 0; place < ring.size(); ++place) {
            by_place_on_host.emplace(place, ring[place]);
        }
    }
    if (link == "shm") {
        return rings;
    }
    // Dealt from the hosts in turn, so that neighbours are on different ones.
    Ring across_hosts;
    for (const auto& [place, rank] : by_place_on_host) {
        across_hosts.push_back(rank);
    }
    return {across_hosts};
}

std::map<uint32_t, uint32_t> partners_in(size_t round, const std::vector<Ring>& rings) {
    std::map<uint32_t, uint32_t> partners;
    for (const Ring& ring : rings) {
        const size_t edges = ring.size() > 2 ? ring.size() : ring.size() / 2;
        for (size_t edge = 0; edge < edges; ++edge) {
            const size_t next = (edge + 1) % ring.size();
            const bool closes_odd_ring = next == 0 && edge % 2 == 0;
            if ((closes_odd_ring ? kRounds - 1 : edge % 2) == round) {
                partners[ring[edge]] = ring[next];
                partners[ring[next]] = ring[edge];
            }
        }
    }
    return partners;
}

std::string without_path(const std::string& link) {
    return link.substr(0, link.find(kPlainPath));
}

void exchange_messages(Participant& member, uint32_t peer) {
    std::vector<Ticket> sends;
    for (const size_t length : kLengths) {
        const Participant::Buffer data = member.allocate(length);
        fill_test_data(data, seed_of({kMessage, member.rank(), length}));
        sends.push_back(member.send(peer, 0, data));
    }
    // They share a tag, so their order is checked too.
    const Participant::Buffer buffer = member.allocate(kLengths.back());
    for (const size_t length : kLengths) {
        if (const uint64_t received = member.wait(member.receive(peer, 0, buffer)); received != length) {
            throw std::runtime_error(fmt::format("a message has {} bytes, not {}", received, length));
        }
        check_test_data(buffer.first(length), seed_of({kMessage, peer, length}), "a message");
    }
    member.wait_all(sends);
}

void access_memory(Participant& member, uint32_t peer) {
    Endpoint& endpoint = member.endpoint();
    const Participant::Buffer exposed = member.allocate(kRegionLength + sizeof(uint64_t));
    const Participant::Buffer buffer = member.allocate(kRegionLength);
    auto* previous = reinterpret_cast<uint64_t*>(member.allocate(sizeof(uint64_t)).data());
    fill_test_data(exposed.first(kRegionLength), seed_of({kExposed, member.rank()}));
    const Region region = endpoint.expose(exposed);
    member.tell(peer, region.key());
    const auto key = member.hear<Key>(peer);

    member.wait(member.start([&](Wrid id) { return endpoint.get(key, 0, buffer, id); }));
    check_test_data(buffer, seed_of({kExposed, peer}), "a get");

    for (const uint64_t expected : {uint64_t{0}, kIncrement}) {
        member.wait(member.start(
            [&](Wrid id) { return endpoint.fetch_add(key, kRegionLength, kIncrement, previous, id); }));
        if (*previous != expected) {
            throw std::runtime_error(fmt::format("a fetch-add found {:#x}, not {:#x}", *previous, expected));
        }
    }

    fill_test_data(buffer, seed_of({kPut, member.rank()}));
    member.wait(member.start([&](Wrid id) { return endpoint.put(key, 0, buffer, id); }));
    member.wait(member.start([&](Wrid id) { return endpoint.flush(Rank{peer}, id); }));
    member.barrier();
    check_test_data(exposed.first(kRegionLength), seed_of({kPut, peer}), "a put");
}

void converse(Participant& member, const std::string& link, const std::string& peer_address) {
    add_peer_at(member.endpoint(), peer_address);
    const uint32_t peer = 1 - member.rank();
    exchange_messages(member, peer);
    access_memory(member, peer);
    if (const std::string used = route_of(member.endpoint()).links; used != without_path(link)) {
        throw std::runtime_error(fmt::format("the traffic went over {}", used));
    }
}

template <typename Step>
std::string failure_of(Step step) {
    try {
        step();
        return {};
    } catch (const std::exception& failure) {
        return failure.what();
    }
}

trunkline::Options options_for(const std::string& link, uint32_t rank, uint32_t partner,
                               std::chrono::seconds time_limit) {
    trunkline::Options options{.settings = {{"links", without_path(link)},
                                            {"stats", ""},
                                            {"peer_timeout", std::to_string(time_limit.count())}},
                               .job_key = seed_of({std::min(rank, partner), std::max(rank, partner)})};
    if (link.ends_with(kPlainPath)) {
        options.settings.emplace("mlx5_direct", "off");
    }
    return options;
}

// Between two endpoints of this process, each in a thread of its own.
Exchange meet_self(const std::string& link, uint32_t rank, std::chrono::seconds time_limit) {
    const auto take_part = [&](Endpoint endpoint, const Address& other) {
        Participant member(std::move(endpoint));
        member.give_up_after(time_limit);
        converse(member, link, address_text(other));
    };
    const std::string failure = failure_of([&] {
        trunkline::Options options = options_for(link, rank, rank, time_limit);
        options.job_key = tl::os::random_word();
        options.one_host = true;
        Endpoint first = Endpoint::create(Rank{0}, 2, options);
        Endpoint second = Endpoint::create(Rank{1}, 2, options);
        const Address first_address = first.address();
        const Address second_address = second.address();
        auto other_side = std::async(std::launch::async, take_part, std::move(second), first_address);
        take_part(std::move(first), second_address);
        other_side.get();
    });
    return {link, rank, failure};
}

// Makes two roll calls, as a rank without a partner does.
Exchange meet(const std::string& link, uint32_t rank, uint32_t partner, bool is_on_one_host,
              std::chrono::seconds time_limit) {
    trunkline::Options options = options_for(link, rank, partner, time_limit);
    options.one_host = is_on_one_host;
    std::optional<Participant> member;
    Address address;
    std::string failure = failure_of([&] {
        member.emplace(Endpoint::create(Rank{rank < partner ? 0U : 1U}, 2, options));
        member->give_up_after(time_limit);
        address = member->endpoint().address();
    });
    const std::string partner_address = RollCall(address_text(address)).answer_of(partner);
    if (member && !partner_address.empty()) {
        failure = failure_of([&] { converse(*member, link, partner_address); });
    }
    const std::string partner_failure = RollCall(failure).answer_of(partner);
    if (failure.empty() && !partner_failure.empty()) {
        failure = "the other side says: " + partner_failure;
    }
    return {link, partner, failure};
}

}  // namespace

std::vector<Exchange> exchange_over(const std::string& link, const std::vector<Findings>& ranks,
                                    uint32_t own_rank, std::chrono::seconds time_limit) {
    const std::vector<Ring> rings = rings_for(link, ranks);
    // A link that no two ranks share is still tried, by each rank that has it.
    if (partners_in(0, rings).empty() && std::ranges::count(rings, Ring{own_rank}) != 0) {
        return {meet_self(link, own_rank, time_limit)};
    }
    std::vector<Exchange> exchanges;
    for (size_t round = 0; round < kRounds; ++round) {
        const std::map<uint32_t, uint32_t> partners = partners_in(round, rings);
        if (partners.contains(own_rank)) {
            const uint32_t partner = partners.at(own_rank);
            exchanges.push_back(
                meet(link, own_rank, partner, ranks[partner].host == ranks[own_rank].host, time_limit));
        } else if (!partners.empty()) {
            const RollCall addresses("");
            const RollCall outcomes("");
        }
    }
    return exchanges;
}

}  // namespace trunkline::tools::selftest
