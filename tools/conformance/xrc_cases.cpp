// XRC. A context stands for a process here: the kernel counts references by context.
#include <fcntl.h>

#include "tools/conformance/side.hpp"

namespace trunkline::conformance {
namespace {

struct XrcReceiver : Side {
    XrcReceiver(const Target& target, const DomainFile& file)
        : Side(target), domain(open_domain(file.descriptor())), srq(make_xrc_srq(domain)) {}

    ibv_xrcd* domain;
    ibv_srq* srq;
    ibv_qp* handle = nullptr;
};

// One XRC connection from `origin` to a domain that two receivers share. The first makes the target.
struct TestTrunk {
    explicit TestTrunk(const Target& target, const Tuning& tuning = {})
        : origin(target), first(target, file), second(target, file), qp(origin.make_qp(IBV_QPT_XRC_SEND)) {
        first.handle = first.make_target(first.domain);
        first.connect(first.handle, origin.address_of(qp), tuning);
        origin.connect(qp, first.address_of(first.handle), tuning);
    }

    void open_second() { second.open_target(second.domain, first.handle->qp_num); }

    ibv_wc deliver_to(const XrcReceiver& receiver) const {
        origin.fill(0, 100);
        post_receive(receiver.srq, 1, receiver.sge(0, 100));
        post(qp, {.id = 2, .sges = {origin.sge(0, 100)}, .srq_number = number_of(receiver.srq)});
        origin.expect(2);
        const ibv_wc wc = receiver.expect(1);
        receiver.expect_filled(0, 100);
        return wc;
    }

    Work rdma(ibv_wr_opcode opcode, const XrcReceiver& receiver) const {
        return {.opcode = opcode,
                .id = 1,
                .sges = {origin.sge(0, 8)},
                .address = receiver.address(0),
                .rkey = receiver.mr->rkey,
                .srq_number = number_of(receiver.srq)};
    }

    void expect_invalid_srq(uint32_t number) const {
        post(qp, {.id = 1, .srq_number = number});
        expect_completion(origin.cq, 1, {IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_INV_RD_REQ_ERR});
        await_state(qp, IBV_QPS_ERR);
    }

