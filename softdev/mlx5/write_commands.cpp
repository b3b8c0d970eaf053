#include "softdev/mlx5/write_commands.hpp"

#include "softdev/mlx5/event_files.hpp"

namespace softdev::mlx5 {
namespace {

constexpr uint32_t kExtended = IB_USER_VERBS_CMD_FLAG_EXTENDED;
constexpr size_t kWord = 4;
constexpr size_t kExtendedWord = 8;

// The older forms of commands, by way of the newer.

ib_uverbs_get_context_resp get_context_and_events(const Call& call,
                                                  const ib_uverbs_get_context& /*command*/) {
    get_context(call);
    return {static_cast<uint32_t>(open_async_events(call.file)), 1};
}

ib_uverbs_query_device_resp query_plain_device(const Call& call, const ib_uverbs_query_device& /*command*/) {
    return query_device({call.file}, {}).base;
}

ib_uverbs_create_comp_channel_resp create_channel(const Call& call,
                                                  const ib_uverbs_create_comp_channel& /*command*/) {
    return {static_cast<uint32_t>(open_completion_channel(call.file))};
}

ib_uverbs_create_cq_resp create_plain_cq(const Call& call, const ib_uverbs_create_cq& given) {
    return create_cq(call, {given.user_handle, given.cqe, given.comp_vector, given.comp_channel}).base;
}

ib_uverbs_create_srq_resp create_plain_srq(const Call& call, const ib_uverbs_create_srq& given) {
    return create_srq(
        call, {0, given.user_handle, IB_UVERBS_SRQT_BASIC, given.pd_handle, given.max_wr, given.max_sge});
}

ib_uverbs_create_qp_resp create_plain_qp(const Call& call, const ib_uverbs_create_qp& given) {
    return create_qp(call, {given.user_handle, given.pd_handle, given.send_cq_handle, given.recv_cq_handle,
                            given.srq_handle, given.max_send_wr, given.max_recv_wr, given.max_send_sge,
                            given.max_recv_sge, given.max_inline_data, given.sq_sig_all, given.qp_type,
                            given.is_srq})
        .base;
}

ib_uverbs_ex_modify_qp_resp modify_extended_qp(const Call& call, const ib_uverbs_ex_modify_qp& command) {
    modify_qp(call, command.base);
    return {0, sizeof(ib_uverbs_ex_modify_qp_resp)};
}

struct Command {
    uint32_t number;
    size_t input_bytes;  // for an extended command, both are the least
    size_t output_bytes;
    void (*run)(const Call& call, std::span<const std::byte> input, std::span<std::byte> output);
};

template <typename Input, typename Output>
std::pair<Input*, Output*> types_of(Output (*)(const Call&, const Input&));

template <auto kHandler>
constexpr Command command(uint32_t number) {
    using Types = decltype(types_of(kHandler));
    using Input = std::remove_pointer_t<typename Types::first_type>;
    using Output = std::remove_pointer_t<typename Types::second_type>;
    const auto run = [](const Call& call, std::span<const std::byte> input, std::span<std::byte> output) {
        const DriverData core{input, output};
        if constexpr (std::is_void_v<Output>) {
            kHandler(call, core.read<Input>(0));
        } else {
            core.answer(kHandler(call, core.read<Input>(0)));
        }
    };
    if constexpr (std::is_void_v<Output>) {
        return {number, sizeof(Input), 0, run};
    } else {
        return {number, sizeof(Input), sizeof(Output), run};
    }
}

// Its structures have grown over time, and Linux asks only for their first fields.
template <auto kHandler>
constexpr Command extended(uint32_t number, size_t input_bytes, size_t output_bytes) {
    return {number | kExtended, input_bytes, output_bytes, command<kHandler>(number).run};
}

constexpr Command kCommands[] = {
    command<get_context_and_events>(IB_USER_VERBS_CMD_GET_CONTEXT),
    command<query_plain_device>(IB_USER_VERBS_CMD_QUERY_DEVICE),
    extended<query_device>(IB_USER_VERBS_EX_CMD_QUERY_DEVICE, sizeof(ib_uverbs_ex_query_device),
                           offsetof(ib_uverbs_ex_query_device_resp, odp_caps)),
    command<query_port>(IB_USER_VERBS_CMD_QUERY_PORT),
    command<alloc_pd>(IB_USER_VERBS_CMD_ALLOC_PD),
    command<dealloc_pd>(IB_USER_VERBS_CMD_DEALLOC_PD),
    command<create_ah>(IB_USER_VERBS_CMD_CREATE_AH),
    command<destroy_ah>(IB_USER_VERBS_CMD_DESTROY_AH),
    command<reg_mr>(IB_USER_VERBS_CMD_REG_MR),
    command<dereg_mr>(IB_USER_VERBS_CMD_DEREG_MR),
    command<create_channel>(IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL),
    command<create_plain_cq>(IB_USER_VERBS_CMD_CREATE_CQ),
    extended<create_cq>(IB_USER_VERBS_EX_CMD_CREATE_CQ, sizeof(ib_uverbs_ex_create_cq),
                        sizeof(ib_uverbs_ex_create_cq_resp)),
    command<destroy_cq>(IB_USER_VERBS_CMD_DESTROY_CQ),
    command<create_plain_qp>(IB_USER_VERBS_CMD_CREATE_QP),
    extended<create_qp>(IB_USER_VERBS_EX_CMD_CREATE_QP, offsetof(ib_uverbs_ex_create_qp, create_flags),
                        sizeof(ib_uverbs_ex_create_qp_resp)),
    command<open_qp>(IB_USER_VERBS_CMD_OPEN_QP),
    command<query_qp>(IB_USER_VERBS_CMD_QUERY_QP),
    command<modify_qp>(IB_USER_VERBS_CMD_MODIFY_QP),
    extended<modify_extended_qp>(IB_USER_VERBS_EX_CMD_MODIFY_QP, sizeof(ib_uverbs_modify_qp),
                                 sizeof(ib_uverbs_ex_modify_qp_resp)),
    command<destroy_qp>(IB_USER_VERBS_CMD_DESTROY_QP),
    command<create_plain_srq>(IB_USER_VERBS_CMD_CREATE_SRQ),
    command<create_srq>(IB_USER_VERBS_CMD_CREATE_XSRQ),
    command<modify_srq>(IB_USER_VERBS_CMD_MODIFY_SRQ),
    command<query_srq>(IB_USER_VERBS_CMD_QUERY_SRQ),
    command<destroy_srq>(IB_USER_VERBS_CMD_DESTROY_SRQ),
    command<open_xrcd>(IB_USER_VERBS_CMD_OPEN_XRCD),
    command<close_xrcd>(IB_USER_VERBS_CMD_CLOSE_XRCD),
};

const Command& find_command(uint32_t number) {
    const Command* found = std::ranges::find(kCommands, number, &Command::number);
    require(found != std::end(kCommands), EOPNOTSUPP, "the adapter has no such command");
    return *found;
}

std::span<std::byte> response_at(uint64_t address, size_t bytes) {
    require(address != 0 || bytes == 0, EFAULT, "the command has no place for its response");
    return {reinterpret_cast<std::byte*>(address), bytes};
}

// An extended command says where the driver's parts begin.
void run_extended(DeviceFile& file, const ib_uverbs_cmd_hdr& header, std::span<const std::byte> rest) {
    const auto more = DriverData{rest}.read<ib_uverbs_ex_cmd_hdr>();
    const std::span<const std::byte> input = rest.subspan(sizeof(more));
    const size_t core_in = header.in_words * kExtendedWord;
    const size_t core_out = header.out_words * kExtendedWord;
    require(core_in + more.provider_in_words * kExtendedWord == input.size() && more.cmd_hdr_reserved == 0,
            EINVAL, "the command's header does not match its length");
    const auto output = response_at(more.response, core_out + more.provider_out_words * kExtendedWord);
    run_command({file, {input.subspan(core_in), output.subspan(core_out)}}, header.command,
                input.first(core_in), output.first(core_out));
}

}  // namespace

void run_command(const Call& call, uint32_t number, std::span<const std::byte> input,
                 std::span<std::byte> output) {
    const Command& found = find_command(number);
    // libibverbs finds out whether the kernel has INVOKE_WRITE by this refusal, so it is not explained.
    require(input.size() >= found.input_bytes && output.size() >= found.output_bytes, ENOSPC, nullptr);
    std::ranges::fill(output, std::byte{0});
    found.run(call, input, output);
}

void run_written_command(DeviceFile& file, std::span<const std::byte> bytes) {
    const auto header = DriverData{bytes}.read<ib_uverbs_cmd_hdr>();
    const std::span<const std::byte> input = bytes.subspan(sizeof(header));
    const Command& found = find_command(header.command);
    if ((header.command & kExtended) != 0) {
        run_extended(file, header, input);
        return;
    }
    require(header.in_words * kWord == bytes.size(), EINVAL,
            "the command's header does not match its length");
    require(input.size() >= found.input_bytes && header.out_words * kWord >= found.output_bytes, ENOSPC,
            "the command or the room for its response is too short");
    // A command that has a response starts with its address.
    const auto output = found.output_bytes == 0
                            ? std::span<std::byte>{}
                            : response_at(DriverData{input}.read<uint64_t>(), header.out_words * kWord);
    run_command({file, {input.subspan(found.input_bytes), output.subspan(found.output_bytes)}},
                header.command, input.first(found.input_bytes), output.first(found.output_bytes));
}

}  // namespace softdev::mlx5
