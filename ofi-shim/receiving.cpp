#include "ofi-shim/receiving.hpp"

#include "ofi-shim/errors.hpp"

namespace tl::ofi {
namespace {

// A claim's handle waits in the caller's fi_context.
void*& claim_in(Operation& operation) {
    return static_cast<fi_context*>(operation.entry.op_context)->internal[0];
}

void finish_without_data(Endpoint& endpoint, Operation& operation) {
    if (operation.status == TL_ERR_TRUNCATED) {
        operation.status = TL_OK;
    }
    operation.entry.len = SIZE_MAX;
    operation.counter = nullptr;
    finish_receive(endpoint, operation);
}

void discard(Endpoint& endpoint, Operation& operation) {
    operation.next = finish_without_data;
    post_receive(endpoint, operation, {});
}

}  // namespace

// Until the message is described, the entry's length is the capacity.
void post_receive(Endpoint& endpoint, Operation& operation, Buffers buffers) {
    operation.entry.buf = buffers.empty() ? nullptr : buffers.front().iov_base;
    operation.entry.len = length_of(buffers);
    const Pieces pieces(buffers);
    operation.add_part(
        tl_recvv(endpoint.library.get(), &operation.header, pieces.data(), pieces.size(), operation.wrid()));
}

void peek(Endpoint& endpoint, Operation& operation) {
    operation.next = finish_without_data;
    const bool claims = (operation.flags & (FI_CLAIM | FI_DISCARD)) != 0;
    operation.status = tl_probev(endpoint.library.get(), &operation.header, claims ? 1 : 0);
    if (operation.status != TL_OK || !claims) {
        return;
    }
    if ((operation.flags & FI_DISCARD) != 0) {
        discard(endpoint, operation);
    } else {
        claim_in(operation) = reinterpret_cast<void*>(operation.header.handle);
        ++endpoint.peers.claims;
    }
}

void receive_claimed(Endpoint& endpoint, Operation& operation, Buffers buffers) {
    operation.header.handle = reinterpret_cast<uintptr_t>(claim_in(operation));
    if (operation.header.handle == 0) {
        operation.status = TL_ERR_ARGUMENT;
        return;
    }
    if ((operation.flags & FI_DISCARD) != 0) {
        discard(endpoint, operation);
    } else {
        post_receive(endpoint, operation, buffers);
    }
    if (!is_refusal(operation.status)) {
        --endpoint.peers.claims;
    }
}

size_t describe_message(Operation& operation) {
    fi_cq_tagged_entry& entry = operation.entry;
    const tl_header& header = operation.header;
    entry.tag = header.tag;
    if (operation.status != TL_OK && operation.status != TL_ERR_TRUNCATED) {
        entry.len = 0;
        return 0;
    }
    entry.len = std::min<size_t>(entry.len, header.length);
    if (header.has_data != 0) {
        entry.flags |= FI_REMOTE_CQ_DATA;
        entry.data = header.data;
    }
    return header.length - entry.len;
}

void report_receive(Endpoint& endpoint, const Operation& operation, size_t overflow) {
    const fi_addr_t source =
        operation.status == TL_OK ? endpoint.source_of(operation.header.peer) : FI_ADDR_NOTAVAIL;
    endpoint.report(operation, endpoint.receive, source, overflow);
}

void finish_receive(Endpoint& endpoint, Operation& operation) {
    const size_t overflow = describe_message(operation);
    report_receive(endpoint, operation, overflow);
    endpoint.end(operation);
}

}  // namespace tl::ofi
