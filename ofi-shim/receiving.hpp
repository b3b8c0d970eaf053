// The steps of a receive, a peek and a claim. The operation's header says what it matches.
#pragma once

#include "ofi-shim/endpoint.hpp"

namespace tl::ofi {

void post_receive(Endpoint& endpoint, Operation& operation, Buffers buffers);
void peek(Endpoint& endpoint, Operation& operation);
void receive_claimed(Endpoint& endpoint, Operation& operation, Buffers buffers);

// Completes the operation's entry from its header, and returns the number of bytes that did not fit.
size_t describe_message(Operation& operation);
// Reports a message that has been described, with its source.
void report_receive(Endpoint& endpoint, const Operation& operation, size_t overflow);
void finish_receive(Endpoint& endpoint, Operation& operation);

}  // namespace tl::ofi
