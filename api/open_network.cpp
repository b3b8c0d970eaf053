#include "api/open_network.hpp"

namespace tl {

OpenedNetwork open_network(LinkHost& /*host*/, Address& /*own*/) {
    return {.why_missing = "this build has no network links"};
}

}  // namespace tl
