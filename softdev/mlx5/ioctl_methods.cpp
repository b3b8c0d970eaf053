#include "softdev/mlx5/ioctl_methods.hpp"

#include <rdma/mlx5_user_ioctl_cmds.h>

#include "softdev/mlx5/event_files.hpp"
#include "softdev/mlx5/ioctl_attributes.hpp"
#include "softdev/mlx5/write_commands.hpp"

namespace softdev::mlx5 {
namespace {

constexpr uint32_t kMappableUars = 1024;

void invoke_write(const Call& call, const Attributes& given) {
    run_command(call, given.value<uint64_t>(UVERBS_ATTR_WRITE_CMD), given.input(UVERBS_ATTR_CORE_IN),
                given.output(UVERBS_ATTR_CORE_OUT));
}

void get_context_method(const Call& call, const Attributes& given) {
    get_context(call);
    given.answer(UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, uint32_t{1});
    given.answer(UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT, uint64_t{IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS});
}

void query_port_method(const Call& call, const Attributes& given) {
    const auto port = static_cast<uint8_t>(given.value<uint64_t>(UVERBS_ATTR_QUERY_PORT_PORT_NUM));
    given.answer(UVERBS_ATTR_QUERY_PORT_RESP, ib_uverbs_query_port_resp_ex{query_port(call, {0, port})});
}

// The kernel's entry and libibverbs' are one layout.
void query_gid_entry(const Call& call, const Attributes& given) {
    ibv_gid_entry entry{};
    check(own::_ibv_query_gid_ex(call.file.context(), given.value<uint64_t>(UVERBS_ATTR_QUERY_GID_ENTRY_PORT),
                                 given.value<uint64_t>(UVERBS_ATTR_QUERY_GID_ENTRY_GID_INDEX), &entry,
                                 given.number_or_zero(UVERBS_ATTR_QUERY_GID_ENTRY_FLAGS), sizeof(entry)));
    given.answer(UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY, entry);
}

void query_gid_table(const Call& call, const Attributes& given) {
    const std::span<std::byte> room = given.output(UVERBS_ATTR_QUERY_GID_TABLE_RESP_ENTRIES);
    const ssize_t count = own::_ibv_query_gid_table(
        call.file.context(), reinterpret_cast<ibv_gid_entry*>(room.data()),
        room.size() / sizeof(ibv_gid_entry), given.number_or_zero(UVERBS_ATTR_QUERY_GID_TABLE_FLAGS),
        given.value<uint64_t>(UVERBS_ATTR_QUERY_GID_TABLE_ENTRY_SIZE));
    check(count < 0 ? static_cast<int>(-count) : 0);
    given.answer(UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES, count);
}

void alloc_async_events(const Call& call, const Attributes& given) {
    given.require_all({UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE});
    given.answer_handle(UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE, open_async_events(call.file));
}

// A context has one queue of events here, so naming it changes nothing.
void check_event_file(const Call& call, const Attributes& given, uint16_t id) {
    if (given.has(id)) {
        check_async_events(call.file, given.descriptor(id));
    }
}

void create_cq_method(const Call& call, const Attributes& given) {
    constexpr uint16_t kChannel = UVERBS_ATTR_CREATE_CQ_COMP_CHANNEL;
    given.require_all({UVERBS_ATTR_CREATE_CQ_HANDLE, UVERBS_ATTR_CREATE_CQ_RESP_CQE});
    check_event_file(call, given, UVERBS_ATTR_CREATE_CQ_EVENT_FD);
    const auto made =
        create_cq(call, {.user_handle = given.value<uint64_t>(UVERBS_ATTR_CREATE_CQ_USER_HANDLE),
                         .cqe = given.value<uint32_t>(UVERBS_ATTR_CREATE_CQ_CQE),
                         .comp_vector = given.value<uint32_t>(UVERBS_ATTR_CREATE_CQ_COMP_VECTOR),
                         .comp_channel = given.has(kChannel) ? given.descriptor(kChannel) : -1,
                         .flags = static_cast<uint32_t>(given.number_or_zero(UVERBS_ATTR_CREATE_CQ_FLAGS))});
    given.answer_handle(UVERBS_ATTR_CREATE_CQ_HANDLE, made.base.cq_handle);
    given.answer(UVERBS_ATTR_CREATE_CQ_RESP_CQE, made.base.cqe);
}

void create_srq_method(const Call& call, const Attributes& given) {
    given.require_all({UVERBS_ATTR_CREATE_SRQ_HANDLE, UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR,
                       UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE});
    check_event_file(call, given, UVERBS_ATTR_CREATE_SRQ_EVENT_FD);
    ib_uverbs_create_xsrq command{
        .user_handle = given.value<uint64_t>(UVERBS_ATTR_CREATE_SRQ_USER_HANDLE),
        .srq_type = static_cast<uint32_t>(given.value<uint64_t>(UVERBS_ATTR_CREATE_SRQ_TYPE)),
        .pd_handle = given.handle(UVERBS_ATTR_CREATE_SRQ_PD_HANDLE),
        .max_wr = given.value<uint32_t>(UVERBS_ATTR_CREATE_SRQ_MAX_WR),
        .max_sge = given.value<uint32_t>(UVERBS_ATTR_CREATE_SRQ_MAX_SGE),
        .srq_limit = given.value<uint32_t>(UVERBS_ATTR_CREATE_SRQ_LIMIT)};
    if (command.srq_type == IB_UVERBS_SRQT_XRC) {
        command.xrcd_handle = given.handle(UVERBS_ATTR_CREATE_SRQ_XRCD_HANDLE);
        command.cq_handle = given.handle(UVERBS_ATTR_CREATE_SRQ_CQ_HANDLE);
    }
    const auto made = create_srq(call, command);
    given.answer_handle(UVERBS_ATTR_CREATE_SRQ_HANDLE, made.srq_handle);
    given.answer(UVERBS_ATTR_CREATE_SRQ_RESP_MAX_WR, made.max_wr);
    given.answer(UVERBS_ATTR_CREATE_SRQ_RESP_MAX_SGE, made.max_sge);
    given.answer(UVERBS_ATTR_CREATE_SRQ_RESP_SRQ_NUM, made.srqn);
}

// Unlike the command, the method refuses an object that the type has no use for.
void name_qp_objects(const Attributes& given, ib_uverbs_ex_create_qp& command) {
    constexpr const char* kSurplus = "the type of queue pair has no use for an object that was named";
    command.is_srq = given.has(UVERBS_ATTR_CREATE_QP_SRQ_HANDLE) ? 1 : 0;
    if (command.qp_type == IBV_QPT_XRC_RECV) {
        require(!given.has(UVERBS_ATTR_CREATE_QP_PD_HANDLE) &&
                    !given.has(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE) &&
                    !given.has(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE),
                EINVAL, kSurplus);
        command.pd_handle = given.handle(UVERBS_ATTR_CREATE_QP_XRCD_HANDLE);
        return;
    }
    const bool receives = command.qp_type != IBV_QPT_XRC_SEND;
    require(!given.has(UVERBS_ATTR_CREATE_QP_XRCD_HANDLE) && (receives || command.is_srq == 0), EINVAL,
            kSurplus);
    command.pd_handle = given.handle(UVERBS_ATTR_CREATE_QP_PD_HANDLE);
    command.send_cq_handle = given.handle(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE);
    command.recv_cq_handle = receives ? given.handle(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE) : 0;
    command.srq_handle = command.is_srq != 0 ? given.handle(UVERBS_ATTR_CREATE_QP_SRQ_HANDLE) : 0;
}

void create_qp_method(const Call& call, const Attributes& given) {
    given.require_all(
        {UVERBS_ATTR_CREATE_QP_HANDLE, UVERBS_ATTR_CREATE_QP_RESP_CAP, UVERBS_ATTR_CREATE_QP_RESP_QP_NUM});
    require(
        !given.has(UVERBS_ATTR_CREATE_QP_IND_TABLE_HANDLE) && !given.has(UVERBS_ATTR_CREATE_QP_SOURCE_QPN),
        EOPNOTSUPP, "the card lacks a feature that was asked for");
    check_event_file(call, given, UVERBS_ATTR_CREATE_QP_EVENT_FD);
    const auto cap = given.value<ib_uverbs_qp_cap>(UVERBS_ATTR_CREATE_QP_CAP);
    const auto flags = static_cast<uint32_t>(given.number_or_zero(UVERBS_ATTR_CREATE_QP_FLAGS));
    ib_uverbs_ex_create_qp command{
        .user_handle = given.value<uint64_t>(UVERBS_ATTR_CREATE_QP_USER_HANDLE),
        .max_send_wr = cap.max_send_wr,
        .max_recv_wr = cap.max_recv_wr,
        .max_send_sge = cap.max_send_sge,
        .max_recv_sge = cap.max_recv_sge,
        .max_inline_data = cap.max_inline_data,
        .sq_sig_all = (flags & IB_UVERBS_QP_CREATE_SQ_SIG_ALL) != 0,
        .qp_type = static_cast<uint8_t>(given.value<uint64_t>(UVERBS_ATTR_CREATE_QP_TYPE)),
        .create_flags = flags & ~IB_UVERBS_QP_CREATE_SQ_SIG_ALL};
    name_qp_objects(given, command);
    const auto made = create_qp(call, command);
    given.answer_handle(UVERBS_ATTR_CREATE_QP_HANDLE, made.base.qp_handle);
    given.answer(UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, made.base.qpn);
    given.answer(UVERBS_ATTR_CREATE_QP_RESP_CAP,
                 ib_uverbs_qp_cap{made.base.max_send_wr, made.base.max_recv_wr, made.base.max_send_sge,
                                  made.base.max_recv_sge, made.base.max_inline_data});
}

// Every method that destroys has the handle as its attribute 0, and any response as its attribute 1.
template <auto kCommand>
void destroy_plain(const Call& call, const Attributes& given) {
    kCommand(call, {given.handle(0)});
}

template <auto kCommand>
void destroy_with_events(const Call& call, const Attributes& given) {
    given.require_all({1});
    given.answer(1, kCommand(call, {0, given.handle(0)}));
}

void alloc_uar(const Call& call, const Attributes& given) {
    given.require_all({MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE});
    const uint32_t handle = call.file.add({static_cast<Uar*>(nullptr)});
    const uint32_t page = handle % kMappableUars;
    const auto page_bytes = static_cast<uint32_t>(getpagesize());
    given.answer_handle(MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, handle);
    given.answer(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET, uint64_t{page} * page_bytes);
    given.answer(MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH, page_bytes);
    given.answer(MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, page);
}

void destroy_uar(const Call& call, const Attributes& given) {
    const uint32_t handle = given.handle(MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE);
    call.file.find<Uar>(handle);
    call.file.remove(handle);
}

struct Method {
    uint16_t object;
    uint16_t number;
    uint16_t last_attribute;  // its attributes are numbered from the start of this one's namespace
    void (*run)(const Call& call, const Attributes& given);
};

constexpr Method kMethods[] = {
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, UVERBS_ATTR_WRITE_CMD, invoke_write},
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT,
     get_context_method},
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_PORT, UVERBS_ATTR_QUERY_PORT_RESP, query_port_method},
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_ENTRY, UVERBS_ATTR_QUERY_GID_ENTRY_RESP_ENTRY,
     query_gid_entry},
    {UVERBS_OBJECT_DEVICE, UVERBS_METHOD_QUERY_GID_TABLE, UVERBS_ATTR_QUERY_GID_TABLE_RESP_NUM_ENTRIES,
     query_gid_table},
    {UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC, UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE,
     alloc_async_events},
    {UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_CREATE, UVERBS_ATTR_CREATE_CQ_EVENT_FD, create_cq_method},
    {UVERBS_OBJECT_CQ, UVERBS_METHOD_CQ_DESTROY, UVERBS_ATTR_DESTROY_CQ_RESP,
     destroy_with_events<destroy_cq>},
    {UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_CREATE, UVERBS_ATTR_CREATE_SRQ_RESP_SRQ_NUM, create_srq_method},
    {UVERBS_OBJECT_SRQ, UVERBS_METHOD_SRQ_DESTROY, UVERBS_ATTR_DESTROY_SRQ_RESP,
     destroy_with_events<destroy_srq>},
    {UVERBS_OBJECT_QP, UVERBS_METHOD_QP_CREATE, UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, create_qp_method},
    {UVERBS_OBJECT_QP, UVERBS_METHOD_QP_DESTROY, UVERBS_ATTR_DESTROY_QP_RESP,
     destroy_with_events<destroy_qp>},
    {UVERBS_OBJECT_PD, UVERBS_METHOD_PD_DESTROY, UVERBS_ATTR_DESTROY_PD_HANDLE, destroy_plain<dealloc_pd>},
    {UVERBS_OBJECT_MR, UVERBS_METHOD_MR_DESTROY, UVERBS_ATTR_DESTROY_MR_HANDLE, destroy_plain<dereg_mr>},
    {UVERBS_OBJECT_AH, UVERBS_METHOD_AH_DESTROY, UVERBS_ATTR_DESTROY_AH_HANDLE, destroy_plain<destroy_ah>},
    {UVERBS_OBJECT_XRCD, UVERBS_METHOD_XRCD_DESTROY, UVERBS_ATTR_DESTROY_XRCD_HANDLE,
     destroy_plain<close_xrcd>},
    {MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_ALLOC, MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID, alloc_uar},
    {MLX5_IB_OBJECT_UAR, MLX5_IB_METHOD_UAR_OBJ_DESTROY, MLX5_IB_ATTR_UAR_OBJ_DESTROY_HANDLE, destroy_uar},
};

}  // namespace

void run_method(DeviceFile& file, ib_uverbs_ioctl_hdr& header) {
    require(header.length == sizeof(header) + header.num_attrs * sizeof(ib_uverbs_attr), EINVAL,
            "the ioctl's length does not match its attributes");
    require(header.reserved1 == 0 && header.reserved2 == 0, EPROTONOSUPPORT, "a reserved field is set");
    require(header.driver_id == RDMA_DRIVER_MLX5, EINVAL, "the ioctl is for another driver");
    const Method* method = std::ranges::find_if(kMethods, [&](const Method& each) {
        return each.object == header.object_id && each.number == header.method_id;
    });
    // Drivers try methods to see what a card has, so this is not explained.
    require(method != std::end(kMethods), EPROTONOSUPPORT, nullptr);
    const uint16_t first = method->last_attribute & UVERBS_ID_NS_MASK;
    const Attributes given(header, first, method->last_attribute - first + 1);
    // A driver's own methods use the numbers that the driver's data has in the core's.
    method->run({file, first == 0 ? given.driver_data() : DriverData{}}, given);
}

}  // namespace softdev::mlx5
