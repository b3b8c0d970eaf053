#include "links/shm/handshake.hpp"

#include <algorithm>
#include <cerrno>

#include "os/local_socket.hpp"

namespace tl::shm {
namespace {

constexpr Duration kFirstPause = std::chrono::milliseconds(1);
constexpr unsigned kMostDoublings = 8;
constexpr Duration kDeafFor = std::chrono::milliseconds(100);
constexpr unsigned kAnswersPerEvent = 32;

// A listener hangs up on another user, but also when its own answer finds no room for the moment.
constexpr unsigned kMostHangUps = 24;

SocketName listener_of(uint64_t incarnation) noexcept {
    return {"shm", incarnation};
}

bool is_calling(const Peer& peer) noexcept {
    const Neighbour* neighbour = neighbour_of(peer);
    return neighbour != nullptr && neighbour->stage == Neighbour::Stage::calling;
}

// A full backlog, or a shortage of the moment.
bool passes(int error) noexcept {
    return error == EAGAIN || error == ENOBUFS || error == ENOMEM;
}

const char* explain(int error) noexcept {
    switch (error) {
        case EACCES:
            return "it runs as another user";
        case ECONNREFUSED:
            return "its socket cannot be seen from here: it has left, or is in another network namespace";
        case EMFILE:
            return "this process has run out of descriptors (raise `ulimit -n`)";
        case ENFILE:
            return "this host has run out of open files (raise fs.file-max)";
        default:
            return "the system refuses a local socket";
    }
}

}  // namespace

Handshakes::Handshakes(LinkHost& host, Caller& caller, Doorbell& doorbell, uint64_t incarnation, int file)
    : host_(host),
      caller_(caller),
      doorbell_(doorbell),
      file_(file),
      listener_(os::made_or_throw(os::listen_local(listener_of(incarnation).text()),
                                  "listening on an abstract socket")) {
    sockets_.add(listener_.get());
    host_.wakers().add(sockets_.descriptor());
}

Handshakes::~Handshakes() {
    host_.wakers().remove(sockets_.descriptor());
}

// ---- Calling.

void Handshakes::call(Neighbour& neighbour) noexcept {
    if (try_append(calls_, Call{.callee = neighbour.peer})) {
        neighbour.stage = Neighbour::Stage::calling;
        dial(calls_.back());
    }
}

void Handshakes::dial(Call& call) noexcept {
    const SocketName name = listener_of(call.callee->address.incarnation);
    call.socket = os::connect_local(name.text());
    if (!call.socket && errno == EMFILE && make_way()) {
        call.socket = os::connect_local(name.text());
    }
    call.error = call.socket && watch(call.socket) ? 0 : errno;
    call.dialled_at = host_.now();
    if (call.error != 0) {
        redial_later(call);
    }
}

// Calls to stopped neighbours must not keep the last descriptors, so the longest unanswered waits its turn.
bool Handshakes::make_way() noexcept {
    const auto since = [](const Call& call) { return call.socket ? call.dialled_at : os::kNever; };
    Call& oldest = *std::ranges::min_element(calls_, {}, since);
    if (!oldest.socket) {
        return false;
    }
    redial_later(oldest);
    return true;
}

void Handshakes::redial_later(Call& call) noexcept {
    hang_up(call);
    call.redial_at = host_.now() + kFirstPause * (1U << std::min(call.redials++, kMostDoublings));
    host_.wake_at(call.redial_at);
}

void Handshakes::redial(Call& call) noexcept {
    call.redial_at = os::kNever;
    if (call.error != 0 && !passes(call.error)) {
        caller_.on_failure(*neighbour_of(*call.callee), explain(call.error));
    } else if (call.hang_ups > kMostHangUps) {
        caller_.on_failure(*neighbour_of(*call.callee), "it keeps hanging up, as it does on another user");
    } else {
        dial(call);
    }
}

void Handshakes::listen_to(Call& call) noexcept {
    Neighbour& callee = *neighbour_of(*call.callee);
    const auto take_answer = [&] {
        std::byte answer{};
        os::Descriptor file;
        if (os::receive_local(call.socket, {&answer, 1}, {&file, 1}) <= 0) {
            ++call.hang_ups;
            redial_later(call);
        } else if (file) {
            caller_.on_answer(callee, file, os::process_behind(call.socket));
        } else {
            // The kernel drops a passed descriptor for which this process has no room.
            caller_.on_failure(callee, explain(EMFILE));
        }
    };
    doorbell_.lend_descriptor(take_answer);
}

// ---- Being called.

// Returns 0 or an errno.
int Handshakes::answer_one() noexcept {
    const os::Descriptor socket = os::accept_local(listener_);
    if (!socket) {
        return errno;
    }
    const std::byte answer{};
    os::send_local(socket, {&answer, 1}, {file_});
    return 0;
}

void Handshakes::answer_calls() noexcept {
    for (unsigned count = 0; count < kAnswersPerEvent; ++count) {
        int error = answer_one();
        if (error == EMFILE) {
            doorbell_.lend_descriptor([&] { error = answer_one(); });
        }
        if (error == EAGAIN) {
            return;
        }
        if (error == EACCES) {
            ++host_.counters().strays_dropped;
        } else if (error != 0) {
            // The listener would stay readable, and the endpoint would never sleep.
            host_.log().info("shm: cannot take a neighbour's call: ", explain(error));
            sockets_.remove(listener_.get());
            listen_again_at_ = host_.now() + kDeafFor;
            host_.wake_at(listen_again_at_);
            return;
        }
    }
}

// ---- Both.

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
}

void Handshakes::sweep() noexcept {
    calls_.remove_if([this](Call& call) {
        if (is_calling(*call.callee)) {
            return false;
        }
        hang_up(call);
        return true;
    });
}

void Handshakes::on_event() noexcept {
    os::DescriptorSet::Members members{};
    const std::span<const int> readable = sockets_.readable(members);
    if (readable.empty()) {
        return;
    }
    if (std::ranges::count(readable, listener_.get()) != 0) {
        answer_calls();
    }
    for (Call& call : calls_) {
        if (std::ranges::count(readable, call.socket.get()) != 0 && is_calling(*call.callee)) {
            listen_to(call);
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
        if (call.redial_at <= now && is_calling(*call.callee)) {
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
