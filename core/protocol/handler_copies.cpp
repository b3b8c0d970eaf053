#include "core/protocol/handler_copies.hpp"

namespace tl {
namespace {

using CopyState = HandlerCopy::State;

// It doubles each time that a copy is given up, so that senders which are merely slow get through.
constexpr Duration kFirstPatience = std::chrono::milliseconds(50);

}  // namespace

void HandlerCopies::enter(HandlerCopy& copy, CopyState state) noexcept {
    const auto list_for = [this](CopyState each) {
        return each == CopyState::waiting ? &waiting_ : each == CopyState::moving ? &moving_ : nullptr;
    };
    if (Copies* list = list_for(copy.state)) {
        list->remove(slab_, copy);
    }
    copy.state = state;
    if (Copies* list = list_for(state)) {
        list->append(slab_, copy);
    }
}

HandlerCopy* HandlerCopies::make(const Message& message) noexcept {
    HandlerCopy* copy = slab_.acquire();
    if (copy == nullptr) {
        return nullptr;
    }
    copy->state = CopyState::stuck;
    copy->message = &message;
    copy->length = message.length;
    copy->patience = kFirstPatience;
    if (!is_too_long(message)) {
        enter(*copy, CopyState::waiting);
    }
    return copy;
}

bool HandlerCopies::is_too_long(const Message& message) noexcept {
    const uint64_t most = message.length <= kRoom ? kRoom : std::max(kRoom, share_.bytes());
    if (message.length > most && !std::exchange(has_warned_, true)) {
        host_.log().warn("a message of ", message.length, " bytes from ", message.envelope.peer,
                         " is too long for the handler of context ", message.envelope.context,
                         ", which takes at most ", most,
                         " on this host. It waits for a receive, and that rank's later ones wait behind it");
    }
    return message.length > most;
}

void HandlerCopies::drop(HandlerCopy& copy) noexcept {
    enter(copy, CopyState::abandoned);
    if (copy.receive != nullptr) {
        give_up(copy);
        return;
    }
    free_bytes(copy);
    slab_.release(copy);
}

// No more is asked for, and the frames that are on their way will be dropped.
void HandlerCopies::give_up(HandlerCopy& copy) noexcept {
    copy.receive->status = Status::cancelled;
    copy.receive->buffer.data = nullptr;
    if (!copy.is_direct) {
        free_bytes(copy);
    }
}

void HandlerCopies::free_bytes(HandlerCopy& copy) noexcept {
    if (copy.bytes != nullptr) {
        held_.subtract(copy.length);
        held_directly_ -= std::exchange(copy.is_direct, false) ? copy.length : 0;
        copy.bytes.reset();
    }
}

void HandlerCopies::start_waiting() noexcept {
    while (can_start()) {
        HandlerCopy& copy = slab_[waiting_.oldest()];
        if (!start(copy)) {
            enter(copy, CopyState::waiting);  // behind the others, which may be shorter
            out_of_memory_ = true;
        }
    }
    watch_waiting();
}

void HandlerCopies::watch_waiting() noexcept {
    if (!waiting_.empty() && !can_start() && next_look_ == os::kNever) {
        next_look_ = host_.now() + kFirstPatience;
        host_.wake_at(next_look_);
    }
}

bool HandlerCopies::begin_receive(HandlerCopy& copy) noexcept {
    const Message& message = *copy.message;
    copy.receive = operations_.begin(Operation::Kind::receive, Wrid{copy.index}, message.envelope, {});
    if (copy.receive == nullptr) {
        return false;
    }
    Operation& receive = *copy.receive;
    receive.internal = true;
    receive.peer = peers_.find(message.envelope.peer);
    receive.reported_length = copy.length;
    receive.progress = {};
    receive.remote = {.id = message.partner};
    return true;
}

bool HandlerCopies::start(HandlerCopy& copy) noexcept {
    copy.bytes.reset(new (std::nothrow) std::byte[copy.length]);
    if (copy.bytes == nullptr || !begin_receive(copy)) {
        copy.bytes.reset();
        return false;
    }
    held_.add(copy.length);
    copy.is_direct =
        copy.message->reach == frame::Reach::adapter && held_directly_ + copy.length <= kRoom / 2;
    if (copy.is_direct) {
        held_directly_ += copy.length;
        copy.receive->remote.reach = frame::Reach::adapter;
    }
    copy.receive->buffer = {.data = copy.bytes.get(), .length = copy.length};
    copy.arrived = 0;
    copy.moved_at = host_.now();
    enter(copy, CopyState::moving);
    chunker_.move(*copy.receive, copy.length);
    return true;
}

const Message* HandlerCopies::on_ended(Operation& receive) noexcept {
    HandlerCopy& copy = slab_[static_cast<Index>(receive.wrid)];
    const bool is_whole = copy.state == CopyState::moving && receive.status == Status::ok;
    const bool is_lost = receive.peer->failure != Status::ok;
    copy.receive = nullptr;
    receive.stage = Operation::Stage::complete;
    operations_.slab().release(receive);
    if (is_whole) {
        enter(copy, CopyState::whole);
        return copy.message;
    }
    free_bytes(copy);
    if (copy.state == CopyState::abandoned) {
        slab_.release(copy);
    } else {
        enter(copy, is_lost ? CopyState::stuck : CopyState::waiting);
        watch_waiting();
    }
    return nullptr;
}

bool HandlerCopies::evict_silent(Instant now) noexcept {
    bool any = false;
    for (Index index = moving_.oldest(); index != kNone;) {
        HandlerCopy& copy = slab_[index];
        index = copy.next;
        const uint64_t arrived = copy.receive->progress.unreleased;
        if (std::exchange(copy.arrived, arrived) != arrived) {
            copy.moved_at = now;
        } else if (!copy.is_direct && now - copy.moved_at >= copy.patience) {
            copy.patience *= 2;
            enter(copy, CopyState::doubted);
            give_up(copy);
            any = true;
        }
    }
    return any;
}

// Senders fall silent together, with their host. Asking each for one byte finds the living in one round trip,
// where giving each its turn would take kFirstPatience.
void HandlerCopies::doubt_waiting() noexcept {
    while (!waiting_.empty() && begin_receive(slab_[waiting_.oldest()])) {
        HandlerCopy& copy = slab_[waiting_.oldest()];
        enter(copy, CopyState::doubted);
        chunker_.move(*copy.receive, 1);
    }
}

void HandlerCopies::on_timer(Instant now) noexcept {
    if (now >= next_look_) {
        out_of_memory_ = false;
        if (!waiting_.empty() && held_.now >= kRoom && evict_silent(now)) {
            doubt_waiting();
        }
        next_look_ = os::kNever;
        watch_waiting();
    }
    host_.wake_at(next_look_);
}

}  // namespace tl
