// What the cases are written with: one open device with its usual objects, and checks that throw.
// A Side destroys what was made through it, newest first, however the case ends.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>

#include "tools/conformance/conformance.hpp"
#include "verbs/xrc_target.hpp"

namespace trunkline::conformance {

struct Failure : std::runtime_error {
    using std::runtime_error::runtime_error;
};

struct Unsupported : std::runtime_error {
    using std::runtime_error::runtime_error;
};

void require(bool condition, const std::string& otherwise);
void require_equal(uint64_t actual, uint64_t expected, const std::string& what);

// For calls that return 0 or an error.
void require_success(int result, const std::string& call);
void require_refusal(int result, const std::string& call);

inline constexpr int kAllAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr uint32_t kQueueDepth = 16;
inline constexpr uint32_t kInlineBytes = 32;
inline constexpr uint32_t kBufferBytes = 512 << 10;
inline constexpr uint32_t kQkey = 0x1234;
inline constexpr uint32_t kGrhBytes = sizeof(ibv_grh);

inline constexpr int kInitMask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
inline constexpr int kPathMask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
inline constexpr int kRtrMask = kPathMask | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
inline constexpr int kRtsMask = IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;

// Plain bytes, so that it can go to another process.
struct SideAddress {
    ibv_gid gid;
    uint16_t lid;
    uint32_t qp_num;
};

// The defaults outlast a stall of some seconds. A case that waits for a timeout shortens them.
struct Tuning {
    uint8_t timeout = 17;
    uint8_t retry_count = 6;
    uint8_t rnr_retry = 7;
    uint8_t rnr_timer = 1;
    uint16_t pkey_index = 0;
    int access = kAllAccess & ~IBV_ACCESS_LOCAL_WRITE;
    uint32_t psn = 0xfffffe;  // about to wrap
};

inline constexpr Tuning kShortTimeout{.timeout = 12, .retry_count = 2};

struct Work {
    ibv_wr_opcode opcode = IBV_WR_SEND;
    uint64_t id = 0;
    std::vector<ibv_sge> sges;
    unsigned flags = IBV_SEND_SIGNALED;
    uint32_t immediate = 0;
    uint64_t address = 0;
    uint32_t rkey = 0;
    uint64_t operand = 0;  // to add, or to compare
    uint64_t swap = 0;
    uint32_t srq_number = 0;
    ibv_ah* ah = nullptr;
    uint32_t qp_num = 0;
    uint32_t qkey = kQkey;
};

int try_post(ibv_qp* qp, Work work);
void post(ibv_qp* qp, Work work);
int try_post_receive(ibv_qp* qp, uint64_t id, std::vector<ibv_sge> sges);
int try_post_receive(ibv_srq* srq, uint64_t id, std::vector<ibv_sge> sges);

template <typename Queue>
void post_receive(Queue* queue, uint64_t id, ibv_sge sge) {
    require_success(try_post_receive(queue, id, {sge}), "posting a receive");
}

uint32_t inline_size_of(ibv_qp* qp);  // as granted, which may be less than kInlineBytes
ibv_qp_state state_of(ibv_qp* qp);
void await_state(ibv_qp* qp, ibv_qp_state state);
void move_to(ibv_qp* qp, ibv_qp_state state);
uint32_t number_of(ibv_srq* srq);

ibv_wc await_completion(ibv_cq* cq);
ibv_wc expect_completion(ibv_cq* cq, uint64_t id, std::initializer_list<ibv_wc_status> statuses);

// Watches for a moment. A slow machine can only make it miss something.
void expect_no_completion(ibv_cq* cq);

// False if the descriptor does not become readable: within a long time if it is due, else in a moment.
bool becomes_readable(int descriptor, bool is_due);

class Side {
public:
    explicit Side(const Target& target = {});
    ~Side();
    Side(const Side&) = delete;
    Side& operator=(const Side&) = delete;

    // Takes a verb's result, and throws if it is null.
    template <typename Object>
    Object* own(Object* object, int (*destructor)(Object*), const char* call) {
        keep(
            object, [=] { return destructor(object); }, call);
        return object;
    }

    // Destroys an object early, and returns the verb's result.
    int destroy(const void* object);

    ibv_pd* make_pd();
    ibv_mr* make_mr(int access, ibv_pd* domain = nullptr);  // over the whole buffer
    ibv_cq* make_cq(int depth);
    ibv_srq* make_srq(uint32_t depth = kQueueDepth);
    ibv_qp_init_attr qp_attributes(ibv_qp_type type, ibv_srq* srq = nullptr) const;
    ibv_qp* make_qp(ibv_qp_init_attr attributes);
    ibv_qp* make_qp(ibv_qp_type type, ibv_srq* srq = nullptr) { return make_qp(qp_attributes(type, srq)); }
    ibv_qp* make_ready_ud_qp(ibv_srq* srq = nullptr, uint16_t pkey_index = 0);
    ibv_ah* make_ah(const SideAddress& peer, bool global = false);

