#include "softdev/mlx5/virtual_file.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "softdev/fabric/layout.hpp"

namespace softdev::mlx5 {
namespace {

// Linux's default for the highest limit on descriptors.
constexpr int kMostDescriptors = 1 << 20;

struct FileTable {
    pid_t owner = getpid();
    FileTable* of_parent = nullptr;  // kept only so that leak checkers can see it

    // Lets a call on any other descriptor pass without a lock, as it must in a signal handler.
    Bitmap<kMostDescriptors> present{};
    std::mutex mutex;
    std::unordered_map<int, std::shared_ptr<VirtualFile>> files;
};

std::atomic<FileTable*> file_table{nullptr};
FileTable* inherited_table = nullptr;

void abandon_table() {
    if (FileTable* table = file_table.exchange(nullptr)) {
        table->of_parent = std::exchange(inherited_table, table);
    }
}

FileTable& made_table() {
    [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, abandon_table);
    FileTable* table = file_table;
    if (table == nullptr) {
        auto fresh = std::make_unique<FileTable>();
        if (file_table.compare_exchange_strong(table, fresh.get())) {
            table = fresh.release();
        }
    }
    return *table;
}

FileTable* table_with(int descriptor) {
    FileTable* table = file_table.load(std::memory_order_acquire);
    const bool has_it = table != nullptr && descriptor >= 0 && descriptor < kMostDescriptors &&
                        table->present.test(descriptor);
    return has_it ? table : nullptr;
}

}  // namespace

int enter_file(int descriptor, std::shared_ptr<VirtualFile> file) {
    if (descriptor >= kMostDescriptors) {
        close(descriptor);
        errno = EMFILE;
        return -1;
    }
    if (descriptor >= 0) {
        FileTable& table = made_table();
        const std::lock_guard lock(table.mutex);
        table.files[descriptor].swap(file);
        table.present.set(descriptor);
    }
    return descriptor;
}

std::shared_ptr<VirtualFile> find_file(int descriptor) {
    FileTable* table = table_with(descriptor);
    if (table == nullptr) {
        return nullptr;
    }
    const std::lock_guard lock(table->mutex);
    const auto found = table->files.find(descriptor);
    return found == table->files.end() ? nullptr : found->second;
}

void forget_file(int descriptor) {
    FileTable* table = table_with(descriptor);
    // A child of vfork shares this memory, and closes only its own descriptor.
    if (table == nullptr || table->owner != getpid()) {
        return;
    }
    std::unique_lock lock(table->mutex);
    table->present.clear(descriptor);
    const auto closed = table->files.extract(descriptor);
    // The file's destructor may close others.
    lock.unlock();
}

}  // namespace softdev::mlx5
