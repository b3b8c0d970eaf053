// Keeps new descriptors off the numbers 0 to 2, where a program that has closed them would print into ours.
//
// Moving a descriptor afterwards is too late for another thread's print, and impossible for those that
// libibverbs, hwloc and PMIx keep. So the numbers are occupied while descriptors are made, by stand-ins on
// which reading and writing fail as on a closed one. The last guard of the process frees them again.
#pragma once

namespace tl::os {

// It costs a few system calls, and leaves errno alone.
class StandardStreamGuard {
public:
    StandardStreamGuard() noexcept;
    StandardStreamGuard(const StandardStreamGuard&) = delete;
    StandardStreamGuard& operator=(const StandardStreamGuard&) = delete;
    ~StandardStreamGuard();
};

}  // namespace tl::os
