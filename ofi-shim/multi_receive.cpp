#include "ofi-shim/multi_receive.hpp"

#include "ofi-shim/receiving.hpp"

namespace tl::ofi {
namespace {

// Among an operation's flags: the buffer is to be given back after the message that it is receiving.
constexpr uint64_t kWithdrawn = 1ULL << 61;

bool is_multiple(const Operation& operation) {
    return (operation.flags & FI_MULTI_RECV) != 0;
}

void post_rest(Endpoint& endpoint, Operation& operation) {
    operation.header = {.peer = operation.peer, .context = kUntaggedContext};
    operation.entry.flags = FI_MSG | FI_RECV | (is_multiple(operation) ? FI_MULTI_RECV : 0);
    post_receive(endpoint, operation, operation.buffers);
    endpoint.should_poll_again = true;
}

// Posts each receive that no buffer in front of it would take every message from.
void advance_line(Endpoint& endpoint) {
    std::deque<Operation*>& line = endpoint.lined_up;
    for (auto place = line.begin(); place != line.end();) {
        Operation& operation = **place;
        const auto has_same_source = [&](const Operation* other) { return other->peer == operation.peer; };
        const bool must_wait = std::any_of(line.begin(), place, has_same_source);
        if (!must_wait && operation.parts == 0) {
            post_rest(endpoint, operation);
        }
        const bool has_failed = operation.status != TL_OK;
        if (has_failed || (!must_wait && !is_multiple(operation))) {
            place = line.erase(place);
        } else if (operation.peer == TL_ANY_SOURCE) {
            return;
        } else {
            ++place;
        }
        if (has_failed) {
            finish_receive(endpoint, operation);
        }
    }
}

void take_next_message(Endpoint& endpoint, Operation& operation) {
    const size_t overflow = describe_message(operation);
    iovec& rest = operation.buffers.front();
    rest = {static_cast<char*>(rest.iov_base) + operation.entry.len, rest.iov_len - operation.entry.len};
    const tl_status status = operation.status;
    // One sender's death does not end a buffer that is open to all.
    const bool is_hopeless =
        status == TL_ERR_CANCELLED || (status != TL_OK && operation.peer != TL_ANY_SOURCE);
    const bool is_released = is_hopeless || (operation.flags & kWithdrawn) != 0 || rest.iov_len == 0 ||
                             rest.iov_len < endpoint.least_multi_receive;
    if (is_released) {
        operation.flags |= FI_COMPLETION;
    } else {
        operation.entry.flags &= ~FI_MULTI_RECV;
    }
    report_receive(endpoint, operation, overflow);
    operation.status = TL_OK;
    if (is_released) {
        std::erase(endpoint.lined_up, &operation);
        endpoint.end(operation);
    }
    advance_line(endpoint);
}

}  // namespace

void line_up(Endpoint& endpoint, Operation& operation, Buffers buffers) {
    operation.buffers.assign(buffers.begin(), buffers.end());
    if (is_multiple(operation)) {
        operation.next = take_next_message;
        operation.entry.flags |= FI_MULTI_RECV;
    }
    endpoint.lined_up.push_back(&operation);
    advance_line(endpoint);
}

bool cancel_receive(Endpoint& endpoint, Operation& operation) {
    if (operation.parts == 0) {
        std::erase(endpoint.lined_up, &operation);
        operation.status = TL_ERR_CANCELLED;
        finish_receive(endpoint, operation);
        return true;
    }
    operation.flags |= kWithdrawn;
    return tl_cancel(endpoint.library.get(), operation.wrid()) == TL_OK || is_multiple(operation);
}

}  // namespace tl::ofi
