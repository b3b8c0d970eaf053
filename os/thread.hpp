// A background thread that stays out of the program's way, and the barrier by which it meets the caller.
#pragma once

#include <pthread.h>

#include <functional>

namespace tl::os {

// Has a small stack, and takes no signal but those of its own faults. Destruction joins it, so its body must
// have been told to end.
class Thread {
public:
    Thread(const char* name, std::function<void()> body);
    Thread(const Thread&) = delete;
    Thread& operator=(const Thread&) = delete;
    ~Thread();

private:
    std::function<void()> body_;
    pthread_t thread_{};
};

// Must succeed once before barrier_all_threads. It can take many milliseconds.
bool register_for_barriers() noexcept;

// Makes every running thread of this process pass a full memory barrier.
bool barrier_all_threads() noexcept;

}  // namespace tl::os
