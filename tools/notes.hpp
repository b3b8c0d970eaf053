// What a command says on standard error. A note that cannot be written is lost, and the command goes on.
#pragma once

#include <fmt/core.h>

#include <cstdio>

namespace trunkline::tools {

template <typename... Parts>
void print_note(fmt::format_string<Parts...> format, Parts&&... parts) {
    const std::string text = fmt::format(format, std::forward<Parts>(parts)...);
    std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace trunkline::tools
