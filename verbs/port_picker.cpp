#include "verbs/port_picker.hpp"

#include <algorithm>
#include <map>

#include "core/base/text.hpp"

namespace tl::verbs {
namespace {

constexpr size_t kUsualRails = 2;

// A port that is slower than this is more likely a network for management or storage than a rail.
constexpr uint32_t kMostSlowdown = 2;

using Field = std::vector<const Candidate*>;

// Ports that serve a rank equally well, and how many of them it takes.
struct Tier {
    Field ports;
    size_t taken = 0;
};

// In rising order of the key, and each in the field's order.
template <typename Key>
std::vector<Field> split_by(const Field& field, Key key) {
    std::map<int64_t, Field> by_key;
    for (const Candidate* each : field) {
        by_key[key(*each)].push_back(each);
    }
    std::vector<Field> parts;
    parts.reserve(by_key.size());
    for (auto& [value, part] : by_key) {
        parts.push_back(std::move(part));
    }
    return parts;
}

// One port of each adapter comes before any second one, since those share their adapter's bus and its fate.
Field alternating_adapters(const Field& field) {
    std::map<std::string, int64_t> seen;
    Field order;
    for (const Field& part :
         split_by(field, [&](const Candidate& each) { return seen[each.facts.device]++; })) {
        order.insert(order.end(), part.begin(), part.end());
    }
    return order;
}

std::vector<Field> nearest_first(const Field& field, const Distance& distance) {
    if (field.front()->facts.device == field.back()->facts.device) {
        return {field};
    }
    return split_by(alternating_adapters(field),
                    [&](const Candidate& each) { return distance(each.facts.device); });
}

// The sum of the index's digits in base `turns`. A launcher may deal ranks to the sockets in turn, and a
// plain remainder would then be the same for all the ranks of a socket.
size_t turn_of(size_t index, size_t turns) {
    size_t sum = 0;
    for (; turns > 1 && index != 0; index /= turns) {
        sum += index % turns;
    }
    return sum % turns;
}

Field take_turn(const Tier& tier, uint32_t index) {
    Field taken;
    if (tier.taken != 0) {
        const size_t size = tier.ports.size();
        const size_t start = turn_of(index, (size + tier.taken - 1) / tier.taken) * tier.taken;
        for (size_t place = start; place < start + tier.taken; ++place) {
            taken.push_back(tier.ports[place % size]);
        }
    }
    return taken;
}

// Its datagrams have little or no room beside an address with several ports.
bool has_least_mtu(const Candidate& port) {
    return port.facts.attributes.active_mtu == IBV_MTU_256;
}

class PortPicker {
public:
    PortPicker(PortChoice& choice, std::optional<uint64_t> rails, const Placement& placement)
        : choice_(choice),
          placement_(placement),
          wanted_(rails.value_or(kUsualRails)),
          is_forced_(rails.has_value()) {}

    void pick();

private:
    std::vector<Field> fastest_first();
    void add_fastest(const Field& fastest);
    void add_slower(const Field& slower, const Candidate& fastest);
    bool shares_fabric(const Candidate& first, const Candidate& other) const;
    size_t offered() const;
    Field deal();

