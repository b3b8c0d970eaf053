#include "ofi-shim/completion_queue.hpp"

#include <cstring>

#include "ofi-shim/errors.hpp"

namespace tl::ofi {
namespace {

constexpr size_t kFirstRingSize = 64;

constexpr uint32_t kVersionWithErrorSize = FI_VERSION(1, 5);
// From this version on, an error entry ends in the source's address, which older headers lack.
constexpr uint32_t kVersionWithErrorSource = FI_VERSION(1, 20);
constexpr size_t kErrorSourceOffset = offsetof(fi_cq_err_entry, err_data_size) + sizeof(size_t);

ssize_t read_from(fid_cq* handle, void* entries, size_t capacity, fi_addr_t* sources) {
    return as<CompletionQueue>(handle).read(entries, capacity, sources);
}

ssize_t read_entries(fid_cq* handle, void* entries, size_t capacity) {
    return read_from(handle, entries, capacity, nullptr);
}

// A threshold is a hint, which may be ignored.
ssize_t await_from(fid_cq* handle, void* entries, size_t capacity, fi_addr_t* sources,
                   const void* /*threshold*/, int milliseconds) {
    return as<CompletionQueue>(handle).await(entries, capacity, sources, milliseconds);
}

ssize_t await_entries(fid_cq* handle, void* entries, size_t capacity, const void* threshold,
                      int milliseconds) {
    return await_from(handle, entries, capacity, nullptr, threshold, milliseconds);
}

ssize_t read_error_entry(fid_cq* handle, fi_cq_err_entry* entry, uint64_t /*flags*/) {
    return as<CompletionQueue>(handle).read_error(*entry);
}

int signal_queue(fid_cq* handle) {
    as<CompletionQueue>(handle).signal();
    return 0;
}

const char* explain_error(fid_cq* /*handle*/, int status, const void* text, char* buffer, size_t capacity) {
    const char* name = tl_status_name(static_cast<tl_status>(status));
    return give_text(text != nullptr ? static_cast<const char*>(text) : name, buffer, capacity);
}

size_t entry_size_of(fi_cq_format format) {
    switch (format) {
        case FI_CQ_FORMAT_UNSPEC:
        case FI_CQ_FORMAT_CONTEXT:
            return sizeof(fi_cq_entry);
        case FI_CQ_FORMAT_MSG:
            return sizeof(fi_cq_msg_entry);
        case FI_CQ_FORMAT_DATA:
            return sizeof(fi_cq_data_entry);
        case FI_CQ_FORMAT_TAGGED:
            return sizeof(fi_cq_tagged_entry);
    }
    return 0;
}

fi_ops queue_object_table = waitable_table<CompletionQueue>();
fi_ops_cq queue_table = {.size = sizeof(fi_ops_cq),
                         .read = guarded<read_entries>,
                         .readfrom = guarded<read_from>,
                         .readerr = guarded<read_error_entry>,
                         .sread = guarded<await_entries>,
                         .sreadfrom = guarded<await_from>,
                         .signal = guarded<signal_queue>,
                         .strerror = explain_error};

}  // namespace

CompletionQueue::CompletionQueue(Domain& parent, size_t entry_size, void* context)
    : DomainObject(parent, FI_CLASS_CQ, queue_object_table, context),
      waiter(parent),
      entry_size_(entry_size),
      ring_(kFirstRingSize) {
    ops = &queue_table;
}

void CompletionQueue::grow() {
    std::vector<Slot> larger(2 * ring_.size());
    for (size_t position = head_; position != tail_; ++position) {
        larger[position & (larger.size() - 1)] = at(position);
    }
    ring_ = std::move(larger);
}

void CompletionQueue::push_error(const fi_cq_tagged_entry& entry, tl_status status, size_t overflow,
                                 std::string text) {
    // Room comes first, so that a failure is never recorded without its slot.
    if (tail_ - head_ == ring_.size()) {
        grow();
    }
    failures_.push_back({status, overflow, std::move(text)});
    append({entry, FI_ADDR_NOTAVAIL, true});
}

ssize_t CompletionQueue::take(void* entries, size_t capacity, fi_addr_t* sources) {
    if (is_empty()) {
        return -FI_EAGAIN;
    }
    if (at(head_).has_failed) {
        return -FI_EAVAIL;
    }
    size_t count = 0;
    for (; count < capacity && !is_empty() && !at(head_).has_failed; ++count) {
        const Slot& slot = at(head_++);
        if (entry_size_ == sizeof(slot.entry)) {
            static_cast<fi_cq_tagged_entry*>(entries)[count] = slot.entry;
        } else {
            std::memcpy(static_cast<char*>(entries) + count * entry_size_, &slot.entry, entry_size_);
        }
        if (sources != nullptr) {
            sources[count] = slot.source;
        }
    }
    return static_cast<ssize_t>(count);
}

ssize_t CompletionQueue::read(void* entries, size_t capacity, fi_addr_t* sources) {
    const std::lock_guard lock(domain);
    waiter.progress();
    return take(entries, capacity, sources);
}

ssize_t CompletionQueue::await(void* entries, size_t capacity, fi_addr_t* sources, int milliseconds) {
    const std::lock_guard lock(domain);
    waiter.wait(milliseconds, [&] { return !is_empty() || std::exchange(is_signalled_, false); });
    return take(entries, capacity, sources);
}

ssize_t CompletionQueue::read_error(fi_cq_err_entry& result) {
    const std::lock_guard lock(domain);
    if (is_empty() || !at(head_).has_failed) {
        return -FI_EAGAIN;
    }
    const Slot& slot = at(head_++);
    Failure& failure = failures_.front();
    std::memcpy(&result, &slot.entry, sizeof(slot.entry));
    result.olen = failure.overflow;
    result.err = error_number(failure.status);
    result.prov_errno = failure.status;
    lent_text_ = std::move(failure.text);
    failures_.pop_front();
    if (domain.fabric.api_version < kVersionWithErrorSize) {
        result.err_data = lent_text_.empty() ? nullptr : lent_text_.data();
    } else if (lent_text_.empty()) {
        // Callers that expect only everyday errors, such as a fruitless peek's, leave these uninitialised.
        result.err_data = nullptr;
        result.err_data_size = 0;
    } else if (result.err_data != nullptr && result.err_data_size != 0) {
        give_text(lent_text_.c_str(), static_cast<char*>(result.err_data), result.err_data_size);
        result.err_data_size = std::min(result.err_data_size, lent_text_.size() + 1);
    } else {
        // The size stays 0, or a caller that uses its entry again would seem to offer this text as its
        // buffer.
        result.err_data = lent_text_.data();
        result.err_data_size = 0;
    }
    if (domain.fabric.api_version >= kVersionWithErrorSource) {
        std::memcpy(reinterpret_cast<char*>(&result) + kErrorSourceOffset, &slot.source, sizeof(slot.source));
    }
    return 1;
}

void CompletionQueue::signal() {
    const std::lock_guard lock(domain);
    is_signalled_ = true;
    waiter.notify();
}

int CompletionQueue::try_wait() {
    const std::lock_guard lock(domain);
    return is_empty() && !std::exchange(is_signalled_, false) && waiter.arm() ? 0 : -FI_EAGAIN;
}

int open_completion_queue(fid_domain* domain, fi_cq_attr* attributes, fid_cq** result, void* context) {
    const size_t entry_size = entry_size_of(attributes->format);
    if (entry_size == 0 || !is_offered(attributes->wait_obj) || (attributes->flags & ~FI_AFFINITY) != 0) {
        return -FI_ENOSYS;
    }
    if (attributes->format == FI_CQ_FORMAT_UNSPEC) {
        attributes->format = FI_CQ_FORMAT_CONTEXT;
    }
    *result = new CompletionQueue(as<Domain>(domain), entry_size, context);
    return 0;
}

}  // namespace tl::ofi
