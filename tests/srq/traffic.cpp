#include "tests/srq/traffic.hpp"

#include <algorithm>
#include <deque>

#include "tests/links/shm/child.hpp"

namespace test {

Flows all_to_all(uint32_t ranks) {
    Flows flows;
    for (uint32_t step = 1; step < ranks; ++step) {
        std::ranges::copy(ring(ranks, step), std::back_inserter(flows));
    }
    return flows;
}

Flows ring(uint32_t ranks, uint32_t step) {
    Flows flows;
    flows.reserve(ranks);
    for (uint32_t rank = 0; rank < ranks; ++rank) {
        flows.emplace_back(rank, (rank + step) % ranks);
    }
    return flows;
}

Flows incast(uint32_t ranks) {
    Flows flows;
    for (uint32_t rank = 1; rank < ranks; ++rank) {
        flows.emplace_back(rank, 0);
    }
    return flows;
}

uint64_t run_flows(Job& job, const Flows& flows, const std::vector<size_t>& lengths) {
    struct Message {
        uint32_t from;
        uint32_t to;
        uint64_t seed;
        Data sent;
        Data received;
        Wrid send{};
        Wrid receive{};
    };
    static uint64_t seed = 0;
    constexpr uint32_t kTag = 5;
    std::deque<Message> messages;
    for (const size_t length : lengths) {
        for (const auto& [from, to] : flows) {
            ++seed;
            Message& message =
                messages.emplace_back(Message{from, to, seed, pattern(length, seed), Data(length)});
            message.receive = job[to].recv(from, kTag, message.received);
            message.send = job[from].send(to, kTag, message.sent);
        }
    }
    for (const Message& message : messages) {
        for (const auto& [rank, wrid] :
             {std::pair(message.from, message.send), std::pair(message.to, message.receive)}) {
            const Completion completion = job.finish(rank, wrid);
            if (completion.status != Status::ok || completion.length != message.sent.size()) {
                throw std::runtime_error("rank " + std::to_string(rank) + ": " + job[rank]->last_error());
            }
        }
        EXPECT_TRUE(has_pattern(message.received, message.seed)) << message.from << " to " << message.to;
    }
    return messages.size();
}

std::vector<size_t> mixed_lengths(unsigned repeats) {
    std::vector<size_t> lengths;
    for (unsigned repeat = 0; repeat < repeats; ++repeat) {
        lengths.insert(lengths.end(), {8000, 8, 1500, 0, 70000, 100, 9000, 1});
    }
    return lengths;
}

namespace {

void pass_on(Process& self, uint32_t step, size_t length, const std::function<void()>& meanwhile) {
    const Data sent = pattern(length, self.rank());
    Data received(length);
    const uint32_t from = (self.rank() + self.size() - step) % self.size();
    const std::array wrids{self->recv(from, 1, received),
                           self->send((self.rank() + step) % self.size(), 1, sent)};
    meanwhile();
    for (const Wrid wrid : wrids) {
        EXPECT_EQ(self->finish(wrid).status, Status::ok) << self.member()->last_error();
    }
    EXPECT_TRUE(has_pattern(received, from));
}

}  // namespace

void pass_on(Process& self, uint32_t step, size_t length) {
    pass_on(self, step, length, [] {});
}

void fork_during_transfer(Process& self) {
    pass_on(self, 1, kMiB);
    pass_on(self, 1, 8 * kMiB, [&] {
        self->poll(std::chrono::milliseconds(1));
        tl::shm_test::Child child([&] {
            tl_close(self.member()->handle());
            return 0;
        });
        EXPECT_EQ(child.join(), 0);
    });
    pass_on(self, 1, 8);
    pass_on(self, 1, kMiB);
    EXPECT_EQ(self->counter("reconnects"), 0);
}

uint64_t sum_of(Job& job, const std::string& counter) {
    uint64_t sum = 0;
    for (uint32_t rank = 0; rank < job.size(); ++rank) {
        sum += job[rank].counter(counter);
    }
    return sum;
}

uint64_t largest(Job& job, const std::string& counter) {
    uint64_t most = 0;
    for (uint32_t rank = 0; rank < job.size(); ++rank) {
        most = std::max(most, job[rank].counter(counter));
    }
    return most;
}

std::string name_of_links(const testing::TestParamInfo<std::string>& links) {
    std::string name = links.param;
    std::ranges::replace(name, ',', '_');
    return name;
}

}  // namespace test