    DomainFile file;
    Side origin;
    XrcReceiver first;
    XrcReceiver second;
    ibv_qp* qp;
};

void expect_errno(const void* result, int error, const std::string& what) {
    const int actual = errno;
    require(result == nullptr, what + " succeeded");
    require_equal(actual, error, "the error of " + what);
}

void domain_flags(const Target& target) {
    const DomainFile file;
    Side one(target);
    Side other(target);
    expect_errno(one.try_open_domain(file.descriptor(), 0), EAGAIN, "opening a missing domain");
    ibv_xrcd* made = one.try_open_domain(file.descriptor(), O_CREAT | O_EXCL);
    require(made != nullptr, "O_EXCL could not make a new domain");
    expect_errno(other.try_open_domain(file.descriptor(), O_CREAT | O_EXCL), EINVAL,
                 "O_EXCL on an existing domain");
    ibv_xrcd* joined = other.try_open_domain(file.descriptor(), 0);
    require(joined != nullptr, "an existing domain could not be opened");
    require_success(one.destroy(made), "ibv_close_xrcd");
    require_success(other.destroy(joined), "ibv_close_xrcd");
    expect_errno(one.try_open_domain(file.descriptor(), 0), EAGAIN, "opening a domain that all have closed");
}

void domain_in_use(const Target& target) {
    TestTrunk trunk(target);
    require_equal(trunk.second.destroy(trunk.second.domain), EBUSY, "the result of closing under an SRQ");
    require_success(trunk.first.destroy(trunk.first.srq), "ibv_destroy_srq");
    require_equal(trunk.first.destroy(trunk.first.domain), EBUSY, "the result of closing under a target");
}

void sender_has_no_receive_side(const Target& target) {
    Side side(target);
    side.open_domain(-1);
    ibv_qp_init_attr attributes = side.qp_attributes(IBV_QPT_XRC_SEND);
    attributes.srq = side.make_srq();
    if (ibv_qp* qp = ibv_create_qp(side.pd, &attributes)) {
        ibv_destroy_qp(qp);
        throw Failure("an XRC_SEND queue pair with an SRQ was accepted");
    }
}

void one_connection_two_receivers(const Target& target) {
    TestTrunk trunk(target);
    trunk.open_second();
    for (const XrcReceiver* receiver : {&trunk.first, &trunk.second}) {
        require_equal(trunk.deliver_to(*receiver).qp_num, trunk.first.handle->qp_num, "qp_num");
    }
    expect_no_completion(trunk.first.cq);
}

void source_is_the_srq(const Target& target) {
    const TestTrunk trunk(target);
    require_equal(trunk.deliver_to(trunk.first).src_qp, number_of(trunk.first.srq), "src_qp");
}

void write_read_and_add(const Target& target) {
    const TestTrunk trunk(target);
    const auto apply = [&](ibv_wr_opcode opcode, uint64_t value) {
        trunk.origin.word(0) = value;
        Work work = trunk.rdma(opcode, trunk.first);
        work.operand = value;
        post(trunk.qp, work);
        trunk.origin.expect(1);
        return trunk.origin.word(0);
    };
    apply(IBV_WR_RDMA_WRITE, 40);
    require_equal(apply(IBV_WR_RDMA_READ, 0), 40, "the word read back");
    if (trunk.origin.device.atomic_cap != IBV_ATOMIC_NONE) {
        require_equal(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 2), 40, "the word before the addition");
        require_equal(apply(IBV_WR_RDMA_READ, 0), 42, "the word after the addition");
    }
}

void key_belongs_to_the_srq(const Target& target) {
    TestTrunk trunk(target);
    Work write = trunk.rdma(IBV_WR_RDMA_WRITE, trunk.first);
    write.srq_number = number_of(trunk.first.make_xrc_srq(trunk.first.domain, trunk.first.make_pd()));
    post(trunk.qp, write);
    trunk.origin.expect(1, IBV_WC_REM_ACCESS_ERR);
}

void empty_srq_blocks_the_connection(const Target& target) {
    TestTrunk trunk(target, {.rnr_timer = 12});
    trunk.open_second();
    post_receive(trunk.second.srq, 1, trunk.second.sge(0, 1));
    post(trunk.qp, {.id = 2, .srq_number = number_of(trunk.first.srq)});
    post(trunk.qp, {.id = 3, .srq_number = number_of(trunk.second.srq)});
    expect_no_completion(trunk.second.cq);
    post_receive(trunk.first.srq, 4, trunk.first.sge(0, 1));
    trunk.origin.expect(2);
    trunk.origin.expect(3);
    trunk.second.expect(1);
}

void target_outlives_its_maker(const Target& target) {
    TestTrunk trunk(target);
    trunk.open_second();
    require_success(trunk.first.destroy(trunk.first.handle), "ibv_destroy_qp");
    trunk.deliver_to(trunk.second);
}

// The second receiver has the domain open, and that is not enough.
void target_goes_with_its_last_handle(const Target& target) {
    TestTrunk trunk(target, kShortTimeout);
    const uint32_t number = trunk.first.handle->qp_num;
    require_success(trunk.first.destroy(trunk.first.handle), "ibv_destroy_qp");
    post(trunk.qp, {.id = 1, .srq_number = number_of(trunk.second.srq)});
    trunk.origin.expect(1, IBV_WC_RETRY_EXC_ERR);
    expect_errno(trunk.second.try_open_target(trunk.second.domain, number), EINVAL,
                 "opening a destroyed target");
}

void srq_destroyed(const Target& target) {
    TestTrunk trunk(target);
    const uint32_t number = number_of(trunk.second.srq);
    require_success(trunk.second.destroy(trunk.second.srq), "ibv_destroy_srq");
    trunk.expect_invalid_srq(number);
    await_state(trunk.first.handle, IBV_QPS_ERR);
}

void events_reach_only_the_maker(const Target& target) {
    TestTrunk trunk(target);
    trunk.open_second();
    const uint32_t number = number_of(trunk.second.srq);
    require_success(trunk.second.destroy(trunk.second.srq), "ibv_destroy_srq");
    trunk.expect_invalid_srq(number);
    require(trunk.first.expect_event(IBV_EVENT_QP_ACCESS_ERR).element.qp == trunk.first.handle,
            "the event names another target");
    require(!trunk.second.find_event({IBV_EVENT_QP_ACCESS_ERR}, false), "an opened handle got the event");
}

void domains_are_separate(const Target& target) {
    TestTrunk trunk(target);
    const DomainFile other_file;
    XrcReceiver stranger(target, other_file);
    post_receive(stranger.srq, 1, stranger.sge(0, 1));
    trunk.expect_invalid_srq(number_of(stranger.srq));
    expect_no_completion(stranger.cq);
    expect_errno(stranger.try_open_target(stranger.domain, trunk.first.handle->qp_num), EINVAL,
                 "opening another domain's target");
}

void message_too_long(const Target& target) {
    const TestTrunk trunk(target);
    post_receive(trunk.first.srq, 1, trunk.first.sge(0, 64));
    post(trunk.qp, {.id = 2, .sges = {trunk.origin.sge(0, 65)}, .srq_number = number_of(trunk.first.srq)});
    trunk.origin.expect(2, IBV_WC_REM_INV_REQ_ERR);
    trunk.first.expect(1, IBV_WC_LOC_LEN_ERR);
    await_state(trunk.first.handle, IBV_QPS_ERR);
}

}  // namespace

std::vector<Case> xrc_cases() {
    return {{"xrc.domain_flags", Weight::kReliedOn, domain_flags},
            {"xrc.domain_in_use", Weight::kDescriptive, domain_in_use},
            {"xrc.sender_has_no_receive_side", Weight::kDescriptive, sender_has_no_receive_side},
            {"xrc.one_connection_two_receivers", Weight::kReliedOn, one_connection_two_receivers},
            {"xrc.source_is_the_srq", Weight::kDescriptive, source_is_the_srq},
            {"xrc.write_read_and_add", Weight::kReliedOn, write_read_and_add},
            {"xrc.key_belongs_to_the_srq", Weight::kDescriptive, key_belongs_to_the_srq},
            {"xrc.empty_srq_blocks_the_connection", Weight::kReliedOn, empty_srq_blocks_the_connection},
            {"xrc.target_outlives_its_maker", Weight::kReliedOn, target_outlives_its_maker},
            {"xrc.target_goes_with_its_last_handle", Weight::kReliedOn, target_goes_with_its_last_handle},
            {"xrc.srq_destroyed", Weight::kReliedOn, srq_destroyed},
            {"xrc.events_reach_only_the_maker", Weight::kDescriptive, events_reach_only_the_maker},
            {"xrc.domains_are_separate", Weight::kReliedOn, domains_are_separate},
            {"xrc.message_too_long", Weight::kDescriptive, message_too_long}};
}

}  // namespace trunkline::conformance
