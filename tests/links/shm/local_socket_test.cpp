// The passing of descriptors, on which the handshake rests.
#include "os/local_socket.hpp"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <array>
#include <functional>

#include "core/base/text.hpp"
#include "os/mapping.hpp"
#include "os/process.hpp"
#include "tests/support/footprint.hpp"

namespace tl::shm_test {
namespace {

using ::test::open_descriptors;

ino_t inode_of(const os::Descriptor& file) {
    struct stat status {};
    EXPECT_EQ(::fstat(file.get(), &status), 0);
    return status.st_ino;
}

// Runs `action` while this process has room for one more descriptor.
void with_room_for_one(const std::function<void()>& action) {
    const int lowest_free = os::make_memory_file("probe", 0).get();
    rlimit before{};
    ::getrlimit(RLIMIT_NOFILE, &before);
    const rlimit tight{.rlim_cur = static_cast<rlim_t>(lowest_free) + 1, .rlim_max = before.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &tight);
    action();
    ::setrlimit(RLIMIT_NOFILE, &before);
}

struct LocalSockets : testing::Test {
    void TearDown() override {
        received = {};
        EXPECT_EQ(open_descriptors(), open_at_first);
    }

    const std::string name = concat("trunkline-test-", os::random_word());
    const os::Descriptor listener = os::listen_local(name);
    const os::Descriptor near = os::connect_local(name);
    const os::Descriptor far = os::accept_local(listener);
    const os::Descriptor first = os::make_memory_file("first", 0);
    const os::Descriptor second = os::make_memory_file("second", 0);
    const size_t open_at_first = open_descriptors();
    std::array<std::byte, 8> packet{};
    std::array<os::Descriptor, 2> received;
};

TEST_F(LocalSockets, OnePacketCarriesSeveralDescriptorsInOrder) {
    ASSERT_TRUE(os::send_local(near, packet, {first.get(), second.get()}));
    ASSERT_TRUE(os::send_local(near, packet));
    ASSERT_EQ(os::receive_local(far, packet, received), 8);
    EXPECT_EQ(inode_of(received[0]), inode_of(first));
    EXPECT_EQ(inode_of(received[1]), inode_of(second));
    ASSERT_EQ(os::receive_local(far, packet, received), 8);
    EXPECT_FALSE(received[0] || received[1]);
}

TEST_F(LocalSockets, SurplusDescriptorsAreDropped) {
    const int file = first.get();
    EXPECT_FALSE(os::send_local(near, packet, {file, file, file, file, file}));
    for (size_t room = 0; room <= received.size(); ++room) {
        ASSERT_TRUE(os::send_local(near, packet, {file, file, file, file}));
        ASSERT_EQ(os::receive_local(far, packet, std::span(received).first(room)), 8);
        EXPECT_EQ(open_descriptors() - open_at_first, room);
    }
}

TEST_F(LocalSockets, AProcessShortOfDescriptorsStillGetsThePacket) {
    ASSERT_TRUE(os::send_local(near, packet, {first.get(), second.get()}));
    ssize_t length = 0;
    with_room_for_one([&] { length = os::receive_local(far, packet, received); });
    EXPECT_EQ(length, 8);
    EXPECT_EQ(inode_of(received[0]), inode_of(first));
    EXPECT_FALSE(received[1]);
}

}  // namespace
}  // namespace tl::shm_test
