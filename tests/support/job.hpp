// A whole job in the test's own process and thread.
#pragma once

#include "tests/support/member.hpp"

namespace test {

class Job {
public:
    explicit Job(const Layout& layout);
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    ~Job();

    Member& operator[](uint32_t rank) { return *members_.at(rank); }
    uint32_t size() const { return static_cast<uint32_t>(members_.size()); }

    // Closes one member, while the others go on polling.
    void close(uint32_t rank);

    // These poll every member.
    void poll();
    void run_until(const std::function<bool()>& condition);
    Completion finish(uint32_t rank, Wrid wrid);

    // One checked message. Throws on any failure.
    void exchange(uint32_t from, uint32_t to, size_t length = 8);

private:
    std::vector<Address> addresses_;
    std::vector<std::unique_ptr<Member>> members_;
    uint64_t exchanges_ = 0;
};

// Why such a job cannot start.
inline std::string refusal_of(const Layout& layout) {
    try {
        const Job job(layout);
    } catch (const Error& error) {
        return error.what();
    }
    return "it has started";
}

}  // namespace test
