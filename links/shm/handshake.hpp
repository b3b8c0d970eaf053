// Attaching two endpoints to each other: over an abstract socket, each hands the other its segment, its
// doorbell and a sender id. The socket is then closed, so a neighbour costs one descriptor.
//
// Either side may call, or both at once, and a call may be repeated. Nothing here waits.
#pragma once

#include <list>

#include "links/shm/neighbour.hpp"
#include "os/process_memory.hpp"

namespace tl::shm {

class Handshakes {
public:
    Handshakes(LinkHost& host, Neighbours& neighbours, const Address& own, int memory, int doorbell);
    Handshakes(const Handshakes&) = delete;
    Handshakes& operator=(const Handshakes&) = delete;
    ~Handshakes();

    // Starts to attach a neighbour that is only known. It never calls back into the host.
    void call(Neighbour& neighbour) noexcept;

    void on_event() noexcept;
    void on_timer(Instant now) noexcept;

private:
    enum class Verdict : uint16_t { welcome, stranger, exhausted };

    // A welcome carries the segment and the doorbell, and a refusal neither.
    struct Greeting {
        uint64_t job_key = 0;
        uint64_t to_incarnation = 0;
        Address from;
        SenderId sender_id = kNobody;  // the reader's, in the writer's segment
        Verdict verdict = Verdict::welcome;
        uint32_t reserved = 0;
    };
    static_assert(sizeof(Greeting) == 152 && std::has_unique_object_representations_v<Greeting>);

    struct Call {
        Neighbour* callee = nullptr;  // null if the other side called
        os::Descriptor socket;
        Greeting greeting;
        std::array<os::Descriptor, 2> received;
        Instant redial_at = os::kNever;
        unsigned redials = 0;
        unsigned hang_ups = 0;
        int error = 0;  // of the latest dial
        bool finished = false;
    };

    enum class Heard : uint8_t { nothing_yet, greeting, hang_up };

    void dial(Call& call) noexcept;
    void redial_later(Call& call) noexcept;
    void redial(Call& call) noexcept;
    void accept_calls() noexcept;
    Heard listen_to(Call& call) noexcept;
    void answer(Call& call) noexcept;
    void conclude(Call& call) noexcept;
    bool greet(const Call& call, const Neighbour& neighbour) noexcept;
    void refuse(const Call& call, Verdict verdict) noexcept;
    bool is_for_us(const Greeting& greeting) const noexcept;
    os::Mapping map_segment(const Call& call) noexcept;
    void attach(Neighbour& neighbour, Call& call, os::Mapping mapping) noexcept;
    void fail(Call& call, std::string_view why) noexcept;
    bool watch(const os::Descriptor& socket) noexcept;
    void hang_up(Call& call) noexcept;
    void sweep() noexcept;

    LinkHost& host_;
    Neighbours& neighbours_;
    int memory_;
    int doorbell_;
    os::Descriptor listener_;
    os::DescriptorSet sockets_;
    os::MemoryAccess access_;
    Instant listen_again_at_ = os::kNever;
    std::list<Call> calls_;
};

}  // namespace tl::shm
