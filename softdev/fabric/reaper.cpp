#include "softdev/fabric/reaper.hpp"

#include "softdev/fabric/records.hpp"

namespace softdev {
namespace {

void return_claimed_receive(ProcessId self, ProcessId dead) {
    const ClaimNote& note = process_record(dead).access.claim;
    if (!note.valid) {
        return;
    }
    Access access(self);
    Inbox inbox(access, *at<QueueRecord>(note.queue), note.queue_word, *at<QueueRecord>(note.cq),
                note.cq_word);
    if (!access.holds()) {
        return;
    }
    const Claim claim{note.index, note.position};
    const uint64_t state = inbox.receive(claim).state;
    if (state == receive_state(Phase::kTaken, claim.position, slot_of(dead))) {
        QpRecord& qp = *at<QpRecord>(note.qp);
        // A datagram arrives whole or not at all, and its queue pair serves other senders too.
        const bool datagram = qp.type == IBV_QPT_UD;
        if (!datagram) {
            fail_qp(qp, note.qp_epoch, Cause::kFatal);
        }
        inbox.complete(claim, {.qp_num = qp_number(qp),
                               .status = datagram ? Arrival::kUnused : uint8_t{IBV_WC_WR_FLUSH_ERR}});
    } else if (state == receive_state(Phase::kFilled, claim.position)) {
        // It may have been handed in already; the owner ignores a second ticket.
        inbox.hand_in(claim);
    }
}

void release_objects(AdapterRecord& adapter, ProcessId dead) {
    for_each_record(adapter.qps, [&](QpRecord& qp) {
        if (qp.holders.test(slot_of(dead))) {
            release_qp(adapter, qp, slot_of(dead));
        }
    });
    for_each_record(adapter.queues, [&](QueueRecord& queue) {
        if (queue.owner == dead) {
            release_queue(adapter, queue);
        }
    });
    for_each_record(adapter.regions, [&](RegionRecord& region) {
        if (region.owner == dead) {
            release_region(adapter, region);
        }
    });
    for_each_record(adapter.domains, [&](DomainRecord& domain) {
        if (domain.owner == dead) {
            release_domain(adapter, domain);
        }
    });
}

void reap(ProcessId self, ProcessId dead) {
    ProcessRecord& process = process_record(dead);
    return_claimed_receive(self, dead);
    for (uint32_t host = process.hosts.next(0); host < kMaxHosts; host = process.hosts.next(host + 1)) {
        for (AdapterRecord& adapter : find_host(host)->adapters) {
            release_objects(adapter, dead);
        }
        process.hosts.clear(host);
    }
    for (int kind = 0; kind < SOFTDEV_OBJECT_KINDS; ++kind) {
        fabric->live[kind] -= process.live[kind].exchange(0);
    }
    for (int kind = 0; kind < SOFTDEV_TOTAL_KINDS; ++kind) {
        fabric->total_of_the_dead[kind] += process.total[kind].exchange(0);
    }
    AccessRecord& access = process.access;
    if (access.sequence % 2 == 1) {
        // It may have changed somebody's object and died before saying so.
        for (uint32_t slot = 0; slot < fabric->process_slots_used; ++slot) {
            for (std::atomic<uint64_t>& buckets : fabric->processes[slot].qp_news.words) {
                buckets = UINT64_MAX;
            }
            call_attention(fabric->processes[slot], kCompletions | kQpStates | kSrqLimits);
        }
        for (int role = 0; role < kHazardCount; ++role) {
            if (const Offset thing = access.hazards[role]) {
                shut_out(static_cast<Hazard>(role), thing);
                access.hazards[role] = 0;
            }
        }
        access.claim.valid = false;
        ++access.sequence;
    }
    process.id = 0;
    process.taken = false;
}

}  // namespace

void reap_the_dead(ProcessId self) {
    const uint32_t slots = fabric->process_slots_used;
    for (uint32_t slot = 0; slot < slots; ++slot) {
        ProcessRecord& process = fabric->processes[slot];
        const ProcessId id = process.id;
        if (id == 0 || !has_died(process)) {
            continue;
        }
        ProcessId reaper = process.reaper;
        if (is_alive(reaper) || !process.reaper.compare_exchange_strong(reaper, self)) {
            continue;
        }
        if (process.id == id) {
            reap(self, id);
        } else {
            // Somebody else finished first, and the slot may have a new tenant.
            reaper = self;
            process.reaper.compare_exchange_strong(reaper, 0);
        }
    }
}

}  // namespace softdev
