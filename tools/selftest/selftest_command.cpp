// `trunkline selftest`: the conformance cases on every port, then a checked exchange on every link.
#include <fmt/core.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>

#include "api/site_settings.hpp"
#include "os/descriptor.hpp"
#include "os/process.hpp"
#include "tools/command.hpp"
#include "tools/conformance/conformance.hpp"
#include "tools/job/route.hpp"
#include "tools/process.hpp"
#include "tools/selftest/exchange.hpp"
#include "tools/selftest/roll_call.hpp"
#include "tools/selftest/verdict.hpp"
#include "tools/shown_settings.hpp"
#include "trunkline/trunkline.h"
#include "verbs/port.hpp"

namespace trunkline::tools::selftest {
namespace {

constexpr uint64_t kLongestTimeout = 3600;

// The links that the settings allow, each followed by its plain path if some rank has both.
std::vector<std::string> links_to_try(tl::LinkSet links, const std::vector<Findings>& ranks) {
    std::vector<std::string> names;
    for (size_t index = 0; index < tl::kLinkKinds; ++index) {
        if (!links.has(static_cast<tl::LinkKind>(index))) {
            continue;
        }
        names.emplace_back(tl::kLinkNames[index]);
        const std::string plain = tl::concat(names.back(), kPlainPath);
        const auto has_both = [&](const Findings& rank) {
            return std::ranges::count(rank.links, plain) != 0;
        };
        if (std::ranges::any_of(ranks, has_both)) {
            names.push_back(plain);
        }
    }
    return names;
}

std::string surroundings(const tl::SiteSettings& site, const tl::Settings& settings) {
    utsname system{};
    ::uname(&system);
    std::string text = fmt::format("Trunkline {}, Linux {} on {}, locked memory {}\n", tl_version(),
                                   system.release, system.machine, shown_memlock());
    for (const auto& [name, value, place] : site.values) {
        if (!place.empty()) {
            const std::string variable = tl::variable_name(name);
            text += fmt::format("{}={} ({})\n", variable, shown_value(variable, value), place);
        }
    }
    for (const std::string& name : variables_starting_with("TRUNKLINE_")) {
        text += fmt::format("{}={}\n", name, shown_value(name, get_variable(name).value_or("")));
    }
    return text + tl::verbs::survey(settings);
}

// Fills in the host, the first port and the links, and returns the ports of all this rank's rails as the
// conformance cases name them.
std::vector<conformance::Target> look_around(const tl::Settings& settings, Findings& findings) {
    findings.host = tl::os::host_name();
    if (settings.links.has(tl::LinkKind::shm)) {
        findings.links.emplace_back("shm");
    }
    if (settings.links.has(tl::LinkKind::tcp)) {
        findings.links.emplace_back("tcp");
    }
    if (!settings.links.has_verbs()) {
        return {};
    }
    if (!settings.links_chosen && settings.devices.empty() && tl::verbs::DeviceList().empty()) {
        findings.lacks_device = true;
        return {};
    }
    try {
        const auto ports =
            tl::verbs::Port::open_all(settings, tl::Rank{}, tl::Log(tl::LogLevel::none, "", tl::Rank{}));
        const auto& port = ports.front();
        findings.port = port->name();
        findings.software = is_software_port(findings.port);
        for (const tl::LinkKind link : {tl::LinkKind::xrc, tl::LinkKind::rc, tl::LinkKind::ud}) {
            if (settings.links.has(link) && port->capabilities().links.has(link)) {
                findings.links.push_back(tl::concat(link));
                if (port->direct_driver() != nullptr) {
                    findings.links.push_back(tl::concat(link, kPlainPath));
                }
            } else if (settings.links.has(link) && settings.links_chosen) {
                findings.checks.push_back({tl::concat(link, ", which TRUNKLINE_LINKS names"), Outcome::fail,
                                           port->capabilities().why_not[tl::index_of(link)]});
            }
        }
        std::vector<conformance::Target> targets;
        for (const auto& rail : ports) {
            const tl::verbs::Candidate& choice = rail->choice();
            targets.push_back({choice.facts.device, choice.facts.number, choice.gid.index});
        }
        return targets;
    } catch (const tl::Error& error) {
        findings.checks.push_back({"port", Outcome::fail, error.what()});
        return {};
    }
}

// The checks of a further rail name its port.
void check_conformance(const conformance::Target& target, bool descriptive_too, Findings& findings) {
    const std::string port = fmt::format("{}:{}", target.device, target.port);
    const std::string place = port == findings.port ? "" : " on " + port;
    for (const conformance::Case& each : conformance::all_cases()) {
        const bool relied_on = each.weight == conformance::Weight::kReliedOn;
        if (!relied_on && !descriptive_too) {
            continue;
        }
        const conformance::Result result = conformance::run(each, target);
        Outcome outcome = relied_on ? Outcome::fail : Outcome::differs;
        if (result.verdict != conformance::Verdict::kFail) {
            outcome = result.verdict == conformance::Verdict::kPass ? Outcome::pass : Outcome::skip;
        }
        findings.checks.push_back({each.name + place, outcome, result.reason});
    }
}

std::vector<Findings> findings_in(const RollCall& call) {
    std::vector<Findings> ranks;
    ranks.reserve(call.job_size());
    for (uint32_t rank = 0; rank < call.job_size(); ++rank) {
        ranks.push_back(decode(call.answer_of(rank)));
    }
    return ranks;
}

bool is_first_on_its_port(const std::vector<Findings>& ranks, uint32_t rank) {
    return std::none_of(ranks.begin(), ranks.begin() + rank, [&](const Findings& other) {
        return other.host == ranks[rank].host && other.port == ranks[rank].port;
    });
}

class SelftestCommand final : public Command {
public:
    void declare(Options& options) override {
        options.option("--report", &report_, "The file that rank 0 writes, to attach to a bug");
        options.choice("--only", only_, {"conformance", "exchanges"}, "Run just this half");
        options.flag("--all-cases", all_cases_, "Also run the conformance cases that nothing relies on");
        options.count("--timeout", timeout_, 1, kLongestTimeout,
                      "Seconds without progress after which an exchange fails");
        options.footer(
            "Start it on two or more nodes; two ranks on each also test shm. The status is 1 if a node "
            "fails.\n"
            "Example: srun --mpi=pmix -N 16 --ntasks-per-node 2 trunkline selftest");
    }

