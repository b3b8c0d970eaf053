// Lines on standard error, each of which names the host, the port and the rank. At the default level only
// a mistake of the user's prints one.
#pragma once

#include <string>

#include "core/base/text.hpp"

namespace tl {

enum class LogLevel : uint8_t { none, warn, info, debug };

class Log {
public:
    Log(LogLevel level, std::string host, Rank rank) : level_(level), host_(std::move(host)), rank_(rank) {}

    void set_port(std::string port) { port_ = std::move(port); }

    template <typename... Parts>
    void warn(const Parts&... parts) const noexcept {
        at(LogLevel::warn, parts...);
    }
    template <typename... Parts>
    void info(const Parts&... parts) const noexcept {
        at(LogLevel::info, parts...);
    }
    template <typename... Parts>
    void debug(const Parts&... parts) const noexcept {
        at(LogLevel::debug, parts...);
    }

    // At any level: for output that a setting of its own has asked for.
    void print(std::string_view line) const;

private:
    template <typename... Parts>
    void at(LogLevel level, const Parts&... parts) const noexcept {
        if (level <= level_) [[unlikely]] {
            try {
                print(concat(parts...));
            } catch (const std::bad_alloc&) {
                return;
            }
        }
    }

    LogLevel level_;
    std::string host_;
    std::string port_ = "-";
    Rank rank_;
};

}  // namespace tl
