#include "ofi-shim/counter.hpp"

namespace tl::ofi {
namespace {

using Field = uint64_t Counter::*;

template <Field kField>
uint64_t read_count(fid_cntr* handle) noexcept {
    Counter& counter = as<Counter>(handle);
    const std::lock_guard lock(counter.domain);
    try {
        counter.waiter.progress();
    } catch (const std::exception&) {
        // This call has no other way to fail.
        counter.count(false);
    }
    counter.has_news = false;
    return counter.*kField;
}

template <Field kField, bool kAdds>
int change_count(fid_cntr* handle, uint64_t value) {
    Counter& counter = as<Counter>(handle);
    const std::lock_guard lock(counter.domain);
    counter.*kField = kAdds ? counter.*kField + value : value;
    counter.note_change();
    return 0;
}

int await_count(fid_cntr* handle, uint64_t threshold, int milliseconds) {
    Counter& counter = as<Counter>(handle);
    const std::lock_guard lock(counter.domain);
    const uint64_t errors = counter.errors;
    const auto is_over = [&] { return counter.successes >= threshold || counter.errors != errors; };
    if (!counter.waiter.wait(milliseconds, is_over)) {
        return -FI_ETIMEDOUT;
    }
    return counter.successes >= threshold ? 0 : -FI_EAVAIL;
}

fi_ops counter_object_table = waitable_table<Counter>();
fi_ops_cntr counter_table = {.size = sizeof(fi_ops_cntr),
                             .read = read_count<&Counter::successes>,
                             .readerr = read_count<&Counter::errors>,
                             .add = guarded<change_count<&Counter::successes, true>>,
                             .set = guarded<change_count<&Counter::successes, false>>,
                             .wait = guarded<await_count>,
                             .adderr = guarded<change_count<&Counter::errors, true>>,
                             .seterr = guarded<change_count<&Counter::errors, false>>};

}  // namespace

Counter::Counter(Domain& parent, void* context)
    : DomainObject(parent, FI_CLASS_CNTR, counter_object_table, context), waiter(parent) {
    ops = &counter_table;
}

int Counter::try_wait() {
    const std::lock_guard lock(domain);
    return !std::exchange(has_news, false) && waiter.arm() ? 0 : -FI_EAGAIN;
}

int open_counter(fid_domain* domain, fi_cntr_attr* attributes, fid_cntr** result, void* context) {
    if (attributes->events != FI_CNTR_EVENTS_COMP || !is_offered(attributes->wait_obj) ||
        attributes->flags != 0) {
        return -FI_ENOSYS;
    }
    *result = new Counter(as<Domain>(domain), context);
    return 0;
}

}  // namespace tl::ofi
