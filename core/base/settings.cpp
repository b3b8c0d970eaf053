#include "core/base/settings.hpp"

#include <algorithm>
#include <cctype>

#include "core/base/setting_syntax.hpp"
#include "os/ip_address.hpp"

namespace tl {
namespace {

constexpr std::string_view kPrefix = "TRUNKLINE_";

using Text = std::string_view;

struct SettingRow {
    SettingInfo info;
    void (*store)(Settings&, Text);
};

bool is_auto(Text text) {
    return normalized(text) == "auto";
}

template <auto Field, uint64_t Least, uint64_t Most>
void store_number(Settings& settings, Text text) {
    settings.*Field = parse_number(text, Least, Most);
}

template <auto Field, auto Parse>
void store(Settings& settings, Text text) {
    settings.*Field = Parse(text);
}

template <uint64_t Least, uint64_t Most>
std::optional<uint64_t> parse_number_or_auto(Text text) {
    return is_auto(text) ? std::nullopt : std::optional(parse_number(text, Least, Most));
}

std::optional<uint64_t> parse_size_or_auto(Text text) {
    return is_auto(text) ? std::nullopt : std::optional(parse_size(text));
}

uint64_t parse_buffered_size(Text text) {
    const uint64_t size = parse_size(text);
    if (size > Settings::kMostBuffered) {
        throw std::invalid_argument("a size of at most 64K");
    }
    return size;
}

std::optional<bool> parse_switch_or_auto(Text text) {
    return is_auto(text) ? std::nullopt : std::optional(parse_switch(text));
}

Duration parse_timeout(Text text) {
    const Duration timeout = parse_duration(text);
    if (timeout < std::chrono::seconds(1)) {
        throw std::invalid_argument("a time of at least 1s");
    }
    return timeout;
}

std::vector<std::string> parse_list_or_auto(Text text) {
    return is_auto(text) ? std::vector<std::string>() : parse_list(text);
}

// Numbers come out in decimal, however they were written.
std::string parse_gid(Text text) {
    constexpr const char* kExpected = "an index from 0 to 255, or a subnet such as 10.1.0.0/16 or fd00::/64";
    if (is_auto(text)) {
        return {};
    }
    const std::string plain = normalized(text);
    const size_t slash = plain.find('/');
    const size_t number_at = slash == std::string::npos ? 0 : slash + 1;
    std::string gid = plain.substr(0, number_at);
    try {
        append(gid, parse_number(Text(plain).substr(number_at), 0, UINT8_MAX));
    } catch (const std::invalid_argument&) {
        throw std::invalid_argument(kExpected);
    }
    if (slash != std::string::npos && !os::parse_subnet(gid)) {
        throw std::invalid_argument(kExpected);
    }
    return gid;
}

std::vector<std::string> parse_interfaces(Text text) {
    std::vector<std::string> items = parse_list_or_auto(text);
    for (const std::string& item : items) {
        const std::string plain = item.substr(is_positive(item) ? 0 : 1);
        const bool is_name = !plain.empty() && plain.find_first_of("/ ") == std::string::npos;
        if (os::parse_ip_address(plain) || (!is_name && !os::parse_subnet(plain))) {
            throw std::invalid_argument(
                "a list of names such as eth0, and subnets such as 10.1.0.0/16 or fd00::/64");
        }
    }
    return items;
}

PortRange parse_ports(Text text) {
    if (is_auto(text)) {
        return {};
    }
    const size_t dash = text.find('-');
    try {
        const uint64_t first = parse_number(text.substr(0, dash), 1, UINT16_MAX);
        const uint64_t last =
            dash == Text::npos ? first : parse_number(text.substr(dash + 1), first, UINT16_MAX);
        return {static_cast<uint16_t>(first), static_cast<uint16_t>(last)};
    } catch (const std::invalid_argument&) {
        throw std::invalid_argument("a rising range of ports from 1 to 65535, such as 50000-50255");
    }
}

LogLevel parse_level(Text text) {
    constexpr std::array<Text, 4> kLevels{"none", "warn", "info", "debug"};
    const auto* level = std::ranges::find(kLevels, normalized(text));
    if (level == kLevels.end()) {
        throw std::invalid_argument("none, warn, info or debug");
    }
    return static_cast<LogLevel>(level - kLevels.begin());
}

uint64_t parse_join_key(Text text) {
    return text.empty() ? 0 : fingerprint(text) | 1;
}

std::string parse_path(Text text) {
    return std::string(text);
}

void store_links(Settings& settings, Text text) {
    settings.links = {};
    settings.links_chosen = !is_auto(text);
    const auto names = parse_list(settings.links_chosen ? text : "shm,xrc,rc,ud,tcp");
    for (const std::string& name : names) {
        const auto* known = std::ranges::find(kLinkNames, name);
        if (known == kLinkNames.end() || name == "self") {
            throw std::invalid_argument("a list of shm, xrc, rc, ud and tcp");
        }
        settings.links.add(static_cast<LinkKind>(known - kLinkNames.begin()));
    }
    if (names.empty()) {
        throw std::invalid_argument("a list of shm, xrc, rc, ud and tcp");
    }
}

void store_eager_buffer_to(Settings& settings, Text text) {
    settings.eager_buffer_to_chosen = !is_auto(text);
    settings.eager_buffer_to = settings.eager_buffer_to_chosen ? parse_buffered_size(text) : 0;
}

constexpr auto kTable = std::to_array<SettingRow>({
    {{"links", "auto",
      "The links that may carry messages, from shm, xrc, rc, ud and tcp. auto is all that work."},
     store_links},
    {{"devices", "auto",
      "Ports to use, as mlx5_0 or mlx5_0:1, or to avoid, as ^mlx5_1. auto is the reachable, then the "
      "fastest, "
      "then the nearest."},
     store<&Settings::devices, parse_list_or_auto>},
    {{"rails", "auto",
      "The most ports that carry an endpoint's data at once, from 1 to 4. auto is two, unless the second is "
      "far slower."},
     store<&Settings::rails, parse_number_or_auto<1, kMostPorts>>},
    {{"gid", "auto",
      "The port's GID, by index or by subnet (10.1.0.0/16). auto prefers a routable RoCE v2 one."},
     store<&Settings::gid, parse_gid>},
    {{"pkey", "auto",
      "The partition, by value (0x8001). auto is the first of which the port is a full member."},
     store<&Settings::pkey, parse_number_or_auto<1, UINT16_MAX>>},
    {{"sl", "0", "The service level, 0 to 15."}, store_number<&Settings::service_level, 0, 15>},
    {{"traffic_class", "auto",
      "The RoCE traffic class, 0 to 255. On RoCE v2, auto is the port's own, or else 106; elsewhere it is "
      "0."},
     store<&Settings::traffic_class, parse_number_or_auto<0, UINT8_MAX>>},
    {{"fabric_timeout", "18", "The adapter waits 4.096 us times 2 to this power for an acknowledgement."},
     store_number<&Settings::fabric_timeout, 1, 31>},
    {{"fabric_retries", "6", "How often the adapter resends before a queue pair breaks, 0 to 7."},
     store_number<&Settings::fabric_retries, 0, 7>},
    {{"relaxed_ordering", "auto",
      "Register bulk data with PCIe relaxed ordering: on or off. auto is on for AMD's server processors."},
     store<&Settings::relaxed_ordering, parse_switch_or_auto>},
    {{"on_demand_paging", "off",
      "Cache registrations of memory that cannot be watched, by letting the adapter page it on demand."},
     store<&Settings::on_demand_paging, parse_switch>},
    {{"mlx5_direct", "on", "On mlx5, write WQEs and read CQEs without libmlx5: on or off."},
     store<&Settings::mlx5_direct, parse_switch>},
    {{"tcp_interfaces", "auto",
      "Where the tcp link listens: interfaces or subnets, as eth0 or 10.1.0.0/16, or those to avoid, as "
      "^eth1. auto prefers the default route's."},
     store<&Settings::tcp_interfaces, parse_interfaces>},
    {{"tcp_ports", "auto", "The ports at which the tcp link may listen, as 50000-50255. auto is any."},
     store<&Settings::tcp_ports, parse_ports>},
    {{"tcp_budget", "auto",
      "The most TCP connections of an endpoint. auto is half of ulimit -n, and at most 4096."},
     store<&Settings::tcp_budget, parse_number_or_auto<1, 1U << 24>>},
    {{"qp_budget", "256", "The most trunks and RC pairs of an endpoint."},
     store_number<&Settings::qp_budget, 1, 1U << 24>},
    {{"incoming_budget", "4096", "The most XRC targets that an endpoint holds open for its senders."},
     store_number<&Settings::incoming_budget, 1, 1U << 24>},
    {{"unexpected_budget", "32M",
      "The most memory for unexpected eager messages, bookkeeping included. Unless it is set, it grows to "
      "end a deadlock."},
     store<&Settings::unexpected_budget, parse_size>},
    {{"pinned_budget", "auto",
      "The most memory that the library pins for itself. auto fits the memlock limit."},
     store<&Settings::pinned_budget, parse_size_or_auto>},
    {{"registration_budget", "auto",
      "The most of the caller's memory that stays registered for transfers. auto fits the memlock limit."},
     store<&Settings::registration_budget, parse_size_or_auto>},
    {{"eager_buffer_from", "8193", "The shortest message that goes through a busy peer's eager buffer."},
     store<&Settings::eager_buffer_from, parse_buffered_size>},
    {{"eager_buffer_to", "auto",
      "The longest such message, at most 64K. 0 turns eager buffers off. auto is 32K if the shortest is set, "
      "and else 0."},
     store_eager_buffer_to},
    {{"peer_timeout", "10m", "How long a host may stay silent before its ranks count as unreachable."},
     store<&Settings::peer_timeout, parse_timeout>},
    {{"close_timeout", "0",
      "How long closing waits for silent peers to take the last messages. 0 is until they are lost."},
     store<&Settings::close_timeout, parse_duration>},
    {{"service_delay", "3ms",
      "How long the caller may be away before the service thread takes over. 0 is never."},
     store<&Settings::service_delay, parse_duration>},
    {{"stall_report", "0", "Print the pending operations when nothing has moved for this long. 0 is never."},
     store<&Settings::stall_report, parse_duration>},
    {{"join_key", "",
      "Any text. Endpoints that have the same admit each other as guests, whatever their jobs. Without one, "
      "an endpoint admits only its own job."},
     store<&Settings::join_key, parse_join_key>},
    {{"log", "warn", "What goes to standard error: none, warn, info (what is chosen and why) or debug."},
     store<&Settings::log, parse_level>},
    {{"stats", "",
      "A folder in which each endpoint writes rank-R.json when it closes. {job} and {step} stand for the "
      "job's ids."},
     store<&Settings::stats, parse_path>},
    {{"stats_interval", "0", "Also write the counter file this often. 0 is only on closing."},
     store<&Settings::stats_interval, parse_duration>},
});

// These name the settings file, and set up the software adapter.
constexpr std::array<Text, 2> kOtherVariables{"config", "softdev"};

bool is_other_variable(Text name) {
    return std::ranges::find(kOtherVariables, name) != kOtherVariables.end();
}

const SettingRow* find_row(const std::string& name) {
    const auto* row =
        std::ranges::find_if(kTable, [&](const SettingRow& each) { return name == each.info.name; });
    return row == kTable.end() ? nullptr : row;
}

std::string no_such_setting(Text written, const std::string& name) {
    if (is_other_variable(name)) {
        return concat(written, " can be set only in the environment");
    }
    const auto distance = [&](Text other) { return edit_distance(name, other); };
    Text nearest = std::ranges::min(kOtherVariables, {}, distance);
    for (const SettingRow& row : kTable) {
        nearest = std::ranges::min(nearest, Text(row.info.name), {}, distance);
    }
    return concat(written, " is not a setting; the nearest is ", variable_name(nearest));
}

}  // namespace

std::string variable_name(Text name) {
    std::string variable(kPrefix);
    for (const char letter : name) {
        variable += static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
    }
    return variable;
}

const SettingInfo* setting_at(size_t index) noexcept {
    return index < kTable.size() ? &kTable[index].info : nullptr;
}

Settings parse_settings(std::span<const SettingValue> values) {
    Settings settings;
    for (const SettingRow& row : kTable) {
        row.store(settings, row.info.default_value);
    }
    bool wants_eager_buffers = false;
    for (const auto& [written, value, place] : values) {
        const std::string name = normalized(written);
        const std::string where = place.empty() ? "" : place + ": ";
        const SettingRow* row = find_row(name);
        if (row == nullptr) {
            throw Error(Status::bad_setting, where + no_such_setting(variable_name(name), name));
        }
        try {
            row->store(settings, value.empty() ? row->info.default_value : value);
            if (name == "unexpected_budget") {
                settings.unexpected_budget_chosen = !value.empty();
            } else if (name == "eager_buffer_from") {
                wants_eager_buffers = !value.empty();
            }
        } catch (const std::invalid_argument& expected) {
            throw Error(Status::bad_setting, concat(where, variable_name(name), " is '", value,
                                                    "', but must be ", expected.what()));
        }
    }
    if (wants_eager_buffers && !settings.eager_buffer_to_chosen) {
        settings.eager_buffer_to = Settings::kUsuallyBuffered;
    }
    return settings;
}

std::vector<SettingValue> settings_in(const char* const* environment, std::vector<std::string>& warnings) {
    std::vector<SettingValue> values;
    for (; environment != nullptr && *environment != nullptr; ++environment) {
        const Text entry = *environment;
        const size_t equals = entry.find('=');
        if (!entry.starts_with(kPrefix) || equals == Text::npos) {
            continue;
        }
        const Text variable = entry.substr(0, equals);
        const std::string name = normalized(variable.substr(kPrefix.size()));
        if (find_row(name) != nullptr) {
            values.push_back({name, std::string(entry.substr(equals + 1))});
        } else if (!is_other_variable(name)) {
            warnings.push_back(no_such_setting(variable, name));
        }
    }
    return values;
}

}  // namespace tl
