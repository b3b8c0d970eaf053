#include "softdev/adapter/census.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <span>
#include <tuple>

#include "softdev/fabric/fabric.hpp"

namespace softdev {
namespace {

constexpr const char* kObjectNames[] = {
    "contexts", "pds",          "mrs",          "registered_bytes", "channels",
    "cqs",      "srqs",         "ahs",          "xrc_domains",      "rc_qps",
    "ud_qps",   "xrc_send_qps", "xrc_recv_qps", "opened_targets",   "targets"};
constexpr const char* kTotalNames[] = {
    "post_send_calls", "posted_sends",    "posted_writes",    "posted_reads",     "posted_atomics",
    "posted_inline",   "posted_receives", "send_completions", "send_bytes",       "write_bytes",
    "read_bytes",      "rnr_naks",        "datagrams",        "datagrams_lost",   "datagrams_dropped",
    "injected_breaks", "cq_overruns",     "creation_calls",   "injected_failures"};
static_assert(std::size(kObjectNames) == SOFTDEV_OBJECT_KINDS &&
              std::size(kTotalNames) == SOFTDEV_TOTAL_KINDS);

auto attributes_of(const softdev_path& path) {
    return std::tie(path.kind, path.pkey, path.port, path.sl, path.is_global, path.gid_index,
                    path.traffic_class, path.flow_label);
}

// The adapter is loaded into every process of a job, so it does without a JSON library.
void print_counts(FILE* file, const char* title, std::span<const char* const> names, const uint64_t* counts) {
    std::fprintf(file, "  \"%s\": {", title);
    for (size_t index = 0; index < names.size(); ++index) {
        std::fprintf(file, "%s\"%s\": %llu", index == 0 ? "" : ", ", names[index],
                     static_cast<unsigned long long>(counts[index]));
    }
    std::fputs("},\n", file);
}

void print_paths(FILE* file, const std::vector<softdev_path>& paths) {
    std::fputs("  \"paths\": [", file);
    for (const softdev_path& path : paths) {
        std::fprintf(file,
                     "%s\n    {\"kind\": \"%s\", \"pkey\": %u, \"port\": %u, \"sl\": %u, \"is_global\": %u, "
                     "\"gid_index\": %u, \"traffic_class\": %u, \"flow_label\": %u, \"uses\": %llu}",
                     &path == paths.data() ? "" : ",", kObjectNames[path.kind], path.pkey, path.port, path.sl,
                     path.is_global, path.gid_index, path.traffic_class, path.flow_label,
                     static_cast<unsigned long long>(path.uses));
    }
    std::fputs("]\n", file);
}

// Safe both in a file's name and in a JSON string.
std::string plain(std::string name) {
    for (char& letter : name) {
        if (letter < ' ' || letter == '/' || letter == '"' || letter == '\\') {
            letter = '_';
        }
    }
    return name;
}

}  // namespace

void Census::change(softdev_object kind, int64_t amount) {
    peak_[kind] = std::max(peak_[kind], record_->live[kind] += amount);
    count_in_fabric(kind, amount);
}

void Census::note_path(softdev_object kind, uint16_t pkey, const ibv_ah_attr& address) {
    softdev_path seen{.kind = kind, .pkey = pkey, .port = address.port_num, .sl = address.sl, .uses = 1};
    if (address.is_global) {
        seen.is_global = 1;
        seen.gid_index = address.grh.sgid_index;
        seen.traffic_class = address.grh.traffic_class;
        seen.flow_label = address.grh.flow_label;
    }
    for (softdev_path& path : paths_) {
        if (attributes_of(path) == attributes_of(seen)) {
            ++path.uses;
            return;
        }
    }
    paths_.push_back(seen);
}

uint64_t Census::registrations_with(unsigned access) const {
    uint64_t total = 0;
    for (const auto& [flags, count] : registrations_) {
        total += (flags & access) == access ? count : 0;
    }
    return total;
}

softdev_census Census::of_process() const {
    softdev_census census{};
    std::copy(std::begin(record_->live), std::end(record_->live), census.live);
    std::copy(std::begin(peak_), std::end(peak_), census.peak);
    std::copy(std::begin(record_->total), std::end(record_->total), census.total);
    return census;
}

softdev_census Census::of_fabric() {
    softdev_census census{};
    std::copy(std::begin(fabric->live), std::end(fabric->live), census.live);
    std::copy(std::begin(fabric->peak), std::end(fabric->peak), census.peak);
    for (int kind = 0; kind < SOFTDEV_TOTAL_KINDS; ++kind) {
        census.total[kind] = fabric->total_of_the_dead[kind];
        for (uint32_t slot = 0; slot < fabric->process_slots_used; ++slot) {
            census.total[kind] += fabric->processes[slot].total[kind];
        }
    }
    return census;
}

void Census::reset_peaks() {
    for (int kind = 0; kind < SOFTDEV_OBJECT_KINDS; ++kind) {
        peak_[kind] = record_->live[kind];
        fabric->peak[kind] = fabric->live[kind].load();
    }
}

void Census::write(const std::string& folder, const std::string& host) const {
    mkdir(folder.c_str(), ACCESSPERMS);
    const std::string path = folder + "/" + plain(host) + "-" + std::to_string(getpid()) + ".json";
    FILE* file = std::fopen(path.c_str(), "we");
    if (file != nullptr) {
        const softdev_census census = of_process();
        const auto objects = std::span(kObjectNames).first(SOFTDEV_TARGETS);
        std::fprintf(file, "{\n  \"host\": \"%s\",\n  \"pid\": %d,\n", plain(host).c_str(), getpid());
        print_counts(file, "live", objects, census.live);
        print_counts(file, "peak", objects, census.peak);
        print_counts(file, "total", kTotalNames, census.total);
        print_paths(file, paths_);
        std::fputs("}\n", file);
    }
    if (file == nullptr || std::fclose(file) != 0) {
        std::fprintf(stderr, "softdev: cannot write %s: %s\n", path.c_str(), std::strerror(errno));
    }
}

}  // namespace softdev