    PortChoice& choice_;
    const Placement& placement_;
    size_t wanted_;
    bool is_forced_;
    std::vector<Tier> tiers_;  // best first. Until they are dealt, only the rank's first port is taken
};

std::vector<Field> PortPicker::fastest_first() {
    Field usable;
    for (const Candidate& each : choice_.candidates) {
        if (each.unusable.empty()) {
            usable.push_back(&each);
        }
    }
    choice_.reason = "the only usable port";
    const auto by_address =
        split_by(usable, [](const Candidate& each) { return is_configured(each.gid) ? 0 : 1; });
    if (by_address.size() > 1) {
        choice_.reason = "the only usable port with a routable address";
        choice_.why_no_more =
            concat(by_address.back().front()->facts.name(), " has only a link-local address");
    }
    auto by_speed =
        split_by(by_address.front(), [](const Candidate& each) { return -int64_t{each.facts.megabits()}; });
    if (by_speed.size() > 1) {
        choice_.reason = "the fastest usable port";
    }
    if (!is_forced_ && !is_configured(by_address.front().front()->gid)) {
        wanted_ = 1;
    }
    return by_speed;
}

// Subnet managers that differ are only a hint, but to heed it costs no more than nearness.
bool PortPicker::shares_fabric(const Candidate& first, const Candidate& other) const {
    return &other == &first || (why_unreachable(first.address(), other.address()).empty() &&
                                first.facts.attributes.sm_lid == other.facts.attributes.sm_lid &&
                                placement_.joined(first, other));
}

// Of equally near ports, those on other fabrics make the better second rails: no rank has them as its first.
void PortPicker::add_fastest(const Field& fastest) {
    const Candidate& first = *fastest.front();
    const std::vector<Field> by_distance = nearest_first(fastest, placement_.distance);
    bool has_home = false;
    for (const Field& equals : by_distance) {
        if (has_home) {
            tiers_.push_back({equals});
            continue;
        }
        // Where the rank takes them all, it need not find out which of them could stand in for the first.
        const bool takes_all = equals.front() == &first && offered() + equals.size() <= wanted_;
        Field home;
        Field others;
        for (const Candidate* each : equals) {
            (takes_all || shares_fabric(first, *each) ? home : others).push_back(each);
        }
        tiers_.push_back({others});
        if (home.empty()) {
            continue;
        }
        has_home = true;
        tiers_.push_back({home, 1});
        if (&equals != &by_distance.front()) {
            choice_.reason = concat("since the nearer ", by_distance.front().front()->facts.name(),
                                    " may be on another fabric than ", first.facts.name());
        } else if (by_distance.size() > 1) {
            choice_.reason = "the nearest of the fastest usable ports";
        } else if (equals.size() > 1) {
            choice_.reason = "one of several equal ports";
        }
    }
}

void PortPicker::add_slower(const Field& slower, const Candidate& fastest) {
    const PortFacts& port = slower.front()->facts;
    if (!is_forced_ && port.megabits() * kMostSlowdown < fastest.facts.megabits()) {
        choice_.why_no_more = concat(port.name(), " is far slower; a number in TRUNKLINE_RAILS takes it too");
        return;
    }
    for (const Field& equals : nearest_first(slower, placement_.distance)) {
        tiers_.push_back({equals});
    }
}

size_t PortPicker::offered() const {
    size_t count = 0;
    for (const Tier& tier : tiers_) {
        count += tier.ports.size();
    }
    return count;
}

Field PortPicker::deal() {
    size_t left = wanted_ - 1;
    Field ports;
    for (Tier& tier : tiers_) {
        const bool is_home = tier.taken != 0;
        const size_t more = std::min(left, tier.ports.size() - tier.taken);
        tier.taken += more;
        left -= more;
        const Field taken = take_turn(tier, placement_.index);
        ports.insert(is_home ? ports.begin() : ports.end(), taken.begin(), taken.end());
    }
    return ports;
}

void PortPicker::pick() {
    const std::vector<Field> by_speed = fastest_first();
    add_fastest(by_speed.front());
    size_t next = 1;
    for (; next < by_speed.size() && offered() < wanted_; ++next) {
        add_slower(by_speed[next], *by_speed.front().front());
    }
    if (next < by_speed.size() || offered() > wanted_) {
        choice_.why_no_more = is_forced_ || wanted_ == kUsualRails
                                  ? concat("TRUNKLINE_RAILS allows ", wanted_)
                                  : "the others have only link-local addresses too";
    }
    const Field dealt = deal();
    for (const Candidate* each : dealt) {
        const Candidate* narrow = has_least_mtu(*dealt.front()) ? dealt.front() : each;
        if (each != dealt.front() && has_least_mtu(*narrow)) {
            choice_.why_no_more = concat(narrow->facts.name(), " has an MTU of only 256");
            continue;
        }
        choice_.chosen.push_back(static_cast<size_t>(each - choice_.candidates.data()));
    }
}

}  // namespace

void pick_ports(PortChoice& choice, std::optional<uint64_t> rails, const Placement& placement) {
    PortPicker(choice, rails, placement).pick();
}

}  // namespace tl::verbs
