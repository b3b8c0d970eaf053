#include "tests/support/member.hpp"

#include <softdev/control.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

void trunkline::v1::PrintTo(Status status, std::ostream* out) {
    *out << name(status);
}

namespace test {
namespace {

// Also where ctest has not seen to it.
[[maybe_unused]] const bool kStaysOnLoopback = ::setenv("TRUNKLINE_TCP_INTERFACES", "lo", 0) == 0;

uint64_t word_at(size_t offset, uint64_t seed) {
    return (offset + 1) * 0x9e3779b97f4a7c15 + seed * 0xd1b54a32d192ed03;
}

Endpoint open(const Layout& layout, uint32_t rank, std::function<Address(Rank)> lookup) {
    // A test's own settings come after the profile that the suite runs under.
    const char* profile = std::getenv("TRUNKLINE_SOFTDEV");
    std::string adapter = (profile == nullptr ? "" : profile + std::string(",")) + layout.adapter;
    if (layout.host_of(rank) == layout.host_without_adapter) {
        adapter += ",adapters=0";
    }
    if (softdev_configure(adapter.c_str()) != 0 ||
        softdev_set_thread_host(layout.host_of(rank).c_str()) != 0) {
        throw std::runtime_error(softdev_last_error());
    }
    const Options options{.settings = layout.settings,
                          .thread_safe = layout.thread_safe,
                          .job_key = layout.job_key,
                          .lookup = std::move(lookup),
                          .access_may_finish = layout.access_may_finish};
    return layout.has_job ? Endpoint::create(Rank{rank}, layout.ranks, options) : Endpoint::open(options);
}

}  // namespace

Layout& Layout::with(const std::string& name, const std::string& value) {
    settings[name] = value;
    return *this;
}

Layout over(const std::string& link, uint32_t ranks, uint32_t ranks_per_host) {
    if (link == "shm") {
        return {ranks, ranks, {{"links", "shm"}}};
    }
    if (link == "mixed") {
        return {.ranks = ranks, .ranks_per_host = ranks_per_host, .host_without_adapter = "host1"};
    }
    return {ranks, ranks_per_host, {{"links", "shm," + link}}};
}

Layout on(const std::string& adapter, Layout layout) {
    layout.adapter = adapter;
    return layout;
}

std::string link_used(const std::string& link) {
    return link == "mixed" ? "tcp" : link;
}

Data pattern(size_t length, uint64_t seed) {
    Data data(length);
    std::byte* bytes = data.data();
    for (size_t offset = 0; offset < length; offset += sizeof(uint64_t)) {
        const uint64_t word = word_at(offset, seed);
        std::memcpy(bytes + offset, &word, std::min(sizeof word, length - offset));
    }
    return data;
}

testing::AssertionResult has_pattern(std::span<const std::byte> bytes, uint64_t seed) {
    const std::byte* start = bytes.data();
    const size_t length = bytes.size();
    for (size_t offset = 0; offset < length; offset += sizeof(uint64_t)) {
        const uint64_t word = word_at(offset, seed);
        if (std::memcmp(start + offset, &word, std::min(sizeof word, length - offset)) != 0) {
            return testing::AssertionFailure() << "wrong data at offset " << offset << " of " << length;
        }
    }
    return testing::AssertionSuccess();
}

size_t resident_bytes() {
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * static_cast<size_t>(::sysconf(_SC_PAGESIZE));
}

Member::Member(const Layout& layout, uint32_t rank, std::function<Address(Rank)> lookup)
    : endpoint_(open(layout, rank, std::move(lookup))) {}

Wrid Member::start(const std::function<Status(Wrid)>& operation) {
    const Wrid wrid = fresh_wrid();
    const Status status = operation(wrid);
    if (failed(status)) {
        throw Error(status, endpoint_.last_error());
    }
    if (status == Status::done) {
        completed_[wrid] = {.wrid = wrid};
    }
    return wrid;
}

Wrid Member::send(uint32_t to, uint32_t tag, std::span<const std::byte> data, unsigned flags) {
    return start([&](Wrid wrid) { return endpoint_.send({Rank{to}, tag}, data, wrid, flags); });
}

Wrid Member::recv(uint32_t from, uint32_t tag, std::span<std::byte> buffer) {
    return start([&](Wrid wrid) { return endpoint_.recv({Rank{from}, tag}, buffer, wrid); });
}

Wrid Member::put(const Key& key, uint64_t offset, std::span<const std::byte> data) {
    return start([&](Wrid wrid) { return endpoint_.put(key, offset, data, wrid); });
}

Wrid Member::get(const Key& key, uint64_t offset, std::span<std::byte> buffer) {
    return start([&](Wrid wrid) { return endpoint_.get(key, offset, buffer, wrid); });
}

Wrid Member::fetch_add(const Key& key, uint64_t offset, uint64_t add, uint64_t* previous) {
    return start([&](Wrid wrid) { return endpoint_.fetch_add(key, offset, add, previous, wrid); });
}

Wrid Member::flush(Rank peer) {
    return start([&](Wrid wrid) { return endpoint_.flush(peer, wrid); });
}

void Member::poll(std::chrono::microseconds time) {
    std::array<Completion, 16> batch;
    for (const Completion& completion : std::span(batch).first(endpoint_.wait(batch, time))) {
        if (!completed_.emplace(completion.wrid, completion).second) {
            throw std::runtime_error("WRID " + std::to_string(number(completion.wrid)) + " completed twice");
        }
    }
}

Completion Member::finish(Wrid wrid) {
    const auto deadline = std::chrono::steady_clock::now() + kTimeLimit;
    while (!is_complete(wrid)) {
        if (std::chrono::steady_clock::now() > deadline) {
            throw std::runtime_error("no completion; pending:\n" + endpoint_.report(TL_REPORT_PENDING));
        }
        poll(kTimeLimit);
    }
    return completed_.extract(wrid).mapped();
}

void Member::send_pattern(uint32_t to, uint32_t tag, size_t length, uint64_t seed) {
    const Data data = pattern(length, seed);
    if (const Status status = finish(send(to, tag, data, TL_SEND_MAY_FINISH)).status; status != Status::ok) {
        throw Error(status, endpoint_.last_error());
    }
}

void Member::recv_pattern(uint32_t from, uint32_t tag, size_t length, uint64_t seed) {
    Data data(length);
    const Completion completion = finish(recv(from, tag, data));
    if (completion.status != Status::ok) {
        throw Error(completion.status, endpoint_.last_error());
    }
    if (const auto right = has_pattern(data, seed); !right || completion.length != length) {
        throw std::runtime_error("message " + std::to_string(seed) + " from rank " + std::to_string(from) +
                                 " has " + std::to_string(completion.length) + " bytes; " + right.message());
    }
}

}  // namespace test
