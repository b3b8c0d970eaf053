// Makes the library's allocations fail, in any of its threads: operator new and mmap. Those of the tests and
// of the software adapter, which stands for hardware, are spared.
#pragma once

#include <cstdint>

namespace test {

// For as long as it lives. There is at most one at a time.
class FailingAllocations {
public:
    struct Plan {
        uint64_t first = 0;   // counting from 0
        uint64_t count = 1;   // in a row, which lasts at most 100 ms
        uint64_t period = 0;  // they fail again after so many, unless this is 0
    };

    explicit FailingAllocations(const Plan& plan);
    FailingAllocations(const FailingAllocations&) = delete;
    FailingAllocations& operator=(const FailingAllocations&) = delete;
    ~FailingAllocations();

    // In this process so far.
    static uint64_t failures();
};

}  // namespace test
