// The calls that make, describe and close an endpoint. No exception leaves them.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <system_error>
#include <type_traits>

#include "api/endpoint.hpp"
#include "api/site_settings.hpp"
#include "core/engine/counter_folder.hpp"
#include "os/file.hpp"
#include "os/standard_streams.hpp"

using namespace tl;

static_assert(kLongestAddress <= TL_ADDRESS_MAX);
static_assert(sizeof(SettingInfo) == sizeof(tl_setting_info));
static_assert(std::has_unique_object_representations_v<tl_options>,
              "a later field could land in padding, which older programs leave undefined");

namespace {

constexpr size_t kLeastOptionsSize = offsetof(tl_options, settings);
// No header will reach this, so a larger size was never initialised, and must not be read up to.
constexpr size_t kMostOptionsSize = 512;

// An older header's options are shorter, and what they lack keeps its default. A newer header's are longer,
// which is harmless as long as the program has left the additions at zero.
tl_options options_from(const tl_options* given) {
    tl_options options = TL_OPTIONS_INIT;
    if (given == nullptr) {
        return options;
    }
    const size_t size = given->struct_size;
    if (size < kLeastOptionsSize || size > kMostOptionsSize || size % alignof(tl_options) != 0) {
        throw Error(Status::bad_argument, "the options were not initialised with TL_OPTIONS_INIT");
    }
    const Bytes bytes(reinterpret_cast<const std::byte*>(given), size);
    const size_t known = std::min(size, sizeof options);
    std::memcpy(&options, bytes.data(), known);
    if (std::ranges::any_of(bytes.subspan(known), [](std::byte each) { return each != std::byte{0}; })) {
        throw Error(
            Status::bad_argument,
            concat("the options set a field that is newer than this library, version ", tl_version()));
    }
    if ((options.flags & ~unsigned{TL_THREAD_SAFE | TL_INTERRUPTIBLE | TL_ONE_HOST | TL_ACCESS_MAY_FINISH}) !=
        0) {
        throw Error(Status::bad_argument, concat("the options have unknown flags ", options.flags));
    }
    return options;
}

Settings settings_from(const tl_options& options, const Membership& membership) {
    SiteSettings site = read_site_settings();
    for (size_t index = 0; index < options.setting_count; ++index) {
        if (options.settings == nullptr || options.settings[index].name == nullptr ||
            options.settings[index].value == nullptr) {
            throw Error(Status::bad_argument,
                        concat("setting ", index, " of the options has no name or no value"));
        }
        site.values.push_back({options.settings[index].name, options.settings[index].value});
    }
    Settings settings = parse_settings(site.values);
    // A job's ranks share their environment, so one of them speaks for all.
    if (membership.rank == Rank{0}) {
        const Log log(settings.log, os::host_name(), membership.rank);
        for (const std::string& warning : site.warnings) {
            log.warn(warning);
        }
    }
    try {
        if (!settings.stats.empty()) {
            settings.stats =
                counter_folder(settings.stats, membership.has_job ? membership.job_key
                                                                  : fingerprint(concat(settings.join_key)));
            os::prepare_folder(settings.stats);
        }
    } catch (const std::system_error& error) {
        throw Error(Status::bad_setting, concat("TRUNKLINE_STATS: ", error.what()));
    }
    return settings;
}

std::unique_ptr<tl_endpoint> assemble(const tl_options& options, Membership membership) {
    if (membership.job_size == 0 || membership.job_size > TL_JOB_SIZE_MAX) {
        throw Error(Status::bad_argument,
                    concat("a job has 1 to ", TL_JOB_SIZE_MAX, " ranks, not ", membership.job_size));
    }
    if (number(membership.rank) >= membership.job_size) {
        throw Error(Status::bad_argument,
                    concat("rank ", number(membership.rank), " is out of range; the job has ranks 0 to ",
                           membership.job_size - 1));
    }
    Settings settings = settings_from(options, membership);
    if (!membership.has_job && settings.join_key == 0) {
        throw Error(Status::bad_setting,
                    "an endpoint without a job needs TRUNKLINE_JOIN_KEY, or the setting join_key: any text "
                    "that it shares with its peers");
    }
    // Guests may come from anywhere.
    const bool has_one_host = (options.flags & TL_ONE_HOST) != 0 ||
                              (membership.ranks_on_host == membership.job_size && settings.join_key == 0);
    auto endpoint = std::make_unique<tl_endpoint>(std::move(settings), std::move(membership),
                                                  (options.flags & TL_THREAD_SAFE) != 0, has_one_host);
    endpoint->is_interruptible = (options.flags & TL_INTERRUPTIBLE) != 0;
    if ((options.flags & TL_ACCESS_MAY_FINISH) != 0) {
        endpoint->engine.one_sided().finish_in_calls();
    }
    return endpoint;
}

std::unique_ptr<tl_endpoint> join(const tl_options& options) {
    std::unique_ptr<Launcher> launcher = Launcher::find();
    if (launcher == nullptr) {
        return assemble(options, {.job_key = os::random_word()});
    }
    std::unique_ptr<tl_endpoint> endpoint;
    try {
        endpoint = assemble(options,
                            {launcher->rank(), launcher->job_size(), launcher->job_key(),
                             [source = launcher.get()](Rank rank) { return source->look_up(rank); },
                             launcher->ranks_on_host(),
                             [source = launcher.get()](Rank rank) { return source->look_up_at_hand(rank); }});
    } catch (...) {
        launcher->publish({});
        throw;
    }
    launcher->publish(endpoint->engine.first_address());
    endpoint->launcher = std::move(launcher);
    return endpoint;
}

Lookup lookup_from(const tl_options& options) {
    if (options.lookup == nullptr) {
        return {};
    }
    return [lookup = options.lookup, state = options.lookup_state](Rank rank) {
        std::vector<std::byte> address(TL_ADDRESS_MAX);
        address.resize(std::min<size_t>(lookup(state, number(rank), address.data()), TL_ADDRESS_MAX));
        return address;
    };
}

template <typename Make>
tl_status make_endpoint(tl_endpoint** endpoint, tl_error* error, Make make) noexcept {
    const auto report = [error](Status status, const char* message) {
        if (error != nullptr) {
            std::snprintf(error->message, sizeof error->message, "%s", message);
        }
        return static_cast<tl_status>(status);
    };
    if (endpoint == nullptr) {
        return report(Status::bad_argument, "there is no place to store the endpoint");
    }
    *endpoint = nullptr;
    try {
        // libibverbs, hwloc and PMIx open descriptors too.
        const os::StandardStreamGuard guard;
        *endpoint = make().release();
        return report(Status::ok, "");
    } catch (const Error& failure) {
        return report(failure.status(), failure.what());
    } catch (const std::exception& failure) {
        return report(Status::no_resource, failure.what());
    }
}

}  // namespace

