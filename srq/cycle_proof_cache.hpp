// A bounded cache that keeps most of its entries when more keys than fit are used in a cycle. Dropping the
// least recently used would then drop each just before its turn.
//
// Once the main part is full, new entries pass through a small one, and only one in kMissesPerChange
// displaces a main entry. Each part drops its least recently used, and only when it is full. So an entry
// outlives the uses of at least `passing` - 1 other keys.
#pragma once

#include <cstddef>
#include <list>
#include <unordered_map>

namespace tl::srq {

template <typename Key, typename Value, typename Hash = std::hash<Key>>
class CycleProofCache {
public:
    CycleProofCache(size_t main, size_t passing) noexcept : main_{main}, passing_{passing} {}

    Value* find(const Key& key) noexcept {
        const auto known = index_.find(key);
        if (known == index_.end()) {
            return nullptr;
        }
        Entries& entries = known->second->part->entries;
        entries.splice(entries.begin(), entries, known->second);
        return &entries.front().value;
    }

    // For a key that is not there. Throws std::bad_alloc.
    Value& add(const Key& key, Value value) {
        Part& part = !main_.is_full() || ++misses_ % kMissesPerChange == 0 ? main_ : passing_;
        Entries made;
        made.push_back({key, std::move(value), &part});
        index_.emplace(key, made.begin());
        if (part.is_full()) {
            index_.erase(part.entries.back().key);
            part.entries.pop_back();
        }
        part.entries.splice(part.entries.begin(), made);
        return part.entries.front().value;
    }

private:
    static constexpr unsigned kMissesPerChange = 16;

    struct Part;
    struct Entry {
        Key key;
        Value value;
        Part* part = nullptr;
    };
    using Entries = std::list<Entry>;

    struct Part {
        size_t capacity = 0;
        Entries entries{};  // the most recently used first

        bool is_full() const noexcept { return entries.size() == capacity; }
    };

    Part main_;
    Part passing_;
    unsigned misses_ = 0;
    std::unordered_map<Key, typename Entries::iterator, Hash> index_;
};

}  // namespace tl::srq
