// The endpoint's one UD queue pair, which carries every control message, and the packets of the `ud` link.
//
// A datagram names its sender and proves that it is meant for this endpoint. Until a peer has been heard
// from, datagrams to it also carry this endpoint's address, since it may have no other way to learn that.
// Nothing here repeats anything: a datagram may be lost, doubled or late.
#pragma once

#include <deque>

#include "srq/address_handles.hpp"
#include "srq/receive_pool.hpp"

namespace tl::srq {

struct DatagramHeader {
    Rank sender{};
    uint32_t token = 0;
    uint8_t is_control : 1 = 0;
    uint8_t port : 7 = 0;    // the sender's number for its own
    uint8_t generation = 0;  // of that port

    // Of the receiver's port, whose queue pair's number may have been an earlier one's.
    uint8_t far_generation = 0;

    uint8_t address_length = 0;  // 0, or that of the sender's address, which comes next
};
static_assert(sizeof(DatagramHeader) == 12);

class DatagramListener {
public:
    // Never from a lost route. The payload may have any alignment, and is not used after the call.
    virtual void on_packet(Route& from, uint32_t immediate, Bytes payload) noexcept = 0;

    // There is room again after a refused send.
    virtual void on_room() noexcept = 0;

protected:
    ~DatagramListener() = default;
};

class DatagramPort final : public ControlChannel, private CompletionHandler {
public:
    static constexpr size_t kLongestHead = kDatagramSlotSize - sizeof(DatagramHeader) - kLongestAddress;

    // For the address of that endpoint, which cannot be cut, and a packet of some use behind it.
    static size_t least_mtu_for(const Address& sender) noexcept {
        constexpr size_t kLeastPacket = 32;
        return sizeof(DatagramHeader) + packed_size(sender) + kLeastPacket;
    }

    // Throws Error.
    DatagramPort(Adapter& adapter, network::Rail& rail);

    uint32_t qp_number() const noexcept { return qp_->qp_num; }
    void listen(DatagramListener* listener) noexcept { listener_ = listener; }

    // Those that are sure to be posted, once the last arrival has been handled.
    uint32_t receive_buffers() const noexcept { return pool_.buffers() - pool_.most_unposted(); }
    void add_receive_buffers() noexcept { pool_.grow(); }

    // The most that head and body may hold together: at least 758 bytes at an MTU of 1024. For a route it can
    // only rise.
    size_t payload_limit(const Route& route) const noexcept;

    // Sends one packet, or returns false if the queue is full. `head` is copied. `body` is a part of a
    // retained frame in that block, or empty; the device may read it until it has sent the packet.
    bool send(Route& route, uint32_t immediate, Bytes head, Bytes body = {}, uint32_t block = 0) noexcept;

    void send_control(Route& route, const network::ControlMessage& control) noexcept override;
    bool controls_sent() const noexcept override;
    bool is_sending_to(const Route& route) const noexcept override;
    void cancel_datagrams() noexcept override { verbs::break_qp(qp_.get()); }
    void hold_peers() noexcept override;
    void on_event() noexcept override;

private:
    class DatagramPool final : public ReceivePool {
    public:
        DatagramPool(Adapter& adapter, DatagramPort& port)
            : ReceivePool(adapter, adapter.sizes().datagram_pool), port_(port) {}
        void complete(const ibv_wc& completion) noexcept override;

    private:
        DatagramPort& port_;
    };

    struct WaitingControl {
        Route* route = nullptr;
        network::ControlMessage control;
    };

    bool has_room() const noexcept { return posted_ - completed_ < depth_; }

    // It may take two datagrams.
    bool has_room_for_control() const noexcept { return posted_ - completed_ + 1 < depth_; }

    size_t room_beside(const Route& route, bool with_address) const noexcept;
    void post(Route& route, std::optional<uint32_t> immediate, Bytes head, Bytes body, uint32_t block,
              bool with_address) noexcept;
    void post_control(Route& route, const network::ControlMessage& control) noexcept;
    void use_room() noexcept;
    void tell_if_refused(const DatagramHeader& header, Bytes address) noexcept;
    void arrived(const ibv_wc& completion, Bytes datagram) noexcept;
    void complete(const ibv_wc& completion) noexcept override;

    Adapter& adapter_;
    network::Rail& rail_;
    Counters& counters_;
    DatagramListener* listener_ = nullptr;
    uint64_t tag_;
    uint32_t depth_;
    uint32_t inline_size_;
    network::PinnedBlock slots_;

    // Requests are numbered from 1.
    uint64_t posted_ = 0;
    uint64_t completed_ = 0;
    uint64_t last_signalled_ = 0;
    std::vector<const Route*> bodies_;  // by request, like the slots: whose frame it reads, if any
    bool owes_room_ = false;
    std::deque<WaitingControl> waiting_;

    AddressHandles handles_;
    DatagramPool pool_;
    Flushed flushed_;
    verbs::SendRing ring_;
    verbs::Qp qp_;
};

}  // namespace tl::srq
