// MPI's matching rules, in constant time at any depth.
//
// Each side is a list in arrival order. Nearly every search ends at its head, or in a short walk. Only a
// search that does neither brings a KeyTable up to date, so a record is indexed at most once per table and
// usually never. The records that a table holds are therefore always the list's oldest.
#pragma once

#include "core/protocol/key_table.hpp"

namespace tl {

// A Record has `older`, `rings` and a mask `indexed` of the tables that hold it.
template <typename Record, size_t Tables>
class MatchList {
public:
    explicit MatchList(const Slab<Record>& slab) : MatchList(slab, std::make_index_sequence<Tables>()) {}

    bool empty() const noexcept { return order_.empty(); }

    void append(Record& record) noexcept {
        record.indexed = 0;
        order_.append(slab_, record);
    }

    void remove(Record& record) noexcept {
        order_.remove(slab_, record);
        if (record.indexed != 0) [[unlikely]] {
            unindex(record);
        }
    }

    // For a list that is not empty. If it is in no table, pop_head removes it.
    Record& head() const noexcept { return slab_[order_.oldest()]; }
    void pop_head(Record& head) noexcept { order_.remove(slab_, head); }

    // The oldest record that is `wanted`, among the first `limit`.
    template <typename Wanted>
    Record* walk(Wanted wanted, size_t limit = SIZE_MAX) const noexcept {
        for (Index index = order_.oldest(); index != kNone && limit != 0; --limit) {
            Record& record = slab_[index];
            if (wanted(record)) {
                return &record;
            }
            index = record.next;
        }
        return nullptr;
    }

    // `visit` must leave the list as it is.
    template <typename Visit>
    void for_each(Visit visit) const noexcept {
        for (Index index = order_.oldest(); index != kNone; index = slab_[index].next) {
            visit(slab_[index]);
        }
    }

    Record* oldest_with(Shape table, MatchEnvelope key) noexcept {
        return search(
            table, [=](const Record& record) { return key_in(record, table) == key; },
            [key](const KeyTable<Record>& keys) { return keys.oldest(key); });
    }

    // Also null when memory is exhausted.
    Record* newest_with(Shape table, MatchEnvelope key) noexcept {
        return !empty() && catch_up(table) ? tables_[table].newest(key) : nullptr;
    }

protected:
    // As walk, but asks `look_up(table)` once the list proves long.
    template <typename Wanted, typename LookUp>
    Record* search(Shape table, Wanted wanted, LookUp look_up) noexcept {
        if (empty()) {
            return nullptr;
        }
        Record& first = head();
        return wanted(first) ? &first : search_past(first, table, wanted, look_up);
    }

    static constexpr size_t kShortWalk = 8;

    static bool in_table(const Record& record, Shape table) noexcept {
        return (record.indexed >> table & 1U) != 0;
    }

private:
    template <size_t... Each>
    MatchList(const Slab<Record>& slab, std::index_sequence<Each...> /*tables*/)
        : slab_(slab), tables_{KeyTable<Record>(slab, Each)...} {}

    template <typename Wanted, typename LookUp>
    [[gnu::noinline]] Record* search_past(Record& head, Shape table, Wanted wanted, LookUp look_up) noexcept {
        if (!in_table(head, table)) {
            Index index = head.next;
            for (size_t steps = 0; index != kNone && steps < kShortWalk; ++steps) {
                Record& record = slab_[index];
                if (wanted(record)) {
                    return &record;
                }
                index = record.next;
            }
            if (index == kNone) {
                return nullptr;
            }
        }
        return catch_up(table) ? look_up(tables_[table]) : walk(wanted);
    }

    bool catch_up(Shape table) noexcept {
        Index first = order_.oldest();
        if (in_table(head(), table)) {
            first = kNone;
            for (Index index = order_.newest(); !in_table(slab_[index], table);) {
                first = std::exchange(index, slab_[index].older);
            }
        }
        for (Index index = first; index != kNone; index = slab_[index].next) {
            if (!tables_[table].insert(slab_[index])) {
                return false;
            }
            slab_[index].indexed |= static_cast<uint8_t>(1U << table);
        }
        return true;
    }

    [[gnu::noinline]] void unindex(Record& record) noexcept {
        for (Shape table = 0; table < Tables; ++table) {
            if (in_table(record, table)) {
                tables_[table].remove(record);
            }
        }
    }

    const Slab<Record>& slab_;
    List<&Record::older, &Slot::next> order_;
    std::array<KeyTable<Record>, Tables> tables_;
};

// Receives that wait for a message. The first table holds them under their own patterns, and a message looks
// for itself in each shape; `age` tells which of those receives was posted first.
template <typename Record, size_t Tables = std::tuple_size_v<decltype(Record::rings)>>
class PostedQueue : public MatchList<Record, Tables> {
public:
    using MatchList<Record, Tables>::MatchList;

    void append(Record& receive) noexcept {
        receive.age = next_age_++;
        MatchList<Record, Tables>::append(receive);
    }

    Record* find(MatchEnvelope message) noexcept {
        const auto wanted = [message](const Record& receive) { return matches(receive.envelope, message); };
        return this->search(0, wanted, [message](const KeyTable<Record>& table) {
            Record* first = nullptr;
            for (Shape shape = 0; shape < kShapes; ++shape) {
                Record* found = table.oldest(with_wildcards(message, shape));
                if (found != nullptr && (first == nullptr || found->age < first->age)) {
                    first = found;
                }
            }
            return first;
        });
    }

private:
    uint64_t next_age_ = 0;
};

// Messages that wait for a receive, with a table for each shape that receives have come in.
template <typename Record>
class UnexpectedQueue : public MatchList<Record, kShapes> {
public:
    using MatchList<Record, kShapes>::MatchList;

    Record* find(MatchEnvelope pattern) noexcept {
        const auto wanted = [pattern](const Record& message) { return matches(pattern, message.envelope); };
        const Shape shape = shape_of(pattern);
        // Few senders use one tag at a time, so the table for any source can often stand in for the exact
        // one.
        if (shape == kExact && !this->empty() && this->in_table(this->head(), kAnySource) &&
            !this->in_table(this->head(), kExact)) {
            bool is_settled = true;
            Record* found = this->search(kAnySource, wanted, [&](const KeyTable<Record>& table) {
                Record* const oldest = table.oldest(with_wildcards(pattern, kAnySource));
                Record* each = oldest;
                for (size_t steps = 0; each != nullptr && !wanted(*each) && is_settled; ++steps) {
                    is_settled = steps < this->kShortWalk;
                    each = table.after(*each, *oldest);
                }
                return each;
            });
            if (is_settled) {
                return found;
            }
        }
        return this->search(shape, wanted,
                            [pattern](const KeyTable<Record>& table) { return table.oldest(pattern); });
    }

private:
    static constexpr Shape kExact = 0;
    static constexpr Shape kAnySource = 1;
};

}  // namespace tl
