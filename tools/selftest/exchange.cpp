#include "tools/selftest/exchange.hpp"

#include <fmt/core.h>

#include <future>

#include "os/process.hpp"
#include "tools/job/address_text.hpp"
#include "tools/job/participant.hpp"
#include "tools/job/route.hpp"
#include "tools/job/test_data.hpp"
#include "tools/selftest/checked_traffic.hpp"
#include "tools/selftest/pairing.hpp"
#include "tools/selftest/roll_call.hpp"

namespace trunkline::tools::selftest {
namespace {

std::string without_path(const std::string& link) {
    return link.substr(0, link.find(kPlainPath));
}

void converse(Participant& member, const std::string& link, const std::string& peer_address) {
    add_peer_at(member.endpoint(), peer_address);
    run_checked_traffic(member, 1 - member.rank());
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
