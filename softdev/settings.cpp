#include "softdev/settings.hpp"

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <variant>

namespace softdev {
namespace {

struct Number {
    uint64_t Settings::*field;
    uint64_t least;
    uint64_t most;
};

struct Key {
    std::string_view name;
    std::variant<Number, bool Settings::*, double Settings::*, std::string Settings::*, Driver Settings::*,
                 std::vector<PlannedFailure> Settings::*>
        value;
    bool is_fault;
    std::string_view help;
};

using S = Settings;
constexpr uint64_t kMinuteInMicroseconds = 60'000'000;
constexpr uint64_t kMinuteInMilliseconds = 60'000;
constexpr uint64_t kLargestFigure = 100'000'000;

constexpr Key kKeys[] = {
    {"driver", &S::driver, false, "own, or mlx5: a ConnectX below the system's libibverbs and libmlx5"},
    {"ioctl", &S::ioctl, false, "under mlx5, the kernel has ioctl methods; 0 leaves only write"},
    {"adapters", Number{&S::adapters, 0, 2}, false, "adapters on each host"},
    {"ports", Number{&S::ports, 1, 2}, false, "ports on each adapter"},
    {"down_port", Number{&S::down_port, 0, 2}, false, "the port that is down; 0 for none"},
    {"second_lanes", Number{&S::second_lanes, 1, kFullLanes}, false, "the second adapter's width: 1, 2 or 4"},
    {"roce", &S::roce, false, "Ethernet ports, with GIDs and no LID"},
    {"gid_index", Number{&S::gid_index, 0, kGidTableLength - 1}, false, "where RoCE's routable GID is"},
    {"partitions", &S::partitions, false, "several partitions, at indexes that differ between hosts"},
    {"limited_first", &S::limited_first, false, "index 0 holds a limited membership, and a full one follows"},
    {"split_fabrics", &S::split_fabrics, false, "each adapter of a host is on a fabric of its own"},
    {"traffic_class", Number{&S::traffic_class, 0, kUnlimited}, false,
     "under mlx5, the port's class in sysfs"},
    {"copy_on_fork", &S::copy_on_fork, false, "the kernel copies pinned pages at a fork"},
    {"odp", &S::odp, false, "the device has on-demand paging"},
    {"xrc", &S::xrc, false, "the device has XRC"},
    {"open_qp", &S::open_qp, false, "the device has ibv_open_qp"},
    {"open_first", &S::open_first, false, "polling a receive from an unopened target fails"},
    {"atomics", &S::atomics, false, "the device has atomics"},
    {"mtu", Number{&S::mtu, 256, 4096}, false, "the ports' active MTU, a power of two"},
    {"max_message", Number{&S::max_message, 1, uint64_t{1} << 31}, false, "the largest message"},
    {"max_inline", Number{&S::max_inline, 0, 4096}, false, "most inline bytes"},
    {"granted_inline", Number{&S::granted_inline, 0, kUnlimited}, false,
     "a larger inline size is silently cut to this"},
    {"max_sge", Number{&S::max_sge, 1, kMaxSge}, false, "most entries in a scatter or gather list"},
    {"max_qp_wr", Number{&S::max_qp_wr, 1, 32768}, false, "the deepest send or receive queue"},
    {"max_srq_wr", Number{&S::max_srq_wr, 1, 32767}, false, "the deepest SRQ"},
    {"max_cqe", Number{&S::max_cqe, 1, (uint64_t{1} << 22) - 1}, false, "the deepest CQ"},
    {"pin", &S::pin, false, "registering makes every page resident"},
    {"seed", Number{&S::seed, 0, kUnlimited}, false, "the seed of every random choice"},
    {"fail_create", Number{&S::fail_create, 0, kUnlimited}, false, "the process's n-th creation call fails"},
    {"fail_adapter", &S::fail_adapter, false,
     "HOST:ADAPTER@REQUEST[+MS]: it fails then, and is back after MS"},
    {"census", &S::census, false, "a folder for each process's counts, as JSON"},
    {"dilation", Number{&S::dilation, 1, kMaxDilation}, false,
     "a model runs this many times slower than life"},
    {"cycle_counter", &S::cycle_counter, false, "rdtsc counts the model's nanoseconds; takes SIGSEGV"},
    {"one_way_ns", Number{&S::one_way_ns, 0, kLargestFigure}, false, "the model's time from port to port"},
    {"port_mb_s", Number{&S::port_mb_s, 1, kLargestFigure}, false, "a port's rate, each way"},
    {"request_ns", Number{&S::request_ns, 0, kLargestFigure}, false, "a queue pair's time for each request"},
    {"fetch_ns", Number{&S::fetch_ns, 0, kLargestFigure}, false, "the wait for data that is not inline"},
    {"register_ns", Number{&S::register_ns, 0, kLargestFigure}, false, "the time to register memory"},
    {"page_ns", Number{&S::page_ns, 0, kLargestFigure}, false, "and more for each page"},
    {"connect_us", Number{&S::connect_us, 0, kLargestFigure}, false,
     "the time to make and connect a queue pair"},
    {"copy_mb_s", Number{&S::copy_mb_s, 1, kLargestFigure}, false, "the rate of memcpy"},
    {"max_qp", Number{&S::max_qp, 0, kUnlimited}, true, "most QPs in a context, whatever is advertised"},
    {"memlock", Number{&S::memlock, 0, kUnlimited}, true, "most pinned bytes in a process"},
    {"late", &S::late, true, "requests run after the post; 0 runs them inside it"},
    {"delay_us", Number{&S::delay_us, 0, kMinuteInMicroseconds}, true, "least time from post to execution"},
    {"ud_loss", &S::ud_loss, true, "chance that a datagram is lost"},
    {"ud_reorder", &S::ud_reorder, true, "chance that later datagrams overtake one"},
    {"ud_duplicate", &S::ud_duplicate, true, "chance that a datagram arrives twice"},
    {"ud_error", &S::ud_error, true, "chance that a datagram's send fails, and leaves its queue pair in SQE"},
    {"no_neighbour", &S::no_neighbour, true, "on RoCE, chance that resolving a neighbour fails"},
    {"neighbour_ms", Number{&S::neighbour_ms, 0, kMinuteInMilliseconds}, true,
     "how long such a failure blocks"},
    {"break_qp", &S::break_qp, true, "chance that a request breaks its RC or XRC queue pair"},
    {"corrupt", &S::corrupt, true, "chance that one bit of a payload flips, unreported"},
    {"verbose", &S::verbose, true, "explain each refusal and failure on standard error"},
};

struct Profile {
    std::string_view name;
    std::string_view keys;
};

constexpr Profile kProfiles[] = {
    {"default", ""},
    {"no-xrc", "xrc=0"},
    {"no-open-qp", "open_qp=0"},
    {"open-first", "open_first=1"},
    {"roce", "roce=1,mtu=1024"},
    {"infiniband", "roce=0,partitions=1"},
    {"port-down", "ports=2,down_port=1"},
    {"two-adapters", "adapters=2"},
    {"two-fabrics", "adapters=2,split_fabrics=1"},
    {"limited-first", "roce=0,partitions=1,limited_first=1"},
    {"lost-neighbours", "roce=1,mtu=1024,no_neighbour=0.2"},
    {"no-inline", "granted_inline=0"},
    {"clamped-inline", "granted_inline=32"},
    {"small", "max_qp_wr=16,max_srq_wr=63,max_cqe=255,max_inline=32,max_sge=2,mtu=1024,max_message=1M"},
};

constexpr std::string_view kEveryModel =
    "request_ns=70,fetch_ns=400,register_ns=30000,page_ns=100,copy_mb_s=12000";
constexpr Profile kModels[] = {
    {"ndr", "roce=0,one_way_ns=1000,port_mb_s=48000,connect_us=1000"},
    {"roce100", "roce=1,one_way_ns=4000,port_mb_s=12000,connect_us=1500"},
};

std::string model_keys(const Profile& model) {
    return std::string(model.keys) + "," + std::string(kEveryModel);
}

std::string_view trim(std::string_view text) {
    const size_t first = text.find_first_not_of(" \t");
    if (first == std::string_view::npos) {
        return {};
    }
    return text.substr(first, text.find_last_not_of(" \t") - first + 1);
}

std::string lower(std::string_view text) {
    std::string result(text);
    for (char& letter : result) {
        letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
    return result;
}

template <typename Rows>
std::string names_of(const Rows& rows) {
    std::string names;
    for (const auto& row : rows) {
        names += names.empty() ? "" : ", ";
        names += row.name;
    }
    return names;
}

// Takes 64, 64k, 64KiB and 64 MB; every multiple is binary.
bool parse_number(std::string_view text, uint64_t& number) {
    const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc{}) {
        return false;
    }
    const std::string unit = lower(trim(text.substr(rest - text.data())));
    if (unit.empty() || unit == "b") {
        return true;
    }
    const size_t power = std::string_view("kmgt").find(unit[0]);
    const std::string ending = unit.substr(1);
    if (power == std::string_view::npos || !(ending.empty() || ending == "b" || ending == "ib")) {
        return false;
    }
    return !__builtin_mul_overflow(number, uint64_t{1024} << (10 * power), &number);
}

// Each of these returns what it expected, if the text is not that.
std::string assign(const Number& number, std::string_view text, Settings& settings) {
    uint64_t& value = settings.*number.field;
    if (number.most == kUnlimited && lower(text) == "none") {
        value = kUnlimited;
        return {};
    }
    if (parse_number(text, value) && value >= number.least && value <= number.most) {
        return {};
    }
    if (number.most == kUnlimited) {
        return "a whole number, such as 8 or 64K";
    }
    return "a whole number from " + std::to_string(number.least) + " to " + std::to_string(number.most);
}

std::string assign(bool Settings::*field, std::string_view text, Settings& settings) {
    settings.*field = text == "1";
    return text == "0" || text == "1" ? "" : "0 or 1";
}

std::string assign(double Settings::*field, std::string_view text, Settings& settings) {
    double& value = settings.*field;
    const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    const bool whole = error == std::errc{} && rest == text.data() + text.size();
    return whole && value >= 0 && value <= 1 ? "" : "a chance from 0 to 1";
}

std::string assign(std::string Settings::*field, std::string_view text, Settings& settings) {
    settings.*field = text;
    return text.empty() ? "a path" : "";
}

std::string assign(Driver Settings::*field, std::string_view text, Settings& settings) {
    const std::string name = lower(text);
    settings.*field = name == "mlx5" ? Driver::kMlx5 : Driver::kOwn;
    return name == "mlx5" || name == "own" ? "" : "own or mlx5";
}

// Removes the last `mark` and what follows it from the text, and returns the latter.
std::optional<std::string_view> split_off(std::string_view& text, char mark) {
    const size_t place = text.rfind(mark);
    if (place == std::string_view::npos) {
        return std::nullopt;
    }
    const std::string_view rest = trim(text.substr(place + 1));
    text = trim(text.substr(0, place));
    return rest;
}

std::optional<PlannedFailure> parse_failure(std::string_view text) {
    std::string_view times = split_off(text, '@').value_or("");
    const std::optional<std::string_view> outage = split_off(times, '+');
    const std::string_view adapter = split_off(text, ':').value_or("");
    PlannedFailure plan;
    if (text.empty() || !parse_number(times, plan.request) || plan.request == 0) {
        return std::nullopt;
    }
    if (text != "*") {
        plan.host = text;
    }
    if (adapter != "*" && (!parse_number(adapter, plan.adapter.emplace()) || *plan.adapter > 1)) {
        return std::nullopt;
    }
    if (outage && (!parse_number(*outage, plan.outage_ms.emplace()) || *plan.outage_ms > kLargestFigure)) {
        return std::nullopt;
    }
    return plan;
}

std::string assign(std::vector<PlannedFailure> Settings::*field, std::string_view text, Settings& settings) {
    const std::optional<PlannedFailure> plan = parse_failure(text);
    if (!plan) {
        return "a host or *, an adapter (0, 1 or *), a request from 1 and perhaps milliseconds, as in "
               "node1:0@5000 or *:1@5000+2000";
    }
    (settings.*field).push_back(*plan);
    return {};
}

std::string apply_profile(std::string_view text, Settings& settings) {
    std::string name = lower(text);
    std::replace(name.begin(), name.end(), '_', '-');
    for (const Profile& profile : kProfiles) {
        if (profile.name == name) {
            return apply_settings(profile.keys, Keys::kAll, settings);
        }
    }
    return "unknown profile '" + std::string(text) + "'; the profiles are " + names_of(kProfiles);
}

std::string apply_model(std::string_view text, Settings& settings) {
    for (const Profile& model : kModels) {
        if (model.name == lower(text)) {
            settings.timed = true;
            return apply_settings(model_keys(model), Keys::kAll, settings);
        }
    }
    return "unknown model '" + std::string(text) + "'; the models are " + names_of(kModels);
}

std::string apply_item(std::string_view item, Keys allowed, Settings& settings) {
    const size_t equals = item.find('=');
    if (equals == std::string_view::npos) {
        return "'" + std::string(item) + "' is not of the form key=value";
    }
    const std::string name = lower(trim(item.substr(0, equals)));
    const std::string_view text = trim(item.substr(equals + 1));
    const Key* key =
        std::find_if(std::begin(kKeys), std::end(kKeys), [&](const Key& row) { return row.name == name; });
    const bool is_preset = name == "profile" || name == "model";
    if (!is_preset && key == std::end(kKeys)) {
        return "unknown key '" + name + "'; the keys are profile, model, " + names_of(kKeys);
    }
    if (allowed == Keys::kFaultsOnly && (is_preset || !key->is_fault)) {
        return "'" + name + "' cannot change while a device is open";
    }
    if (is_preset) {
        return name == "model" ? apply_model(text, settings) : apply_profile(text, settings);
    }
    std::string expected = std::visit([&](auto field) { return assign(field, text, settings); }, key->value);
    if (expected.empty() && !std::has_single_bit(settings.mtu)) {
        expected = "256, 512, 1024, 2048 or 4096";
    }
    if (expected.empty() && !std::has_single_bit(settings.second_lanes)) {
        expected = "1, 2 or 4";
    }
    return expected.empty() ? "" : name + "=" + std::string(text) + ": expected " + expected;
}

std::string help_line(std::string_view name, std::string_view text) {
    constexpr size_t kTextColumn = 19;
    std::string line = "  " + std::string(name);
    line.resize(kTextColumn, ' ');
    return line + std::string(text) + "\n";
}

}  // namespace

std::string apply_settings(std::string_view text, Keys allowed, Settings& settings) {
    Settings changed = settings;
    while (!text.empty()) {
        const size_t comma = std::min(text.find(','), text.size());
        const std::string_view item = trim(text.substr(0, comma));
        text.remove_prefix(std::min(comma + 1, text.size()));
        if (item.empty()) {
            continue;
        }
        if (std::string problem = apply_item(item, allowed, changed); !problem.empty()) {
            return problem;
        }
    }
    settings = changed;
    return {};
}

std::string describe_settings() {
    std::string text = "Keys of TRUNKLINE_SOFTDEV=key=value,...:\n";
    for (const Key& key : kKeys) {
        text += help_line(key.name, key.help);
    }
    text += "Values of the key 'profile':\n";
    for (const Profile& profile : kProfiles) {
        text += help_line(profile.name, profile.keys.empty() ? "changes nothing" : profile.keys);
    }
    text += "Values of the key 'model', whose times are a model's and no network's:\n";
    for (const Profile& model : kModels) {
        text += help_line(model.name, model_keys(model));
    }
    return text;
}

}  // namespace softdev