    // These throw Unsupported on a device without XRC. The try_ forms return null and set errno.
    ibv_xrcd* try_open_domain(int descriptor, int flags);
    ibv_xrcd* open_domain(int descriptor);
    ibv_srq* make_xrc_srq(ibv_xrcd* domain, ibv_pd* protection = nullptr);
    ibv_qp* make_target(ibv_xrcd* domain);

    // In the library's way, since libmlx5 cannot release what ibv_open_qp returns.
    tl::verbs::XrcTarget* try_open_target(ibv_xrcd* domain, uint32_t number);
    tl::verbs::XrcTarget* open_target(ibv_xrcd* domain, uint32_t number);

    SideAddress address_of(const ibv_qp* qp) const { return {gid, port.lid, qp->qp_num}; }
    ibv_ah_attr route_to(const SideAddress& peer, bool global = false) const;

    // Every attribute of every step towards `peer`; a mask picks among them.
    ibv_qp_attr attributes_for(ibv_qp_state state, const SideAddress& peer, const Tuning& tuning = {}) const;

    // Takes a target to RTR, and any other connected queue pair to RTS.
    void connect(ibv_qp* qp, const SideAddress& peer, const Tuning& tuning = {}) const;

    ibv_sge sge(uint32_t offset, uint32_t length) const { return {address(offset), length, mr->lkey}; }
    uint64_t address(uint32_t offset) const { return reinterpret_cast<uintptr_t>(bytes(offset)); }
    uint8_t* bytes(uint32_t offset) const { return reinterpret_cast<uint8_t*>(words_.get()) + offset; }
    uint64_t& word(uint32_t index) const { return words_[index]; }

    // Bytes that depend on their position in the message, and on `salt`.
    void fill(uint32_t offset, uint32_t length, uint8_t salt = 0) const;
    void expect_filled(uint32_t offset, uint32_t length, uint8_t salt = 0) const;
    void expect_untouched(uint32_t offset, uint32_t length) const;

    ibv_wc expect(uint64_t id, ibv_wc_status status = IBV_WC_SUCCESS) const {
        return expect_completion(cq, id, {status});
    }

    // Acknowledges every event up to one of these types. Nothing if none comes, as for becomes_readable.
    std::optional<ibv_async_event> find_event(std::initializer_list<ibv_event_type> types,
                                              bool is_due = true) const;
    ibv_async_event expect_event(ibv_event_type type) const;

    ibv_context* context = nullptr;
    ibv_device_attr device{};
    uint8_t port_number = 0;
    ibv_port_attr port{};
    int gid_index = 0;
    ibv_gid gid{};
    ibv_pd* pd = nullptr;
    ibv_comp_channel* channel = nullptr;
    ibv_cq* cq = nullptr;
    ibv_mr* mr = nullptr;

private:
    struct Owned {
        const void* object;
        std::function<int()> destroy;
    };

    explicit Side(std::unique_ptr<uint64_t[]> words) : words_(std::move(words)) {}
    void keep(const void* object, std::function<int()> destructor, const char* call);
    void choose_port(const Target& target);

    std::unique_ptr<uint64_t[]> words_;
    std::vector<Owned> owned_;
    std::map<const ibv_xrcd*, int> domain_files_;
};

// Two contexts on one port, and an RC connection from `sender` on `a` to `receiver` on `b`.
struct Pair {
    explicit Pair(const Target& target = {}, const Tuning& tuning = {}, bool with_srq = false);

    // A write, read or atomic of `length` bytes between the starts of the two buffers.
    Work rdma(ibv_wr_opcode opcode, uint64_t id, uint32_t length) const;

    Side a;
    Side b;
    ibv_srq* srq;
    ibv_qp* sender;
    ibv_qp* receiver;
};

// A nameless file, to name an XRC domain.
class DomainFile {
public:
    DomainFile();
    ~DomainFile();
    DomainFile(const DomainFile&) = delete;
    DomainFile& operator=(const DomainFile&) = delete;

    int descriptor() const { return descriptor_; }

private:
    int descriptor_;
};

std::vector<Case> state_cases();
std::vector<Case> limit_cases();
std::vector<Case> transfer_cases();
std::vector<Case> failure_cases();
std::vector<Case> event_cases();
std::vector<Case> datagram_cases();
std::vector<Case> xrc_cases();

}  // namespace trunkline::conformance