tl_status tl_join(const tl_options* options, tl_endpoint** endpoint, tl_error* error) {
    return make_endpoint(endpoint, error, [&] { return join(options_from(options)); });
}

tl_status tl_create(tl_rank rank, uint32_t job_size, const tl_options* options, tl_endpoint** endpoint,
                    tl_error* error) {
    return make_endpoint(endpoint, error, [&] {
        const tl_options given = options_from(options);
        return assemble(given, {Rank{rank}, job_size, given.job_key, lookup_from(given)});
    });
}

tl_status tl_open(const tl_options* options, tl_endpoint** endpoint, tl_error* error) {
    return make_endpoint(endpoint, error,
                         [&] { return assemble(options_from(options), {.has_job = false}); });
}

void tl_close(tl_endpoint* endpoint) {
    // A forked child has neither the threads nor the mappings, and the connections are its parent's.
    if (endpoint != nullptr && endpoint->maker == ::getpid()) {
        endpoint->close();
        delete endpoint;
    }
}

tl_rank tl_own_rank(const tl_endpoint* endpoint) {
    return number(endpoint->engine.own_address().rank);
}

uint32_t tl_job_size(const tl_endpoint* endpoint) {
    return endpoint->engine.job_size();
}

size_t tl_own_address(const tl_endpoint* endpoint, void* address) {
    const Bytes own = endpoint->engine.first_address();
    if (address != nullptr) {
        std::memcpy(address, own.data(), own.size());
    }
    return own.size();
}

tl_status tl_add_peer(tl_endpoint* endpoint, const void* address, size_t length) {
    const Ownership::Entry entry(endpoint->ownership);
    Engine& engine = endpoint->engine;
    try {
        engine.peers().add({static_cast<const std::byte*>(address), address == nullptr ? 0 : length});
        return TL_OK;
    } catch (const Error& error) {
        return static_cast<tl_status>(engine.error().set(error.status(), "add_peer: ", error.what()));
    } catch (const std::bad_alloc&) {
        return static_cast<tl_status>(engine.error().out_of_memory("add_peer"));
    }
}

const tl_setting_info* tl_setting_at(size_t index) {
    return reinterpret_cast<const tl_setting_info*>(setting_at(index));
}
