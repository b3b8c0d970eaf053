#include "tools/conformance/side.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace trunkline::conformance {
namespace {

constexpr int kCqDepth = 127;
constexpr uint8_t kHopLimit = 64;
constexpr uint32_t kMostEntries = 2;

ibv_context* open_device(const std::string& name) {
    int count = 0;
    const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(ibv_get_device_list(&count),
                                                                    ibv_free_device_list);
    for (int index = 0; list != nullptr && index < count; ++index) {
        if (name.empty() || name == ibv_get_device_name(list.get()[index])) {
            return ibv_open_device(list.get()[index]);
        }
    }
    throw Failure(name.empty() ? "there is no verbs device" : "there is no verbs device named " + name);
}

int preferred_gid(ibv_context* context, uint8_t port, int table_length) {
    for (int index = 0; index < table_length; ++index) {
        ibv_gid_entry entry{};
        in6_addr address{};
        if (ibv_query_gid_ex(context, port, index, &entry, 0) == 0 &&
            entry.gid_type == IBV_GID_TYPE_ROCE_V2) {
            std::memcpy(&address, &entry.gid, sizeof(address));
        }
        if (IN6_IS_ADDR_V4MAPPED(&address)) {
            return index;
        }
    }
    return 0;
}

}  // namespace

// It delegates, so that the destructor runs if this body throws.
Side::Side(const Target& target) : Side(std::make_unique<uint64_t[]>(kBufferBytes / sizeof(uint64_t))) {
    context = own(open_device(target.device), ibv_close_device, "ibv_open_device");
    require_success(ibv_query_device(context, &device), "ibv_query_device");
    choose_port(target);
    pd = make_pd();
    channel = own(ibv_create_comp_channel(context), ibv_destroy_comp_channel, "ibv_create_comp_channel");
    cq = make_cq(kCqDepth);
    mr = make_mr(device.atomic_cap == IBV_ATOMIC_NONE ? kAllAccess & ~IBV_ACCESS_REMOTE_ATOMIC : kAllAccess);
}

Side::~Side() {
    while (!owned_.empty()) {
        owned_.back().destroy();
        owned_.pop_back();
    }
}

void Side::choose_port(const Target& target) {
    if (context->device->transport_type == IBV_TRANSPORT_IWARP) {
        throw Unsupported("iWARP connects only through rdma_cm");
    }
    for (int number = 1; number <= device.phys_port_cnt && port_number == 0; ++number) {
        require_success(ibv_query_port(context, number, &port), "ibv_query_port");
        if (port.state == IBV_PORT_ACTIVE && (target.port == 0 || target.port == number)) {
            port_number = number;
        }
    }
    require(port_number != 0, target.port == 0 ? "no port is active" : "the chosen port is not active");
    gid_index =
        target.gid_index >= 0 ? target.gid_index : preferred_gid(context, port_number, port.gid_tbl_len);
    require_success(ibv_query_gid(context, port_number, gid_index, &gid), "ibv_query_gid");
}

void Side::keep(const void* object, std::function<int()> destructor, const char* call) {
    require_success(object == nullptr ? -1 : 0, call);
    owned_.push_back({object, std::move(destructor)});
}

int Side::destroy(const void* object) {
    const auto owned =
        std::find_if(owned_.begin(), owned_.end(), [&](const Owned& one) { return one.object == object; });
    require(owned != owned_.end(), "the object is not this side's");
    const int result = owned->destroy();
    if (result == 0) {
        owned_.erase(owned);
    }
    return result;
}

ibv_pd* Side::make_pd() {
    return own(ibv_alloc_pd(context), ibv_dealloc_pd, "ibv_alloc_pd");
}

ibv_mr* Side::make_mr(int access, ibv_pd* domain) {
    return own(ibv_reg_mr(domain != nullptr ? domain : pd, bytes(0), kBufferBytes, access), ibv_dereg_mr,
               "ibv_reg_mr");
}

