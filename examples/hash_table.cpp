// A hash table spread over all ranks, on put, get and atomics. No owner takes part in a look-up or an insert.
//
//     trunkline mpirun --soft-nodes 2 -n 4 hash_table
#include <cstdio>

#include "trunkline/trunkline.hpp"

using namespace trunkline;

namespace {

constexpr uint64_t kCellsPerRank = 512;
constexpr uint64_t kKeysPerRank = 200;

// Key 0 marks a free cell.
struct Cell {
    uint64_t key = 0;
    uint64_t value = 0;
};

template <typename Value>
std::span<std::byte> bytes_of(Value& value) {
    return std::as_writable_bytes(std::span(&value, 1));
}

class HashTable {
public:
    explicit HashTable(Endpoint& endpoint)
        : endpoint_(endpoint),
          region_(endpoint.expose(std::as_writable_bytes(std::span(cells_)))),
          keys_(endpoint.job_size()) {
        synchronize();
    }

    // Makes all inserts so far visible to every rank. Trading keys doubles as the barrier.
    void synchronize() {
        run(endpoint_.flush(kAllPeers, Wrid{}));
        Key own = region_.key();
        for (uint32_t rank = 0; rank < keys_.size(); ++rank) {
            check(endpoint_.recv({Rank{rank}}, bytes_of(keys_[rank]), Wrid{}));
            check(endpoint_.send({Rank{rank}}, bytes_of(own), Wrid{}));
        }
        finish(2 * keys_.size());
    }

    // Claims the first free cell from the key's home on, and then writes the value.
    void insert(uint64_t key, uint64_t value) {
        for (uint64_t step = 0; step < keys_.size() * kCellsPerRank; ++step) {
            const auto [owner, offset] = place_of(key, step);
            uint64_t holder = 0;
            run(endpoint_.compare_swap(owner, offset, 0, key, &holder, Wrid{}));
            if (holder == 0 || holder == key) {
                run(endpoint_.put(owner, offset + offsetof(Cell, value), bytes_of(value), Wrid{}));
                return;
            }
        }
        throw std::runtime_error("the table is full");
    }

    std::optional<uint64_t> find(uint64_t key) {
        for (uint64_t step = 0; step < keys_.size() * kCellsPerRank; ++step) {
            const auto [owner, offset] = place_of(key, step);
            Cell cell;
            run(endpoint_.get(owner, offset, bytes_of(cell), Wrid{}));
            if (cell.key == key || cell.key == 0) {
                return cell.key == key ? std::optional(cell.value) : std::nullopt;
            }
        }
        return std::nullopt;
    }

private:
    std::pair<Key, uint64_t> place_of(uint64_t key, uint64_t step) const {
        const uint64_t cell = ((key * 0x9e3779b97f4a7c15 >> 32) + step) % (keys_.size() * kCellsPerRank);
        return {keys_[cell / kCellsPerRank], cell % kCellsPerRank * sizeof(Cell)};
    }

    void check(Status status) const {
        if (failed(status)) {
            throw Error(status, endpoint_.last_error());
        }
    }

    void finish(size_t operations) {
        for (Completion done; operations != 0; --operations) {
            endpoint_.wait({&done, 1});
            check(done.status);
        }
    }

    void run(Status started) {
        check(started);
        finish(1);
    }

    Endpoint& endpoint_;
    std::array<Cell, kCellsPerRank> cells_{};
    Region region_;
    std::vector<Key> keys_;
};

// Each rank inserts its own keys, and then looks up the next rank's.
void fill_and_search() {
    Endpoint endpoint = Endpoint::join();
    const uint64_t rank = number(endpoint.rank());
    const uint64_t next = (rank + 1) % endpoint.job_size();
    HashTable table(endpoint);
    for (uint64_t key = rank * kKeysPerRank + 1; key <= (rank + 1) * kKeysPerRank; ++key) {
        table.insert(key, key * key);
    }
    table.synchronize();
    unsigned found = 0;
    for (uint64_t key = next * kKeysPerRank + 1; key <= (next + 1) * kKeysPerRank; ++key) {
        found += table.find(key) == key * key ? 1 : 0;
    }
    const bool invented = table.find(UINT64_MAX).has_value();
    table.synchronize();
    std::printf("rank %u found %u of its neighbour's keys%s\n", number(endpoint.rank()), found,
                invented ? ", and one that nobody inserted" : "");
}

}  // namespace

int main() {
    try {
        fill_and_search();
    } catch (const std::exception& error) {
        std::fprintf(stderr, "hash_table: %s\n", error.what());
        return 1;
    }
}
