// The two sides of a copy. Rank 0 sends and rank 1 receives:
//
//   sender:    Opening           block ... block, an empty block, Closing
//   receiver:           Answer                                             Answer
//
// Each of the three structures can carry a failure, so both sides learn of one and neither is left waiting.
// A receiver that fails in mid-stream answers early, and discards blocks up to the empty one.
#pragma once

#include "tools/job/participant.hpp"

namespace trunkline::tools::copy {

inline constexpr uint32_t kSender = 0;
inline constexpr uint32_t kReceiver = 1;

struct Request {
    std::string source;
    std::optional<uint64_t> generated_length;  // instead of a source
    std::string destination;                   // empty to discard
    bool shows_progress = false;
    bool shows_summary = true;
};

// Both throw SharedFailure for what the other side has been told of, or has told.
void send_stream(Participant& member, const Request& request);
void receive_stream(Participant& member, const Request& request);

}  // namespace trunkline::tools::copy
