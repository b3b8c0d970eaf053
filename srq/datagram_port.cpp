#include "srq/datagram_port.hpp"

#include <arpa/inet.h>

#include <algorithm>

namespace tl::srq {
namespace {

// The same for every job, so that a stray reaches the library, and is counted.
constexpr uint32_t kQueueKey = 0x544b4c4e;

constexpr uint32_t kLongestInlineDatagram = 124;
constexpr uint32_t kSendsPerSignal = 16;

// More are dropped, as the fabric might have dropped them.
constexpr size_t kMostWaitingControls = 4096;

static_assert(sizeof(network::ControlMessage) <= DatagramPort::kLongestHead);

std::byte* put(std::byte* cursor, Bytes bytes) noexcept {
    return std::copy(bytes.begin(), bytes.end(), cursor);
}

}  // namespace

DatagramPort::DatagramPort(Adapter& adapter, network::Rail& rail)
    : adapter_(adapter),
      rail_(rail),
      counters_(adapter.host().counters()),
      tag_(adapter.add_handler(*this)),
      depth_(adapter.sizes().datagram_depth),
      inline_size_(std::min(adapter.port().capabilities().max_inline, kLongestInlineDatagram)),
      bodies_(depth_),
      handles_(adapter.port(), [&adapter] { return adapter.host().now(); }),
      pool_(adapter, *this) {
    const auto slots = adapter.pin_block(size_t{depth_} * kDatagramSlotSize, network::BlockUse::own);
    if (const int error = slots ? pool_.open() : ENOMEM; error != 0) {
        verbs::throw_refusal("the buffers for datagrams", error);
    }
    slots_ = *slots;
    const verbs::SendQueue sends{
        .cq = adapter.cq(), .depth = depth_, .inline_size = inline_size_, .pieces = 2};
    qp_ = verbs::or_throw(verbs::make_ud_qp(adapter.port(), sends, {.cq = adapter.cq(), .srq = pool_.queue()},
                                            kQueueKey, &flushed_),
                          "a UD queue pair");
    adapter.open_ring(ring_, qp_.get());
}

size_t DatagramPort::room_beside(const Route& route, bool with_address) const noexcept {
    const size_t mtu = verbs::path_mtu_bytes(adapter_.port().address(), NetworkAddress::of(route).port);
    return mtu - sizeof(DatagramHeader) - (with_address ? packed_size(adapter_.host().own_address()) : 0);
}

size_t DatagramPort::payload_limit(const Route& route) const noexcept {
    return room_beside(route, !route.knows_us);
}

bool DatagramPort::send(Route& route, uint32_t immediate, Bytes head, Bytes body, uint32_t block) noexcept {
    // Or packets could keep taking the first of the two places for which a control message waits.
    if (!has_room() || !waiting_.empty()) {
        owes_room_ = true;
        return false;
    }
    post(route, immediate, head, body, block, !route.knows_us);
    return true;
}

void DatagramPort::send_control(Route& route, const network::ControlMessage& control) noexcept {
    if (has_room_for_control() && waiting_.empty()) {
        post_control(route, control);
    } else if (waiting_.size() < kMostWaitingControls) {
        try_append(waiting_, WaitingControl{&route, control});
    }
}

bool DatagramPort::controls_sent() const noexcept {
    return waiting_.empty() && completed_ >= last_signalled_;
}

void DatagramPort::hold_peers() noexcept {
    for (const WaitingControl& each : waiting_) {
        each.route->peer->hold();
    }
}

bool DatagramPort::is_sending_to(const Route& route) const noexcept {
    for (uint64_t before = completed_; before < posted_; ++before) {
        if (bodies_[before % depth_] == &route) {
            return true;
        }
    }
    return false;
}

void DatagramPort::post_control(Route& route, const network::ControlMessage& control) noexcept {
    const bool may_be_forgotten = route.is_to_guest() && route.is_silent();
    const bool needs_address =
        !route.knows_us || control.kind == network::ControlKind::announcement || may_be_forgotten;
    const bool goes_apart = needs_address && room_beside(route, true) < sizeof control;
    if (goes_apart) {
        post(route, std::nullopt, {}, {}, 0, true);
    }
    post(route, std::nullopt, network::bytes_of(control), {}, 0, needs_address && !goes_apart);
}

// A datagram that cannot be posted is lost like any other.
void DatagramPort::post(Route& route, std::optional<uint32_t> immediate, Bytes head, Bytes body,
                        uint32_t block, bool with_address) noexcept {
    const NetworkAddress far = NetworkAddress::of(route);
    ibv_ah* path = handles_.find(far.port, qp_number(), far.queue);
    if (path == nullptr) {
        adapter_.host().log().info("cannot address ", route.address(), " at ", far.port, ": ",
                                   error_text(errno));
        return;
    }
    const Address& own = adapter_.host().own_address();
    std::byte* const slot = slots_.data + posted_ % depth_ * kDatagramSlotSize;
    const DatagramHeader header{.sender = route.own_name,
                                .token = route.token,
                                .is_control = !immediate,
                                .port = rail_.number(),
                                .generation = own.generation_of(rail_.number()),
                                .far_generation = route.far_generation,
                                .address_length = static_cast<uint8_t>(with_address ? packed_size(own) : 0)};
    std::byte* end = put(slot, network::bytes_of(header));
    end = put(with_address ? put(end, pack(own).bytes()) : end, head);
    if (end + body.size() <= slot + kDatagramSlotSize) {
        end = put(end, std::exchange(body, {}));
    }
    std::array<ibv_sge, 2> pieces{{
        {reinterpret_cast<uintptr_t>(slot), static_cast<uint32_t>(end - slot), slots_.local_key},
        {reinterpret_cast<uintptr_t>(body.data()), static_cast<uint32_t>(body.size()),
         adapter_.local_key_of(block)},
    }};

    const uint64_t number = posted_ + 1;
    const bool signalled = !immediate || number - last_signalled_ >= std::min(kSendsPerSignal, depth_ / 2);
    const bool is_inline = body.empty() && pieces[0].length <= inline_size_;
    ibv_send_wr request{};
    request.wr_id = tag_ | number;
    request.sg_list = pieces.data();
    request.num_sge = body.empty() ? 1 : 2;
    request.opcode = immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    request.imm_data = htonl(immediate.value_or(0));
    request.send_flags = (signalled ? IBV_SEND_SIGNALED : 0) | (is_inline ? IBV_SEND_INLINE : 0);
    request.wr.ud = {path, far.queue, kQueueKey};
    if (const int error = ring_.post(request); error != 0) {
        adapter_.host().log().info("the adapter refuses a datagram: ", error_text(error));
        return;
    }
    bodies_[posted_ % depth_] = body.empty() ? nullptr : &route;
    posted_ = number;
    last_signalled_ = signalled ? number : last_signalled_;
    ++counters_.datagrams;
    ++counters_.work_requests;
}

void DatagramPort::complete(const ibv_wc& completion) noexcept {
    ++counters_.send_completions;
    completed_ = std::max(completed_, completion.wr_id % Adapter::kTagUnit);
    if (completion.status != IBV_WC_SUCCESS && completion.status != IBV_WC_WR_FLUSH_ERR) [[unlikely]] {
        // A failed send stops a UD queue pair's send queue alone, which can be started again.
        adapter_.host().log().info("a datagram failed: ", ibv_wc_status_str(completion.status));
        if (verbs::resume_ud_qp(qp_.get()) != 0) {
            // on_event starts it anew, once it has given its receive buffers back.
            verbs::break_qp(qp_.get());
        }
    }
    use_room();
}

// Some adapters fail the whole queue pair for one bad datagram. Peers know its number, so it is started
// again.
void DatagramPort::on_event() noexcept {
    if (!std::exchange(flushed_.is_set, false) || !adapter_.failure().empty()) {
        return;
    }
    adapter_.drain();
    const int error = verbs::restart_ud_qp(adapter_.port(), qp_.get(), kQueueKey);
    adapter_.open_ring(ring_, qp_.get());
    if (error == 0) {
        adapter_.host().log().info("the datagram queue pair has failed, and runs again");
    } else {
        adapter_.host().log().warn("the datagram queue pair has failed, and cannot be started again: ",
                                   error_text(error));
        flushed_.is_set = true;  // the next event tries again
    }
    completed_ = posted_;
    use_room();
}

void DatagramPort::use_room() noexcept {
    while (!waiting_.empty() && has_room_for_control()) {
        post_control(*waiting_.front().route, waiting_.front().control);
        waiting_.pop_front();
    }
    if (owes_room_ && waiting_.empty() && has_room() && listener_ != nullptr) {
        owes_room_ = false;
        listener_->on_room();
    }
}

void DatagramPort::DatagramPool::complete(const ibv_wc& completion) noexcept {
    if (completion.status == IBV_WC_SUCCESS && completion.byte_len >= kRoutingHeaderSize) [[likely]] {
        port_.arrived(completion, contents(completion).subspan(kRoutingHeaderSize));
    }
    give_back(completion);
}

// Nothing is kept for it, so the word goes at once or not at all. Its next datagram brings another.
void DatagramPort::tell_if_refused(const DatagramHeader& header, Bytes address) noexcept {
    const auto refused =
        address.empty() ? std::nullopt : rail_.listener().find_refused(header.token, address);
    if (refused && has_room_for_control() && header.port < refused->address.port_count) {
        Peer peer{.address = refused->address};
        // The address holds a secret, and the other has no use for it.
        Route route{.peer = &peer,
                    .own_name = network::sender_name(adapter_.host().own_address(), peer.address),
                    .token = header.token,
                    .path = {rail_.number(), header.port},
                    .far_generation = header.generation,
                    .knows_us = true};
        post_control(route,
                     {.kind = network::ControlKind::forsaken, .weight = static_cast<uint8_t>(refused->why)});
    }
}

void DatagramPort::arrived(const ibv_wc& completion, Bytes datagram) noexcept {
    DatagramHeader header;
    if (datagram.size() >= sizeof header) {
        std::memcpy(static_cast<void*>(&header), datagram.data(), sizeof header);
    }
    if (datagram.size() < sizeof header + header.address_length) {
        ++counters_.strays_dropped;
        return;
    }
    const Bytes address = datagram.subspan(sizeof header, header.address_length);
    Route* from = rail_.listener().identify({header.sender,
                                             header.token,
                                             {rail_.number(), header.port},
                                             header.generation,
                                             header.far_generation,
                                             address});
    if (from == nullptr) {
        tell_if_refused(header, address);
        return;
    }
    const Bytes payload = datagram.subspan(sizeof header + header.address_length);
    if (header.is_control == 0 && listener_ != nullptr && (completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
        if (!from->lost) {
            listener_->on_packet(*from, ntohl(completion.imm_data), payload);
        }
    } else if (const auto control = network::decode_control(payload); control && header.is_control != 0) {
        rail_.listener().on_control(*from, *control);
    } else if (address.empty() || !payload.empty()) {
        ++counters_.strays_dropped;
    }
}

}  // namespace tl::srq
