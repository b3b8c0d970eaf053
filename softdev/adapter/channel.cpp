// The verbs of completion channels.
#include "softdev/adapter/completion_queue.hpp"

using namespace softdev;

ibv_comp_channel* own::ibv_create_comp_channel(ibv_context* context) {
    constexpr const char* kCall = "ibv_create_comp_channel";
    Lock lock;
    Context& home = context_of(context);
    if (!home.may_create(kCall)) {
        return nullptr;
    }
    auto* channel = home.create<Channel>();
    if (channel->fd < 0) {
        lock.unlock();
        home.destroy(*channel, kCall);
        return home.refuse_creation(EMFILE, kCall, "no descriptor is free");
    }
    return channel;
}

int own::ibv_destroy_comp_channel(ibv_comp_channel* channel) {
    return context_of(channel->context).destroy(*static_cast<Channel*>(channel), "ibv_destroy_comp_channel");
}

int own::ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** user_context) {
    Context& home = context_of(channel->context);
    Lock lock;
    if (home.is_inherited()) {
        home.refuse(EACCES, "ibv_get_cq_event", "the channel belongs to the parent of this process");
        return -1;
    }
    home.process.attend();
    const std::optional<Cq*> next = static_cast<Channel*>(channel)->events.pop(lock);
    if (!next) {
        return -1;
    }
    ++(*next)->unacknowledged_events;
    *cq = (*next)->verbs();
    *user_context = (*next)->cq_context;
    return 0;
}

void own::ibv_ack_cq_events(ibv_cq* cq, unsigned count) {
    const Lock lock;
    Context& home = context_of(cq->context);
    if (!home.is_inherited()) {
        cq_of(cq).unacknowledged_events -= count;
        home.process.acknowledged.notify_all();
    }
}