    int run() override {
        const tl::SiteSettings site = tl::read_site_settings();
        const tl::Settings settings = tl::parse_settings(site.values);
        Findings own;
        const std::vector<conformance::Target> targets = look_around(settings, own);
        const RollCall introductions(encode(own));
        const uint32_t rank = introductions.rank();
        const std::vector<Findings> introduced = findings_in(introductions);
        const std::vector<std::string> links = links_to_try(settings.links, introduced);
        if (!begin_report(rank)) {
            return 0;
        }

        if (is_first_on_its_port(introduced, rank)) {
            own.surroundings = surroundings(site, settings);
            if (only_ != "exchanges") {
                for (const conformance::Target& target : targets) {
                    check_conformance(target, all_cases_, own);
                }
            }
        }
        if (only_ != "conformance") {
            const std::vector<Findings> checked = findings_in(RollCall(encode(own)));
            if (rank == 0) {
                write_report("The self-test did not finish its exchanges. Until then:\n" +
                             judge(checked, {}).details);
            }
            for (const std::string& link : links) {
                const auto exchanges = exchange_over(link, checked, rank, std::chrono::seconds(timeout_));
                own.exchanges.insert(own.exchanges.end(), exchanges.begin(), exchanges.end());
            }
        }

        const RollCall results(encode(own));
        const bool passed = rank != 0 || conclude(judge(findings_in(results), links));
        // Every rank stays until rank 0 has read its answer.
        const RollCall farewell("");
        return passed ? 0 : 1;
    }

private:
    // It is written at each stage, so that a crash or a hang leaves what was known.
    void write_report(const std::string& text) const {
        if (!(std::ofstream(report_) << text << std::flush)) {
            tl::os::throw_errno("cannot write " + report_);
        }
    }

    // If rank 0 cannot write, all ranks learn of it now, and none is left waiting in a later roll call.
    bool begin_report(uint32_t rank) const {
        std::string failure;
        try {
            if (rank == 0) {
                write_report("The self-test did not finish its conformance cases.\n");
            }
        } catch (const std::system_error& error) {
            failure = error.what();
        }
        const bool written = RollCall(failure).answer_of(0).empty();
        if (!failure.empty()) {
            throw std::runtime_error(failure);
        }
        return written;
    }

    bool conclude(const JobVerdict& verdict) const {
        fmt::print("{}", verdict.summary);
        write_report(verdict.summary + verdict.details);
        fmt::print("The report is in {}\n", report_);
        return verdict.passed;
    }

    std::string report_ = "trunkline-selftest.txt";
    std::string only_;
    bool all_cases_ = false;
    uint64_t timeout_ = 60;
};

}  // namespace
}  // namespace trunkline::tools::selftest

std::unique_ptr<trunkline::tools::Command> trunkline::tools::make_selftest_command() {
    return std::make_unique<selftest::SelftestCommand>();
}
