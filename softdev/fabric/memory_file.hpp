// The nameless file behind a fabric, and how a launcher's descendants find it.
#pragma once

#include <sys/types.h>

#include <string>

namespace softdev {

inline constexpr const char* kFabricVariable = "SOFTDEV_FABRIC";

// Returns a close-on-exec descriptor, or -1 with errno set.
int create_memory_file();
std::string explain_failed_creation(int error);

// The value of SOFTDEV_FABRIC for a file that this process keeps open: "PID:DESCRIPTOR:INODE".
std::string locate_memory_file(int descriptor);

// Opens the file at such a location and names its keeper. Returns -1 with errno set if it is gone.
int open_memory_file(const char* location, pid_t& keeper);

}  // namespace softdev
