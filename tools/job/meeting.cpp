#include "tools/job/meeting.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "api/site_settings.hpp"
#include "core/base/setting_syntax.hpp"
#include "os/process.hpp"
#include "tools/job/address_text.hpp"
#include "tools/job/channel.hpp"
#include "tools/job/children.hpp"
#include "tools/links.hpp"
#include "tools/process.hpp"
#include "tools/text.hpp"

namespace trunkline::tools {
namespace {

constexpr uint32_t kClient = 0;
constexpr uint32_t kServer = 1;

void greet(const Channel& channel, const std::string& command) {
    const std::string greeting = "trunkline " + command;
    channel.send(greeting);
    if (const std::string answer = channel.receive(); answer != greeting) {
        throw std::runtime_error(
            fmt::format("the other side runs '{:.40}', not '{}'", printable(answer), greeting));
    }
}

// So that a server which cannot work says so before it waits for a client.
void try_endpoint(trunkline::Options options) {
    options.settings["log"] = "none";
    options.settings["stats"] = "";
    Endpoint::create(Rank{0}, 1, options);
}

// That address is known to reach the other side, and no other network has been named.
void keep_tcp_beside(const Channel& channel) {
    const std::optional<tl::os::IpAddress> own = channel.own_address();
    if (own && !tl::os::is_link_local(*own) &&
        tl::parse_settings(tl::read_site_settings().values).tcp_interfaces.empty()) {
        const std::string subnet =
            fmt::format("{}/{}", tl::os::ip_text(*own), tl::os::is_ipv4(*own) ? 32 : 128);
        set_variable("TRUNKLINE_TCP_INTERFACES", tl::os::is_loopback(*own) ? "lo" : subnet);
    }
}

// The organiser hands out the job's key, collects the visitors' addresses, and gives each of them all the
// others.
void welcome(Endpoint& endpoint, uint64_t job_key, std::span<const Channel> visitors) {
    std::vector<std::string> addresses{address_text(endpoint.address())};
    for (const Channel& visitor : visitors) {
        visitor.send(std::to_string(job_key));
    }
    for (const Channel& visitor : visitors) {
        add_peer_at(endpoint, addresses.emplace_back(visitor.receive()));
    }
    for (const Channel& visitor : visitors) {
        for (const std::string& address : addresses) {
            visitor.send(address);
        }
    }
}

uint64_t receive_job_key(const Channel& organiser) {
    return tl::parse_number(organiser.receive(), 0, UINT64_MAX);
}

Endpoint visit(const Channel& organiser, uint32_t rank, uint32_t job_size,
               const trunkline::Options& options) {
    Endpoint endpoint = Endpoint::create(Rank{rank}, job_size, options);
    organiser.send(address_text(endpoint.address()));
    for (uint32_t count = 0; count < job_size; ++count) {
        add_peer_at(endpoint, organiser.receive());
    }
    return endpoint;
}

// A peer says nothing of a failure that began elsewhere.
bool run_peer(const Meeting& meeting, const Channel& organiser, uint32_t rank, uint32_t job_size,
              const Meeting::Work& work) noexcept {
    std::optional<uint64_t> job_key;
    try {
        job_key = receive_job_key(organiser);
        Participant member(visit(organiser, rank, job_size, meeting.endpoint_options(*job_key)));
        work(member);
        return true;
    } catch (const SharedFailure&) {
        return false;
    } catch (const std::exception& failure) {
        const auto* error = dynamic_cast<const Error*>(&failure);
        if (job_key && (error == nullptr || error->status() != Status::peer_gone)) {
            std::fprintf(stderr, "rank %u: %s\n", rank, failure.what());
        }
        return false;
    }
}

// A Slurm step of several tasks counts even without PMIx, so that joining can say what is missing.
bool has_launcher() {
    return get_variable("PMIX_NAMESPACE") || get_variable("SLURM_STEP_NUM_TASKS").value_or("1") != "1";
}

}  // namespace

void Meeting::declare(Options& options) {
    options.option("--link", &links_, "The links to use, from shm, xrc, rc, ud and tcp, as TRUNKLINE_LINKS");
    options.option("--listen", &listen_,
                   "Be the server, at [HOST:]PORT. HOST is 127.0.0.1 unless named; port 0 is any free one");
    options.option("--connect", &connect_, "Be the client of the server at [HOST:]PORT");
}

void Meeting::validate() const {
    if (is_server() && is_client()) {
        throw std::runtime_error("--listen and --connect exclude each other");
    }
    for (const std::string& link : links_) {
        if (std::ranges::find(kLinks, tl::normalized(link)) == kLinks.end()) {
            throw std::runtime_error(
                fmt::format("--link: '{}' is none of {}", link, fmt::join(kLinks, ", ")));
        }
    }
}

bool Meeting::starts_own_peers() const {
    return !is_server() && !is_client() && !has_launcher();
}

trunkline::Options Meeting::endpoint_options(uint64_t job_key) const {
    trunkline::Options options{.job_key = job_key, .one_host = starts_own_peers()};
    if (!links_.empty()) {
        options.settings["links"] = fmt::format("{}", fmt::join(links_, ","));
    }
    return options;
}

void Meeting::run(uint32_t own_ranks, const Work& work) const {
    if (is_server()) {
        const uint64_t job_key = tl::os::random_word();
        try_endpoint(endpoint_options());
        const Channel client = Channel::accept_at(listen_);
        greet(client, command_);
        keep_tcp_beside(client);
        Participant member(Endpoint::create(Rank{kServer}, 2, endpoint_options(job_key)));
        welcome(member.endpoint(), job_key, {&client, 1});
        work(member);
    } else if (is_client()) {
        const Channel server = Channel::connect_to(connect_);
        greet(server, command_);
        keep_tcp_beside(server);
        Participant member(visit(server, kClient, 2, endpoint_options(receive_job_key(server))));
        work(member);
    } else if (has_launcher()) {
        Participant member(Endpoint::join(endpoint_options()));
        work(member);
    } else {
        run_with_own_peers(own_ranks, work);
    }
}

void Meeting::run_with_own_peers(uint32_t ranks, const Work& work) const {
    // Declared first, so that the channels and the endpoint have closed when it waits: no child is left
    // waiting for this process.
    Children children;
    {
        std::vector<Channel> visitors;
        for (uint32_t rank = 1; rank < ranks; ++rank) {
            auto ends = Channel::make_pair();
            visitors.push_back(std::move(ends.first));
            children.start([&] {
                visitors.clear();
                return run_peer(*this, ends.second, rank, ranks, work);
            });
        }
        const uint64_t job_key = tl::os::random_word();
        Participant member(Endpoint::create(Rank{0}, ranks, endpoint_options(job_key)));
        welcome(member.endpoint(), job_key, visitors);
        work(member);
    }
    if (!children.all_succeed()) {
        throw std::runtime_error("a peer failed");
    }
}

}  // namespace trunkline::tools
