#include "tools/copy/transfer.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <cstring>

#include "core/base/types.hpp"
#include "tools/copy/destination.hpp"
#include "tools/copy/meter.hpp"
#include "tools/copy/source.hpp"
#include "tools/job/meeting.hpp"
#include "tools/text.hpp"

namespace trunkline::tools::copy {
namespace {

constexpr size_t kBlockLength = tl::kMiB;
constexpr size_t kBlocks = 8;
constexpr uint64_t kUnknownLength = UINT64_MAX;

enum Tag : uint8_t { kBlockTag, kLastAnswerTag };

// Why one side cannot go on, or nothing.
class CopyFailure {
public:
    explicit operator bool() const noexcept { return text_.front() != '\0'; }

    // Runs `step` unless there is a failure already, and keeps the one that it throws.
    template <typename Step>
    void guard(Step step) {
        try {
            if (!*this) {
                step();
            }
        } catch (const std::runtime_error& error) {
            std::string_view(error.what()).copy(text_.data(), text_.size());
        }
    }

    void raise(const char* prefix = "") const {
        if (*this) {
            throw SharedFailure(prefix + printable({text_.data(), ::strnlen(text_.data(), text_.size())}));
        }
    }

private:
    std::array<char, 1024> text_{};
};

constexpr const char* kFromSender = "the sender failed: ";
constexpr const char* kFromReceiver = "the receiver failed: ";

struct Opening {
    CopyFailure failure;
    uint64_t length = kUnknownLength;
    uint64_t permissions = 0;
};

struct Closing {
    CopyFailure failure;
    uint64_t length = 0;
    Checksum checksum{};
};

using Answer = CopyFailure;

struct CopyBlock {
    Participant::Buffer buffer;
    std::optional<Ticket> ticket;

    uint64_t finish(Participant& member) {
        const std::optional<Ticket> pending = std::exchange(ticket, std::nullopt);
        return pending ? member.wait(*pending) : 0;
    }
};

std::array<CopyBlock, kBlocks> make_blocks(Participant& member) {
    std::array<CopyBlock, kBlocks> blocks;
    for (CopyBlock& block : blocks) {
        block.buffer = member.allocate(kBlockLength);
    }
    return blocks;
}

void verify(const Meter& meter, const Closing& closing) {
    if (meter.length() != closing.length || meter.checksum() != closing.checksum) {
        throw std::runtime_error(fmt::format(
            "the data was damaged on its way: {} bytes with checksum {} left, and {} with {} arrived",
            closing.length, text_of(closing.checksum), meter.length(), text_of(meter.checksum())));
    }
}

// Returns early if the source fails or the receiver gives its last answer.
CopyFailure send_blocks(Participant& member, Source& source, Meter& meter, Ticket last_answer) {
    CopyFailure failure;
    std::array blocks = make_blocks(member);
    for (size_t index = 0;; ++index) {
        CopyBlock& block = blocks[index % kBlocks];
        block.finish(member);
        size_t length = 0;
        if (!member.has_ended(last_answer)) {
            failure.guard([&] { length = source.read(block.buffer); });
        }
        meter.add(block.buffer.first(length));
        block.ticket = member.send(kReceiver, kBlockTag, block.buffer.first(length));
        if (length == 0) {
            break;
        }
    }
    for (CopyBlock& block : blocks) {
        block.finish(member);
    }
    return failure;
}

void give_last_answer(Participant& member, const Answer& answer) {
    const Participant::Buffer bytes = member.allocate(sizeof answer);
    std::memcpy(bytes.data(), &answer, sizeof answer);
    member.wait(member.send(kSender, kLastAnswerTag, bytes));
}

// A failure that it returns has been given as the last answer. Receives beyond the empty block never match,
// and closing the endpoint abandons them.
CopyFailure receive_blocks(Participant& member, Destination& destination, Meter& meter) {
    CopyFailure failure;
    std::array blocks = make_blocks(member);
    for (CopyBlock& block : blocks) {
        block.ticket = member.receive(kSender, kBlockTag, block.buffer);
    }
    for (size_t index = 0;; ++index) {
        CopyBlock& block = blocks[index % kBlocks];
        const Participant::Bytes bytes = block.buffer.first(block.finish(member));
        if (bytes.empty()) {
            return failure;
        }
        if (!failure) {
            meter.add(bytes);
            failure.guard([&] { destination.write(bytes); });
            if (failure) {
                give_last_answer(member, failure);
            }
        }
        block.ticket = member.receive(kSender, kBlockTag, block.buffer);
    }
}

}  // namespace

void send_stream(Participant& member, const Request& request) {
    std::optional<Source> source;
    Opening opening;
    opening.failure.guard([&] {
        source = request.generated_length ? Source(*request.generated_length) : Source(request.source);
        opening.length = source->length().value_or(kUnknownLength);
        opening.permissions = source->permissions();
    });
    member.tell(kReceiver, opening);
    const auto readiness = member.hear<Answer>(kReceiver);
    opening.failure.raise();
    readiness.raise(kFromReceiver);

    const Participant::Buffer answer_bytes = member.allocate(sizeof(Answer));
    const Ticket last_answer = member.receive(kReceiver, kLastAnswerTag, answer_bytes);
    Meter meter("sent", source->length(), request.shows_progress);
    const CopyFailure failure = send_blocks(member, *source, meter, last_answer);
    member.tell(kReceiver, Closing{failure, meter.length(), meter.checksum()});
    member.wait(last_answer);
    failure.raise();
    Answer answer;
    std::memcpy(static_cast<void*>(&answer), answer_bytes.data(), sizeof answer);
    answer.raise(kFromReceiver);
    if (request.shows_summary) {
        meter.print_summary(member);
    }
}

void receive_stream(Participant& member, const Request& request) {
    const auto opening = member.hear<Opening>(kSender);
    std::optional<Destination> destination;
    Answer readiness;
    if (!opening.failure) {
        readiness.guard([&] { destination.emplace(request.destination, opening.permissions & ACCESSPERMS); });
    }
    member.tell(kSender, readiness);
    opening.failure.raise(kFromSender);
    readiness.raise();

    Meter meter("received", opening.length == kUnknownLength ? std::nullopt : std::optional(opening.length),
                request.shows_progress);
    CopyFailure failure = receive_blocks(member, *destination, meter);
    const auto closing = member.hear<Closing>(kSender);
    failure.raise();
    if (!closing.failure) {
        failure.guard([&] { verify(meter, closing); });
        failure.guard([&] { destination->commit(); });
    }
    give_last_answer(member, failure);
    closing.failure.raise(kFromSender);
    failure.raise();
    if (request.shows_summary) {
        meter.print_summary(member);
    }
}

}  // namespace trunkline::tools::copy