ibv_cq* Side::make_cq(int depth) {
    return own(ibv_create_cq(context, depth, this, channel, 0), ibv_destroy_cq, "ibv_create_cq");
}

ibv_srq* Side::make_srq(uint32_t depth) {
    if (device.max_srq == 0) {
        throw Unsupported("the device has no SRQs");
    }
    ibv_srq_init_attr attributes{.attr = {depth, 1, 0}};
    return own(ibv_create_srq(pd, &attributes), ibv_destroy_srq, "ibv_create_srq");
}

ibv_qp_init_attr Side::qp_attributes(ibv_qp_type type, ibv_srq* srq) const {
    if (type == IBV_QPT_XRC_SEND) {
        return {.send_cq = cq, .cap = {kQueueDepth, 0, kMostEntries, 0, kInlineBytes}, .qp_type = type};
    }
    return {nullptr, cq, cq, srq, {kQueueDepth, kQueueDepth, kMostEntries, kMostEntries, kInlineBytes}, type};
}

ibv_qp* Side::make_qp(ibv_qp_init_attr attributes) {
    return own(ibv_create_qp(pd, &attributes), ibv_destroy_qp, "ibv_create_qp");
}

ibv_qp* Side::make_ready_ud_qp(ibv_srq* srq, uint16_t pkey_index) {
    ibv_qp* qp = make_qp(IBV_QPT_UD, srq);
    ibv_qp_attr attributes = attributes_for(IBV_QPS_INIT, {}, {.pkey_index = pkey_index});
    require_success(ibv_modify_qp(qp, &attributes, (kInitMask & ~IBV_QP_ACCESS_FLAGS) | IBV_QP_QKEY),
                    "moving to INIT");
    move_to(qp, IBV_QPS_RTR);
    attributes.qp_state = IBV_QPS_RTS;
    require_success(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_SQ_PSN), "moving to RTS");
    return qp;
}

ibv_ah* Side::make_ah(const SideAddress& peer, bool global) {
    ibv_ah_attr route = route_to(peer, global);
    return own(ibv_create_ah(pd, &route), ibv_destroy_ah, "ibv_create_ah");
}

ibv_xrcd* Side::try_open_domain(int descriptor, int flags) {
    if ((device.device_cap_flags & IBV_DEVICE_XRC) == 0) {
        throw Unsupported("the device has no XRC");
    }
    ibv_xrcd_init_attr attributes{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, descriptor, flags};
    ibv_xrcd* domain = ibv_open_xrcd(context, &attributes);
    if (domain == nullptr) {
        return nullptr;
    }
    domain_files_[domain] = descriptor;
    return own(domain, ibv_close_xrcd, "ibv_open_xrcd");
}

ibv_xrcd* Side::open_domain(int descriptor) {
    ibv_xrcd* domain = try_open_domain(descriptor, O_CREAT);
    require_success(domain == nullptr ? -1 : 0, "ibv_open_xrcd");
    return domain;
}

ibv_srq* Side::make_xrc_srq(ibv_xrcd* domain, ibv_pd* protection) {
    constexpr uint32_t kFields =
        IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
    ibv_srq_init_attr_ex attributes{
        nullptr, {kQueueDepth, 1, 0}, kFields, IBV_SRQT_XRC, protection != nullptr ? protection : pd, domain,
        cq};
    return own(ibv_create_srq_ex(context, &attributes), ibv_destroy_srq, "ibv_create_srq_ex");
}

ibv_qp* Side::make_target(ibv_xrcd* domain) {
    ibv_qp_init_attr_ex attributes{
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain};
    return own(ibv_create_qp_ex(context, &attributes), ibv_destroy_qp, "creating a target");
}

