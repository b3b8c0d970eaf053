// One reference to an XRC target, which lives for as long as any process holds one. Only the process that
// made a target connects it and gets its events.
#pragma once

#include "verbs/mlx5/opened_target.hpp"
#include "verbs/queue_pair.hpp"

namespace tl::verbs {

class XrcTarget {
public:
    // The maker's reference.
    explicit XrcTarget(Qp made) noexcept : number_(made ? made->qp_num : 0), qp_(std::move(made)) {}

    // One more reference. `file` is the one that names the domain. The error EINVAL means that the target's
    // last holder has closed it.
    static XrcTarget open(ibv_xrcd* domain, int file, uint32_t number) noexcept;

    explicit operator bool() const noexcept { return qp_ || on_mlx5_; }
    int error() const noexcept { return qp_.error() != 0 ? qp_.error() : on_mlx5_.error(); }
    uint32_t number() const noexcept { return number_; }

    // Whether the device says that it is connected to another end than this.
    bool leads_elsewhere(const Port& port, const FarEnd& far) const noexcept;

    // Stops its traffic, for every holder. Returns 0 or errno.
    int move_to_error() const noexcept;

private:
    using Mlx5Handle = Handle<mlx5::OpenedTarget, mlx5::close_target>;

    XrcTarget(Mlx5Handle opened, uint32_t number) noexcept : number_(number), on_mlx5_(std::move(opened)) {}

    uint32_t number_;
    Qp qp_;  // at most one of these two is set
    Mlx5Handle on_mlx5_;
};

}  // namespace tl::verbs
