// The pretend host that the calling thread is on. It also answers gethostname and uname, and touches
// neither the fabric nor a lock, so that the adapter is inert in a program that never calls a verb.
#pragma once

#include <string>

namespace softdev {

// The real name, if no pretend one is set.
std::string host_name();

// Null withdraws the name.
void set_process_host(const char* name);
void set_thread_host(const char* name);

}  // namespace softdev
