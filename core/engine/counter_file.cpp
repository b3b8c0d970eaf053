#include "core/engine/counter_file.hpp"

#include <algorithm>

#include "os/file.hpp"

namespace tl {
namespace {

constexpr size_t kBusiestPeers = 8;

}  // namespace

CounterFile::CounterFile(LinkHost& host, const PeerTable& peers, Instant now)
    : host_(host),
      peers_(peers),
      heading_{.rank = host.own_address().rank, .job_size = peers.job_size(), .host = os::host_name()} {
    // Not its incarnation, which is most of its TCP secret.
    const Address& own = host.own_address();
    name_ =
        own.has_job() ? concat("rank-", number(own.rank)) : concat("endpoint-", hex_text(os::random_word()));
    const Settings& settings = host.settings();
    if (!settings.stats.empty() && settings.stats_interval != Duration::zero()) {
        next_write_ = now + settings.stats_interval;
    }
}

void CounterFile::set_place(std::string node, std::string port) {
    heading_.node = node.empty() ? heading_.host : std::move(node);
    heading_.port = std::move(port);
}

std::string CounterFile::contents() const {
    CounterFileHeading heading = heading_;
    auto& busiest = heading.busiest_peers;
    for (const Peer& peer : peers_.contacted()) {
        if (peer.bytes_started != 0 && peer.rank != heading.rank && peers_.in_range(peer.rank)) {
            busiest.push_back({peer.rank, peer.bytes_started});
        }
    }
    std::ranges::sort(busiest, std::greater(), &PeerTraffic::bytes);
    busiest.resize(std::min(busiest.size(), kBusiestPeers));
    return counters_json(host_.counters(), host_.budgets(), heading);
}

void CounterFile::write() const noexcept {
    const std::string& folder = host_.settings().stats;
    if (folder.empty()) {
        return;
    }
    try {
        os::replace_file(concat(folder, "/", name_, ".json"), contents());
    } catch (const std::exception& error) {
        host_.log().warn("TRUNKLINE_STATS: ", error.what());
    }
}

void CounterFile::on_timer(Instant now) noexcept {
    if (now >= next_write_) {
        next_write_ = now + host_.settings().stats_interval;
        write();
    }
}

}  // namespace tl
