// What released programs rely on, and abidiff cannot see: constants, the inline C++ API, and options of
// another header's size.
#include <gtest/gtest.h>

#include <cstring>

#include "trunkline/trunkline.hpp"

namespace trunkline {
namespace {

// Programs have these compiled in.
static_assert(TL_ADDRESS_MAX == 256);
static_assert(TL_JOB_SIZE_MAX >= 0x1000'0000);
static_assert(TL_ANY_SOURCE == UINT32_MAX);
static_assert(TL_ANY_TAG == UINT32_MAX);
static_assert(TL_ALL_PEERS == UINT32_MAX);
static_assert(TL_THREAD_SAFE == 1);
static_assert(TL_SEND_SYNC == 1 && TL_SEND_MAY_FINISH == 2);
static_assert(TL_EXPOSE_READ_ONLY == 1 && TL_EXPOSE_ADAPTER_ATOMICS == 2);

constexpr bool holds(Envelope envelope, uint32_t context, uint32_t tag) {
    const auto [its_peer, its_tag, its_context] = envelope;
    return its_peer == Rank{1} && its_context == context && its_tag == tag;
}

static_assert(std::is_aggregate_v<Envelope>);
static_assert(holds({Rank{1}}, 0, 0));
static_assert(holds({Rank{1}, 11}, 0, 11));
static_assert(holds({Rank{1}, 11, 7}, 7, 11));
static_assert(holds({.peer = Rank{1}, .context = 7}, 7, 0));
static_assert(holds({.peer = Rank{1}, .tag = 11, .context = 7}, 7, 11));
static_assert(holds(Envelope::of(Rank{1}, ContextId{7}, TagId{11}), 7, 11));

template <typename First, typename Second>
constexpr bool kMakesEnvelope = requires(First first, Second second) {
    Envelope::of(Rank{}, first, second);
};

template <typename First, typename Second>
constexpr bool kNotifies = requires(Endpoint endpoint, First first, Second second) {
    endpoint.put_and_notify(Key{}, 0, {}, first, second, Wrid{});
};

static_assert(!kMakesEnvelope<TagId, ContextId> && !kMakesEnvelope<uint32_t, uint32_t>);
static_assert(std::is_invocable_v<decltype(&Endpoint::put_notify), Endpoint, Key, int,
                                  std::span<const std::byte>, int, int, Wrid>);
static_assert(kNotifies<ContextId, TagId> && !kNotifies<uint32_t, uint32_t>);
static_assert(!kNotifies<TagId, ContextId> && !kNotifies<ContextId, uint32_t>);

struct OptionsOfAnotherHeader : testing::Test {
    tl_status create(size_t size) {
        given.known.struct_size = static_cast<uint32_t>(size);
        // A block of just that size lets the address sanitizer see a read beyond it.
        std::vector<std::byte> block(std::clamp(size, sizeof(uint32_t), sizeof given));
        std::memcpy(block.data(), &given, block.size());
        tl_endpoint* endpoint = nullptr;
        const tl_status status =
            tl_create(0, 1, reinterpret_cast<const tl_options*>(block.data()), &endpoint, &error);
        tl_close(endpoint);
        return status;
    }

    bool error_mentions(const char* words) const { return std::strstr(error.message, words) != nullptr; }

    struct {
        tl_options known = TL_OPTIONS_INIT;
        uint64_t newer = 0;
    } given;
    tl_error error{};
};

TEST_F(OptionsOfAnotherHeader, AreReadAsFarAsTheyReach) {
    const tl_setting wrong{"no_such_setting", "1"};
    given.known.settings = &wrong;
    given.known.setting_count = 1;
    EXPECT_EQ(create(offsetof(tl_options, job_key)), TL_ERR_SETTING);
    EXPECT_EQ(create(offsetof(tl_options, settings)), TL_OK) << error.message;
}

TEST_F(OptionsOfAnotherHeader, MayBeLongerWhileTheAdditionsAreUnset) {
    EXPECT_EQ(create(sizeof given), TL_OK) << error.message;
    given.newer = 1;
    EXPECT_EQ(create(sizeof given), TL_ERR_ARGUMENT);
    EXPECT_TRUE(error_mentions("newer than this library")) << error.message;
}

TEST_F(OptionsOfAnotherHeader, AreRefusedAtASizeThatNoHeaderHas) {
    for (const size_t size : {size_t{0}, size_t{4}, sizeof(tl_options) - 1, size_t{1} << 30}) {
        EXPECT_EQ(create(size), TL_ERR_ARGUMENT) << size;
        EXPECT_TRUE(error_mentions("TL_OPTIONS_INIT")) << error.message;
    }
}

}  // namespace
}  // namespace trunkline
