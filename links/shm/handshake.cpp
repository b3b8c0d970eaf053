#include "links/shm/handshake.hpp"

#include <algorithm>
#include <cerrno>

#include "links/shm/presence.hpp"
#include "links/shm/wake.hpp"
#include "os/local_socket.hpp"

namespace tl::shm {
namespace {

using Stage = Neighbour::Stage;

constexpr Duration kFirstPause = std::chrono::milliseconds(1);
constexpr unsigned kMostDoublings = 8;
constexpr Duration kDeafFor = std::chrono::milliseconds(100);

// A listener hangs up on another user, but also when its own answer finds no room for the moment.
constexpr unsigned kMostHangUps = 24;

constexpr std::string_view kOutOfDescriptors =
    "this process has run out of descriptors or mappings (raise `ulimit -n`)";

// A full backlog, too many of this user's descriptors in flight, or a listener that is going away.
bool passes(int error) noexcept {
    return error == EAGAIN || error == ETOOMANYREFS || error == ENOBUFS || error == EPIPE ||
           error == ECONNRESET;
}

std::string_view explain(int error) noexcept {
    switch (error) {
        case EACCES:
            return "it runs as another user";
        case ECONNREFUSED:
            return "its socket cannot be seen from here: it has left, or is in another network namespace";
        case EMFILE:
            return kOutOfDescriptors;
        default:
            return std::strerror(error);
    }
}

}  // namespace

Handshakes::Handshakes(LinkHost& host, Neighbours& neighbours, const Address& own, int memory, int doorbell)
    : host_(host),
      neighbours_(neighbours),
      memory_(memory),
      doorbell_(doorbell),
      listener_(os::listen_local(socket_name(own))) {
    if (!listener_) {
        os::throw_errno("listening on an abstract socket");
    }
    sockets_.add(listener_.get());
    host_.wakers().add(sockets_.descriptor());
}

Handshakes::~Handshakes() {
    host_.wakers().remove(sockets_.descriptor());
}

// ---- Calling.

void Handshakes::call(Neighbour& neighbour) noexcept {
    try {
        calls_.emplace_back().callee = &neighbour;
    } catch (const std::bad_alloc&) {
        return;
    }
    neighbour.stage = Stage::calling;
    dial(calls_.back());
}

void Handshakes::dial(Call& call) noexcept {
    try {
        call.socket = os::connect_local(socket_name(call.callee->peer->address));
    } catch (const std::bad_alloc&) {
        errno = ENOMEM;
    }
    const bool sent = call.socket && greet(call, *call.callee) && watch(call.socket);
    call.error = sent ? 0 : errno;
    if (!sent) {
        redial_later(call);
    }
}

void Handshakes::redial_later(Call& call) noexcept {
    hang_up(call);
    call.hang_ups += call.error == 0 || call.error == EPIPE || call.error == ECONNRESET ? 1 : 0;
    call.redial_at = host_.now() + kFirstPause * (1U << std::min(call.redials++, kMostDoublings));
    host_.wake_at(call.redial_at);
}

void Handshakes::redial(Call& call) noexcept {
    call.redial_at = os::kNever;
    if (call.callee->stage != Stage::calling) {
        call.finished = true;
    } else if (call.error != 0 && !passes(call.error)) {
        fail(call, explain(call.error));
    } else if (call.hang_ups > kMostHangUps) {
        fail(call, "it keeps hanging up, as it does on another user");
    } else {
        dial(call);
    }
}

void Handshakes::conclude(Call& call) noexcept {
    const Greeting& greeting = call.greeting;
    if (greeting.verdict == Verdict::exhausted) {
        fail(call, "it has run out of descriptors, mappings or sender ids (raise `ulimit -n`)");
    } else if (greeting.verdict != Verdict::welcome || !is_for_us(greeting) ||
               greeting.from.incarnation != call.callee->peer->address.incarnation) {
        fail(call, "it belongs to another job, or knows another process by this rank");
    } else if (os::Mapping mapping = map_segment(call); mapping.data() == nullptr) {
        fail(call, kOutOfDescriptors);
    } else {
        attach(*call.callee, call, std::move(mapping));
    }
}

// A peer that has left is not given up but left to the link's patrol, which first delivers its frames.
void Handshakes::fail(Call& call, std::string_view why) noexcept {
    call.finished = true;
    Neighbour& callee = *call.callee;
    if (callee.stage != Stage::calling) {
        return;
    }
    callee.stage = Stage::barred;
    if (departure_of(host_.own_address(), *callee.peer).empty()) {
        callee.blocked = false;
        host_.give_up(*callee.peer, why);
    }
}

// ---- Being called.

void Handshakes::accept_calls() noexcept {
    for (;;) {
        os::Descriptor socket = os::accept_local(listener_);
        if (socket && watch(socket)) {
            try {
                calls_.emplace_back().socket = std::move(socket);
            } catch (const std::bad_alloc&) {
                return;
            }
        } else if (errno == EACCES) {
            ++host_.counters().strays_dropped;
        } else if (errno == EAGAIN) {
            return;
        } else {
            // The listener would stay readable, and the endpoint would never sleep.
            host_.log().info("shm: cannot take a neighbour's call: ", explain(errno));
            sockets_.remove(listener_.get());
            listen_again_at_ = host_.now() + kDeafFor;
            host_.wake_at(listen_again_at_);
            return;
        }
    }
}

void Handshakes::answer(Call& call) noexcept {
    if (!is_for_us(call.greeting)) {
        ++host_.counters().strays_dropped;
        refuse(call, Verdict::stranger);
        return;
    }
    Peer* peer = host_.introduce(bytes_of(call.greeting.from));
    if (peer == nullptr || peer->failure != Status::ok) {
        refuse(call, Verdict::stranger);
        return;
    }
    Neighbour* neighbour = neighbours_.find_or_add(*peer);
    os::Mapping mapping = map_segment(call);
    if (neighbour == nullptr || mapping.data() == nullptr) {
        refuse(call, Verdict::exhausted);
    } else if (greet(call, *neighbour)) {
        attach(*neighbour, call, std::move(mapping));
    }
}

void Handshakes::refuse(const Call& call, Verdict verdict) noexcept {
    const Greeting refusal{.verdict = verdict};
    os::send_local(call.socket, std::as_bytes(std::span(&refusal, 1)));
}

// ---- Both.

bool Handshakes::greet(const Call& call, const Neighbour& neighbour) noexcept {
    try {
        access_.admit(os::process_behind(call.socket));
    } catch (const std::bad_alloc&) {
        errno = ENOMEM;
        return false;
    }
    const Greeting greeting{.job_key = host_.job_key(),
                            .to_incarnation = neighbour.peer->address.incarnation,
                            .from = host_.own_address(),
                            .sender_id = neighbour.sender_id};
    const Bytes packet = std::as_bytes(std::span(&greeting, 1));
    return os::send_local(call.socket, packet, {memory_, doorbell_});
}

Handshakes::Heard Handshakes::listen_to(Call& call) noexcept {
    const auto packet = std::as_writable_bytes(std::span(&call.greeting, 1));
    const ssize_t length = os::receive_local(call.socket, packet, call.received);
    if (length != sizeof(Greeting)) {
        return length < 0 && errno == EAGAIN ? Heard::nothing_yet : Heard::hang_up;
    }
    return Heard::greeting;
}

bool Handshakes::is_for_us(const Greeting& greeting) const noexcept {
    return greeting.job_key == host_.job_key() &&
           greeting.to_incarnation == host_.own_address().incarnation && greeting.sender_id != kNobody &&
           greeting.sender_id < kSenderIds;
}

// Empty on failure. The kernel drops a passed descriptor for which this process has no room.
os::Mapping Handshakes::map_segment(const Call& call) noexcept {
    try {
        const auto& [memory, doorbell] = call.received;
        return memory && doorbell ? os::Mapping::shared(memory, sizeof(Segment)) : os::Mapping();
    } catch (const std::exception&) {
        return {};
    }
}

void Handshakes::attach(Neighbour& neighbour, Call& call, os::Mapping mapping) noexcept {
    if (neighbour.attached() || neighbour.stage == Stage::lost) {
        return;
    }
    neighbour.stage = Stage::attached;
    neighbour.mapping = std::move(mapping);
    neighbour.doorbell = std::move(call.received.back());
    neighbour.id_there = call.greeting.sender_id;
    neighbour.process = os::process_behind(call.socket);
    host_.log().debug("shm: attached to ", neighbour.peer->address);
    if (neighbour.process == 0) {
        host_.log().info("shm: ", neighbour.peer->address,
                         " is in another PID namespace, so large messages are copied through shared memory");
    }
    // It was attached first, and may have asked for room while its doorbell was still on the way.
    if (neighbour.cells_received != 0) {
        wake(neighbour);
    }
}

bool Handshakes::watch(const os::Descriptor& socket) noexcept {
    try {
        sockets_.add(socket.get());
        return true;
    } catch (const std::exception&) {
        errno = ENOMEM;
        return false;
    }
}

void Handshakes::hang_up(Call& call) noexcept {
    // Closing alone would not do: a forked child may hold the socket too.
    if (call.socket) {
        sockets_.remove(call.socket.get());
    }
    call.socket = {};
    call.received = {};
}

void Handshakes::sweep() noexcept {
    calls_.remove_if([](const Call& call) { return call.finished; });
}

void Handshakes::on_event() noexcept {
    if (!sockets_.any_readable()) {
        return;
    }
    if (listen_again_at_ == os::kNever) {
        accept_calls();
    }
    for (Call& call : calls_) {
        const Heard heard = call.socket ? listen_to(call) : Heard::nothing_yet;
        if (heard == Heard::hang_up && call.callee != nullptr) {
            redial_later(call);
        } else if (heard != Heard::nothing_yet) {
            if (heard == Heard::greeting && call.callee != nullptr) {
                conclude(call);
            } else if (heard == Heard::greeting) {
                answer(call);
            }
            hang_up(call);
            call.finished = true;
        }
    }
    sweep();
}

void Handshakes::on_timer(Instant now) noexcept {
    if (listen_again_at_ <= now) {
        listen_again_at_ = watch(listener_) ? os::kNever : now + kDeafFor;
    }
    Instant next = listen_again_at_;
    for (Call& call : calls_) {
        if (call.redial_at <= now) {
            redial(call);
        }
        next = std::min(next, call.redial_at);
    }
    sweep();
    if (next != os::kNever) {
        host_.wake_at(next);
    }
}

}  // namespace tl::shm
