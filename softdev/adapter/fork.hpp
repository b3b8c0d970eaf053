// What a fork does on a kernel that does not copy pinned pages (copy_on_fork=0). The parent's next write to
// a queue gives it a fresh page, and the adapter keeps the old one, unless ibv_fork_init has kept such pages
// from the child. As in libibverbs, that state is inherited. Everything here needs the lock.
#pragma once

namespace softdev {

// From now on ibv_fork_init comes too late.
void note_pinning();

// For when the system's ibv_fork_init has succeeded.
void note_fork_protection();

void lose_unprotected_queues();

}  // namespace softdev
