#include "verbs/xrc_target.hpp"

#include <algorithm>

#include "os/standard_streams.hpp"

namespace tl::verbs {

XrcTarget XrcTarget::open(ibv_xrcd* domain, int file, uint32_t number) noexcept {
    if (mlx5::drives(domain->context)) {
        // This opens the domain again, which may cost a descriptor.
        const os::StandardStreamGuard guard;
        return {Mlx5Handle(mlx5::open_target(domain->context, file, number)), number};
    }
    ibv_qp_open_attr attributes{};
    attributes.comp_mask =
        IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_CONTEXT | IBV_QP_OPEN_ATTR_TYPE;
    attributes.qp_num = number;
    attributes.xrcd = domain;
    attributes.qp_type = IBV_QPT_XRC_RECV;
    return XrcTarget(Qp(ibv_open_qp(domain->context, &attributes)));
}

bool XrcTarget::leads_elsewhere(const Port& port, const FarEnd& far) const noexcept {
    ibv_qp_attr found{};
    ibv_qp_init_attr made_with{};
    const int error = qp_ ? ibv_query_qp(qp_.get(), &found, IBV_QP_AV | IBV_QP_DEST_QPN, &made_with)
                          : mlx5::query(*on_mlx5_.get(), found);
    if (error != 0) {
        return false;
    }
    const ibv_ah_attr path = port.path_to(far.port, number_, far.qp_number);
    const bool same_port = path.is_global != 0
                               ? std::ranges::equal(path.grh.dgid.raw, found.ah_attr.grh.dgid.raw)
                               : path.dlid == found.ah_attr.dlid;
    return !same_port || found.dest_qp_num != far.qp_number;
}

int XrcTarget::move_to_error() const noexcept {
    return qp_ ? break_qp(qp_.get()) : mlx5::move_to_error(*on_mlx5_.get());
}

}  // namespace tl::verbs
