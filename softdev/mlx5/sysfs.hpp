// The files by which a ConnectX is found: its folders in /sys, and its nodes in /dev/infiniband. They exist
// only in memory, and show the calling thread's pretend host. They hide the machine's own.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "softdev/mlx5/virtual_file.hpp"

struct ibv_context;

namespace softdev {
struct Device;
}

namespace softdev::mlx5 {

// A ConnectX-6.
inline constexpr uint32_t kVendor = 0x02c9;
inline constexpr uint32_t kPciVendor = 0x15b3;
inline constexpr uint32_t kPciDevice = 0x101b;
inline constexpr uint64_t kFirmware = uint64_t{20} << 32 | 39 << 16 | 1002;

struct Node {
    enum class Kind { kMissing, kText, kFolder, kDevice };

    Kind kind = Kind::kMissing;
    std::string path;  // without links
    std::string text;
    std::vector<std::string> entries;
    Device* device = nullptr;
    uint32_t host = 0;

    void describe(struct stat& status) const;

    // Returns a descriptor, or -1 with errno set.
    int open(int flags) const;
};

// Nothing if the path is the machine's to answer, as every path is without driver=mlx5. A relative one
// starts at the descriptor `folder`.
std::optional<Node> find_node(int folder, const char* path);

// While it lives, this thread sees the files of the context's host, whatever its own. libibverbs answers some
// queries from them, and one process may have contexts on many hosts.
class HostOfContext {
public:
    explicit HostOfContext(const ibv_context& context);
    ~HostOfContext();
    HostOfContext(const HostOfContext&) = delete;
    HostOfContext& operator=(const HostOfContext&) = delete;

private:
    const Device* outer_;
};

class OpenFolder final : public VirtualFile {
public:
    explicit OpenFolder(Node node) : node_(std::move(node)) {}

    const std::string& path() const { return node_.path; }

    // Null at the end.
    dirent* next_entry();

private:
    Node node_;
    size_t position_ = 0;
    dirent entry_{};
};

}  // namespace softdev::mlx5
