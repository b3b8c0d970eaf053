#include "tools/selftest/verdict.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace trunkline::tools::selftest {
namespace {

using Ranks = std::vector<Findings>;

constexpr std::array kOutcomeNames{"pass", "skip", "differs", "FAIL"};

// A failing node's first failure, and how many it has.
struct Trouble {
    std::string first;
    size_t count = 0;
};

std::string describe(const Ranks& ranks, const Exchange& exchange) {
    return fmt::format("exchange over {} with rank {} on {}{}{}", exchange.link, exchange.peer,
                       ranks[exchange.peer].host, exchange.failure.empty() ? "" : ": ", exchange.failure);
}

bool ever_passed(const Ranks& ranks, uint32_t rank, const std::string& link) {
    return std::ranges::any_of(ranks[rank].exchanges, [&](const Exchange& exchange) {
        return exchange.link == link && exchange.failure.empty();
    });
}

// A broken node fails with both its neighbours. So a rank that got on with somebody else is not blamed for a
// partner that got on with nobody.
std::map<std::string, Trouble> failing_nodes(const Ranks& ranks, bool needs_device) {
    std::map<std::string, Trouble> nodes;
    for (uint32_t rank = 0; rank < ranks.size(); ++rank) {
        const auto blame = [&](const std::string& failure) {
            Trouble& trouble = nodes[ranks[rank].host];
            if (trouble.count++ == 0) {
                trouble.first = failure;
            }
        };
        if (needs_device && ranks[rank].lacks_device) {
            blame("port: this host has no RDMA device");
        }
        for (const Check& check : ranks[rank].checks) {
            if (check.outcome == Outcome::fail) {
                blame(fmt::format("{}: {}", check.name, check.reason));
            }
        }
        for (const Exchange& exchange : ranks[rank].exchanges) {
            const bool excused =
                ever_passed(ranks, rank, exchange.link) && !ever_passed(ranks, exchange.peer, exchange.link);
            if (!exchange.failure.empty() && !excused) {
                blame(describe(ranks, exchange));
            }
        }
    }
    return nodes;
}

std::string conformance_line(const Ranks& ranks) {
    std::array<size_t, kOutcomeNames.size()> counts{};
    for (const Findings& findings : ranks) {
        for (const Check& check : findings.checks) {
            ++counts[static_cast<size_t>(check.outcome)];
        }
    }
    if (counts == decltype(counts){}) {
        return fmt::format("{:13}not run\n", "conformance");
    }
    return fmt::format("{:13}{} passed, {} skipped, {} differ harmlessly, {} failed\n", "conformance",
                       counts[0], counts[1], counts[2], counts[3]);
}

std::string link_line(const Ranks& ranks, const std::string& link) {
    size_t passed = 0;
    size_t failed = 0;
    size_t able = 0;
    for (uint32_t rank = 0; rank < ranks.size(); ++rank) {
        able += static_cast<size_t>(std::ranges::count(ranks[rank].links, link));
        for (const Exchange& exchange : ranks[rank].exchanges) {
            if (exchange.link == link && rank <= exchange.peer) {
                ++(exchange.failure.empty() ? passed : failed);
            }
        }
    }
    const std::string lacking =
        able == ranks.size() ? ""
                             : fmt::format("; {} of {} ranks lack it", ranks.size() - able, ranks.size());
    if (passed + failed == 0) {
        return fmt::format("{:13}not tried{}\n", link, lacking);
    }
    return fmt::format("{:13}{} exchanges passed, {} failed{}\n", link, passed, failed, lacking);
}

std::string details_of(const Ranks& ranks, uint32_t rank) {
    const Findings& findings = ranks[rank];
    std::string text = fmt::format("\n== rank {} on {}, port {}\n{}", rank, findings.host,
                                   findings.port.empty() ? "none" : findings.port, findings.surroundings);
    for (const Check& check : findings.checks) {
        text += fmt::format("{:8}{}{}{}\n", kOutcomeNames[static_cast<size_t>(check.outcome)], check.name,
                            check.reason.empty() ? "" : ": ", check.reason);
    }
    for (const Exchange& exchange : findings.exchanges) {
        text +=
            fmt::format("{:8}{}\n", exchange.failure.empty() ? "pass" : "FAIL", describe(ranks, exchange));
    }
    return text;
}

}  // namespace

JobVerdict judge(const Ranks& ranks, const std::vector<std::string>& links) {
    std::set<std::string> hosts;
    for (const Findings& findings : ranks) {
        hosts.insert(findings.host);
    }
    const bool software = std::ranges::any_of(ranks, &Findings::software);
    std::string summary = fmt::format("{:13}{}, with {} ranks{}\n", "nodes", hosts.size(), ranks.size(),
                                      software ? ", on a software device" : "");
    summary += conformance_line(ranks);
    for (const std::string& link : links) {
        summary += link_line(ranks, link);
    }

    // A node without a device among nodes with one would slow every job down.
    const bool has_only_tcp =
        std::ranges::count(links, "tcp") != 0 && std::ranges::all_of(ranks, &Findings::lacks_device);
    const std::map<std::string, Trouble> failing = failing_nodes(ranks, hosts.size() > 1 && !has_only_tcp);
    if (!failing.empty()) {
        summary += fmt::format("FAILED on {} of {} nodes:\n", failing.size(), hosts.size());
    } else if (ranks.front().lacks_device) {
        summary += hosts.size() == 1
                       ? "PASSED on one node, which has no RDMA device, and so reaches others only by TCP.\n"
                       : fmt::format("PASSED on {} nodes, which have no RDMA device, and so use TCP.\n",
                                     hosts.size());
    } else if (hosts.size() == 1) {
        summary += "PASSED on one node. To test the fabric, start it on two or more, with mpirun or srun.\n";
    } else {
        summary += fmt::format("PASSED on {} nodes\n", hosts.size());
    }
    for (const auto& [host, trouble] : failing) {
        summary += fmt::format("  {}: {}{}\n", host, trouble.first,
                               trouble.count == 1 ? "" : fmt::format(" (and {} more)", trouble.count - 1));
    }

    std::string details;
    for (uint32_t rank = 0; rank < ranks.size(); ++rank) {
        details += details_of(ranks, rank);
    }
    return {failing.empty(), std::move(summary), std::move(details)};
}

}  // namespace trunkline::tools::selftest
