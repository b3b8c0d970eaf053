// The links that a user can name, and that counter files have keys for: all but an endpoint's way to itself.
#pragma once

#include <span>

#include "core/base/types.hpp"

namespace trunkline::tools {

static_assert(tl::index_of(tl::LinkKind::self) + 1 == tl::kLinkKinds);
inline constexpr auto kLinks = std::span(tl::kLinkNames).first<tl::kLinkKinds - 1>();

}  // namespace trunkline::tools
