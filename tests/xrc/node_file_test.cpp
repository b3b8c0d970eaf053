#include "xrc/node_file.hpp"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include "os/local_socket.hpp"
#include "tests/links/shm/child.hpp"

namespace tl::xrc {
namespace {

struct NodeFiles : testing::Test {
    static ino_t inode_of(const NodeFile& file) {
        struct stat status {};
        EXPECT_EQ(::fstat(file.descriptor(), &status), 0);
        EXPECT_EQ(status.st_mode & (S_IRWXG | S_IRWXO), 0);
        return status.st_ino;
    }

    const std::string name = concat("trunkline-test-", os::random_word());
    const os::DescriptorSet wakers;
    const Log log{LogLevel::none, "", Rank{}};
};

TEST_F(NodeFiles, AreSharedByNameThoughNobodyPolls) {
    const NodeFile first(name, wakers, log);
    const NodeFile second(name, wakers, log);
    const NodeFile other(name + "-other", wakers, log);
    EXPECT_EQ(inode_of(first), inode_of(second));
    EXPECT_EQ(first.node(), second.node());
    EXPECT_NE(inode_of(first), inode_of(other));
    EXPECT_NE(first.node(), other.node());
}

TEST_F(NodeFiles, LeaveTheirNameFreeWhenTheLastGoes) {
    {
        const NodeFile first(name, wakers, log);
        const NodeFile second(name, wakers, log);
        EXPECT_FALSE(os::listen_local(name));
    }
    EXPECT_TRUE(os::listen_local(name));
}

TEST_F(NodeFiles, AreNotSharedWithAnotherUser) {
    if (::geteuid() != 0) {
        GTEST_SKIP() << "only root can start processes of two users";
    }
    constexpr uid_t kNobody = 65534;
    const NodeFile own(name, wakers, log);
    shm_test::Child stranger([&] {
        const os::DescriptorSet own_wakers;
        return ::setuid(kNobody) == 0 && NodeFile(name, own_wakers, log).node() != own.node() ? 0 : 1;
    });
    EXPECT_EQ(stranger.join(), 0);
}

TEST_F(NodeFiles, DoNotWaitLongForAStoppedNeighbour) {
    const os::Descriptor stopped = os::listen_local(name);
    const NodeFile first(name, wakers, log, std::chrono::milliseconds(20));
    const NodeFile second(name, wakers, log, std::chrono::milliseconds(20));
    EXPECT_NE(inode_of(first), inode_of(second));
    EXPECT_NE(first.node(), second.node());
}

}  // namespace
}  // namespace tl::xrc