tl::verbs::XrcTarget* Side::try_open_target(ibv_xrcd* domain, uint32_t number) {
    using tl::verbs::XrcTarget;
    XrcTarget opened = XrcTarget::open(domain, domain_files_.at(domain), number);
    if (opened.error() == EOPNOTSUPP) {
        throw Unsupported("the device has no ibv_open_qp");
    }
    if (!opened) {
        errno = opened.error();
        return nullptr;
    }
    const auto release = [](XrcTarget* target) {
        delete target;
        return 0;
    };
    return own<XrcTarget>(new XrcTarget(std::move(opened)), release, "ibv_open_qp");
}

tl::verbs::XrcTarget* Side::open_target(ibv_xrcd* domain, uint32_t number) {
    tl::verbs::XrcTarget* qp = try_open_target(domain, number);
    require_success(qp == nullptr ? -1 : 0, "ibv_open_qp");
    return qp;
}

ibv_ah_attr Side::route_to(const SideAddress& peer, bool global) const {
    ibv_ah_attr route{.dlid = peer.lid, .port_num = port_number};
    if (global || port.link_layer == IBV_LINK_LAYER_ETHERNET || (port.flags & IBV_QPF_GRH_REQUIRED) != 0) {
        route.is_global = 1;
        route.grh = {.dgid = peer.gid, .sgid_index = static_cast<uint8_t>(gid_index), .hop_limit = kHopLimit};
    }
    return route;
}

ibv_qp_attr Side::attributes_for(ibv_qp_state state, const SideAddress& peer, const Tuning& tuning) const {
    return {.qp_state = state,
            .path_mtu = port.active_mtu,
            .qkey = kQkey,
            .rq_psn = tuning.psn,
            .sq_psn = tuning.psn,
            .dest_qp_num = peer.qp_num,
            .qp_access_flags = static_cast<unsigned>(tuning.access),
            .ah_attr = route_to(peer),
            .pkey_index = tuning.pkey_index,
            .max_rd_atomic = 1,
            .max_dest_rd_atomic = 1,
            .min_rnr_timer = tuning.rnr_timer,
            .port_num = port_number,
            .timeout = tuning.timeout,
            .retry_cnt = tuning.retry_count,
            .rnr_retry = tuning.rnr_retry};
}

void Side::connect(ibv_qp* qp, const SideAddress& peer, const Tuning& tuning) const {
    ibv_qp_attr attributes = attributes_for(IBV_QPS_INIT, peer, tuning);
    require_success(ibv_modify_qp(qp, &attributes, kInitMask), "moving to INIT");
    attributes.qp_state = IBV_QPS_RTR;
    require_success(ibv_modify_qp(qp, &attributes, qp->qp_type == IBV_QPT_XRC_SEND ? kPathMask : kRtrMask),
                    "moving to RTR");
    if (qp->qp_type != IBV_QPT_XRC_RECV) {
        attributes.qp_state = IBV_QPS_RTS;
        require_success(ibv_modify_qp(qp, &attributes, kRtsMask), "moving to RTS");
    }
}

Pair::Pair(const Target& target, const Tuning& tuning, bool with_srq)
    : a(target),
      b(target),
      srq(with_srq ? b.make_srq() : nullptr),
      sender(a.make_qp(IBV_QPT_RC)),
      receiver(b.make_qp(IBV_QPT_RC, srq)) {
    b.connect(receiver, a.address_of(sender), tuning);
    a.connect(sender, b.address_of(receiver), tuning);
}

Work Pair::rdma(ibv_wr_opcode opcode, uint64_t id, uint32_t length) const {
    return {
        .opcode = opcode, .id = id, .sges = {a.sge(0, length)}, .address = b.address(0), .rkey = b.mr->rkey};
}

DomainFile::DomainFile() : descriptor_(memfd_create("xrc-domain", MFD_CLOEXEC)) {
    require_success(descriptor_ < 0 ? -1 : 0, "memfd_create");
}

DomainFile::~DomainFile() {
    close(descriptor_);
}

}  // namespace trunkline::conformance
