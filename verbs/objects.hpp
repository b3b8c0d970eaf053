// Verbs objects other than queue pairs, and their events. Posting and polling use the raw handles.
//
// An object must be destroyed before those that it was made from. No descriptor here blocks, and every event
// is acknowledged as it is read, so no destructor waits.
#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string>

#include "core/base/types.hpp"
#include "verbs/handle.hpp"

namespace tl::verbs {

using Context = Handle<ibv_context, ibv_close_device>;
using Pd = Handle<ibv_pd, ibv_dealloc_pd>;
using Channel = Handle<ibv_comp_channel, ibv_destroy_comp_channel>;
using Cq = Handle<ibv_cq, ibv_destroy_cq>;
using Srq = Handle<ibv_srq, ibv_destroy_srq>;
using Mr = Handle<ibv_mr, ibv_dereg_mr>;
using Ah = Handle<ibv_ah, ibv_destroy_ah>;

int close_xrc_domain(ibv_xrcd* domain) noexcept;
using XrcDomain = Handle<ibv_xrcd, close_xrc_domain>;

int free_thread_domain(ibv_td* domain) noexcept;
using ThreadDomain = Handle<ibv_td, free_thread_domain>;

Context open_device(ibv_device* device) noexcept;
Channel make_channel(ibv_context* context) noexcept;

ThreadDomain make_thread_domain(ibv_context* context) noexcept;

// Stands for `pd`. Queues that are made in it take no locks.
Pd make_parent_domain(ibv_pd* pd, ibv_td* threads) noexcept;

// `channel` may be null.
Cq make_cq(ibv_context* context, uint32_t depth, ibv_comp_channel* channel) noexcept;

// Joins the domain that the file's inode names, or starts it.
XrcDomain open_xrc_domain(ibv_context* context, int file) noexcept;

// Each receive request has one buffer.
Srq make_srq(ibv_pd* pd, uint32_t depth) noexcept;
Srq make_xrc_srq(ibv_pd* pd, ibv_xrcd* domain, ibv_cq* cq, uint32_t depth) noexcept;
std::optional<uint32_t> xrc_srq_number(ibv_srq* srq) noexcept;

// For memory that the library owns; the caller's goes through Registrations. `access` is IBV_ACCESS_*.
Mr register_memory(ibv_pd* pd, const void* address, size_t length, unsigned access) noexcept;

// Requests name its first byte `remote_address`, which must lie as far into a page as `address` does.
Mr register_memory(ibv_pd* pd, const void* address, size_t length, unsigned access,
                   uint64_t remote_address) noexcept;

// Makes the channel's descriptor unreadable, and returns how many events it held.
unsigned drain_channel(ibv_comp_channel* channel) noexcept;

struct AsyncEvent {
    ibv_event_type type{};
    uint8_t port = 0;        // if it concerns a port
    void* cookie = nullptr;  // its queue pair's, if it concerns one
};

std::optional<AsyncEvent> next_event(ibv_context* context) noexcept;

// For set-up, where a refusal is fatal: "cannot create `what`: ...", with the remedy if it may be memlock.
[[noreturn]] void throw_refusal(std::string_view what, int error);

template <typename Object, auto Destroy>
Handle<Object, Destroy> or_throw(Handle<Object, Destroy> made, std::string_view what) {
    if (!made) {
        throw_refusal(what, made.error());
    }
    return made;
}

}  // namespace tl::verbs
