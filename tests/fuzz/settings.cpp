// Arbitrary text as a setting's value and as a variable: either it parses, or Error names a setting.
#include "core/base/settings.hpp"

#include <cstdlib>

using namespace tl;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    const SettingInfo* setting = size == 0 ? nullptr : setting_at(data[0]);
    const std::string text(data + (setting != nullptr ? 1 : 0), data + size);
    const std::string variable =
        "TRUNKLINE_" + (setting != nullptr ? concat(setting->name, "=", text) : text);
    const std::array<const char*, 2> environment{variable.c_str(), nullptr};
    std::vector<std::string> warnings;
    try {
        const Settings settings = parse_settings(settings_in(environment.data(), warnings));
        if (settings.links.empty() || settings.qp_budget == 0 || settings.service_delay < Duration::zero()) {
            std::abort();
        }
    } catch (const Error& error) {
        if (!std::string_view(error.what()).starts_with("TRUNKLINE_")) {
            std::abort();
        }
    }
    return 0;
}
