// The link between endpoints of one host. docs/shared-memory.md describes it.
#pragma once

#include <memory>

#include "core/peers/link.hpp"

namespace tl::shm {

// Fills in own.links and own.local. Throws if the host refuses shared memory or a socket. The host's wakers
// must outlive the link.
std::unique_ptr<Link> make_link(LinkHost& host, Address& own);

}  // namespace tl::shm
