#include "core/base/settings.hpp"

#include <gtest/gtest.h>

#include <fstream>

namespace tl {
namespace {

Settings with(const std::string& name, const std::string& value) {
    const SettingValue given{name, value};
    return parse_settings({&given, 1});
}

TEST(Settings, SizesTakeTheUsualSpellings) {
    for (const char* text : {"65536", "64k", "64K", "64KiB", " 64 kB "}) {
        EXPECT_EQ(with("unexpected_budget", text).unexpected_budget, 64 * kKiB) << text;
    }
    EXPECT_EQ(with("PINNED_BUDGET", "64 MB").pinned_budget, 64 * kMiB);
    EXPECT_FALSE(with("pinned_budget", "Auto").pinned_budget);
}

TEST(Settings, ListsIgnoreCaseAndSpaces) {
    const Settings settings = with("links", " XRC , shm,");
    EXPECT_EQ(concat(settings.links), "shm,xrc");
    EXPECT_TRUE(settings.links_chosen);
    EXPECT_FALSE(with("links", "").links_chosen);
}

TEST(Settings, AWrongValueIsAnErrorThatNamesTheSetting) {
    const std::vector<SettingValue> wrong{{"UNEXPECTED_BUDGET", "12Q"},
                                          {"UNEXPECTED_BUDGET", "-1"},
                                          {"UNEXPECTED_BUDGET", "99999999999999999T"},
                                          {"LINKS", "sctp"},
                                          {"LINKS", ","},
                                          {"LINKS", "self"},
                                          {"SL", "16"},
                                          {"TRAFFIC_CLASS", "256"},
                                          {"ON_DEMAND_PAGING", "auto"},
                                          {"QP_BUDGET", "0"},
                                          {"QP_BUDGET", "1 0"},
                                          {"PINNED_BUDGET", "6 4M"},
                                          {"PEER_TIMEOUT", "1 0s"},
                                          {"LINKS", "x rc"},
                                          {"GID", "1 0.0.0.0/8"},
                                          {"PKEY", "0x10000"},
                                          {"GID", "10.0.0.0/33"},
                                          {"GID", "fd00::/129"},
                                          {"GID", "10.0.0.0/"},
                                          {"GID", "/8"},
                                          {"GID", "host/8"},
                                          {"GID", "256"},
                                          {"LOG", "loud"},
                                          {"PEER_TIMEOUT", "5ms"},
                                          {"RELAXED_ORDERING", "maybe"}};
    for (const auto& [name, value, place] : wrong) {
        try {
            with(name, value);
            ADD_FAILURE() << name << "=" << value << " was accepted";
        } catch (const Error& error) {
            EXPECT_EQ(error.status(), Status::bad_setting);
            EXPECT_TRUE(std::string(error.what()).starts_with(concat("TRUNKLINE_", name, " is '", value)))
                << error.what();
        }
    }
}

TEST(Settings, TheEnvironmentIsReadAndMisspellingsAreNamed) {
    const std::array<const char*, 5> environment{"PATH=/bin", "TRUNKLINE_SL=3", "TRUNKLINE_SOFTDEV=xrc=0",
                                                 "TRUNKLINE_STAT=x", nullptr};
    std::vector<std::string> warnings;
    EXPECT_EQ(parse_settings(settings_in(environment.data(), warnings)).service_level, 3U);
    EXPECT_EQ(warnings,
              std::vector<std::string>{"TRUNKLINE_STAT is not a setting; the nearest is TRUNKLINE_STATS"});
}

TEST(Settings, TheManualListsExactlyTheTable) {
    std::vector<std::string> table;
    for (size_t index = 0; const SettingInfo* info = setting_at(index); ++index) {
        std::string name = info->name;
        for (char& letter : name) {
            letter = static_cast<char>(std::toupper(letter));
        }
        const std::string shown =
            *info->default_value == '\0' ? "none" : concat("`", info->default_value, "`");
        table.push_back(concat("| `TRUNKLINE_", name, "` | ", shown, " | ", info->help, " |"));
    }
    std::vector<std::string> manual;
    std::ifstream page(SOURCE_DIR "/docs/settings.md");
    for (std::string line; std::getline(page, line);) {
        if (line.starts_with("| `TRUNKLINE_")) {
            manual.push_back(line);
        }
    }
    for (size_t index = 0; index < table.size(); ++index) {
        EXPECT_EQ(index < manual.size() ? manual[index] : "", table[index]);
    }
    EXPECT_EQ(manual.size(), table.size());
}

}  // namespace
}  // namespace tl
