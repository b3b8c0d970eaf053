#include "tests/support/job.hpp"

#include <atomic>
#include <thread>

namespace test {

Job::Job(const Layout& layout) : addresses_(layout.ranks) {
    for (uint32_t rank = 0; rank < layout.ranks; ++rank) {
        members_.push_back(
            std::make_unique<Member>(layout, rank, [this](Rank peer) { return addresses_[number(peer)]; }));
        addresses_[rank] = members_.back()->endpoint().address();
    }
}

Job::~Job() {
    // Closing may wait for a peer, so all close at once.
    std::vector<std::jthread> closers;
    closers.reserve(members_.size());
    for (auto& member : members_) {
        closers.emplace_back([&member] { member.reset(); });
    }
}

void Job::close(uint32_t rank) {
    std::atomic<bool> closed = false;
    const std::jthread closer([&closed, member = std::move(members_.at(rank))]() mutable {
        member.reset();
        closed = true;
    });
    run_until([&] { return closed.load(); });
}

void Job::poll() {
    for (auto& member : members_) {
        if (member != nullptr) {
            member->poll();
        }
    }
}

void Job::run_until(const std::function<bool()>& condition) {
    constexpr unsigned kPollsPerYield = 64;
    const auto deadline = std::chrono::steady_clock::now() + kTimeLimit;
    for (unsigned polls = 1; !condition(); ++polls) {
        poll();
        if (polls % kPollsPerYield != 0) {
            continue;
        }
        std::this_thread::yield();
        if (std::chrono::steady_clock::now() > deadline) {
            std::string pending = "the job is stuck\n";
            for (uint32_t rank = 0; rank < size(); ++rank) {
                if (members_[rank] != nullptr) {
                    pending +=
                        "rank " + std::to_string(rank) + ":\n" + (*this)[rank]->report(TL_REPORT_PENDING);
                }
            }
            throw std::runtime_error(pending);
        }
    }
}

Completion Job::finish(uint32_t rank, Wrid wrid) {
    run_until([&] { return (*this)[rank].is_complete(wrid); });
    return (*this)[rank].finish(wrid);
}

void Job::exchange(uint32_t from, uint32_t to, size_t length) {
    constexpr uint32_t kTag = 0x7e57;
    const Data sent = pattern(length, ++exchanges_);
    Data received(length);
    const Wrid receive = (*this)[to].recv(from, kTag, received);
    const Wrid send = (*this)[from].send(to, kTag, sent);
    for (const auto& [rank, wrid] : {std::pair(from, send), std::pair(to, receive)}) {
        const Completion completion = finish(rank, wrid);
        if (completion.status != Status::ok || completion.length != length) {
            throw Error(completion.status,
                        "exchanging " + std::to_string(length) + " bytes: " + (*this)[rank]->last_error());
        }
    }
    if (const auto right = has_pattern(received, exchanges_); !right) {
        throw std::runtime_error(right.message());
    }
}

}  // namespace test
