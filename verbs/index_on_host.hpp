// Which of its host's ranks this process is, so that they can take the ports in turn.
#pragma once

#include "core/base/types.hpp"

namespace tl::verbs {

// Among the job's ranks on this host, if the launcher's variables tell. Otherwise it is the rank itself.
uint32_t index_on_host(Rank rank) noexcept;

}  // namespace tl::verbs
