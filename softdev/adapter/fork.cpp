#include "softdev/adapter/fork.hpp"

#include <cstdlib>

#include "softdev/adapter/context.hpp"

namespace softdev {
namespace {

bool has_pinned = false;
bool was_initialized = false;

bool is_protected() {
    return was_initialized || std::getenv("RDMAV_FORK_SAFE") != nullptr ||
           std::getenv("IBV_FORK_SAFE") != nullptr;
}

}  // namespace

void note_pinning() {
    has_pinned = true;
}

void note_fork_protection() {
    was_initialized = true;
}

// Nothing reports it: posts succeed and never run, and no completion shows.
void lose_unprotected_queues() {
    if (current_process == nullptr || is_protected()) {
        return;
    }
    for (Context* open : current_process->contexts) {
        if (!open->settings.copy_on_fork && !open->cqs.empty()) {
            open->explain("fork: the queues are lost, since ibv_fork_init was not called");
            open->context.ops.post_send = [](ibv_qp*, ibv_send_wr*, ibv_send_wr**) { return 0; };
            open->context.ops.poll_cq = [](ibv_cq*, int, ibv_wc*) { return 0; };
        }
    }
}

int own::ibv_fork_init() {
    const bool is_needed = !settings_now().copy_on_fork;
    const Lock lock;
    if (has_pinned && !is_protected()) {
        return is_needed ? EINVAL : 0;
    }
    was_initialized = true;
    return 0;
}

ibv_fork_status own::ibv_is_fork_initialized() {
    if (settings_now().copy_on_fork) {
        return IBV_FORK_UNNEEDED;
    }
    const Lock lock;
    return is_protected() ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

}  // namespace softdev
