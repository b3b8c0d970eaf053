/* Trunkline's C API, which is also its binary interface. trunkline.hpp wraps it for C++.
 *
 * An operation is accepted when its call returns TL_OK. It then completes exactly once, through tl_poll or
 * tl_wait, under the WRID that the caller gave it, and its buffer belongs to the library until then. A call
 * that returns an error has accepted nothing and leaves the endpoint usable. Operations complete in any
 * order; messages from one endpoint to another match in the order sent.
 *
 * An endpoint takes one caller at a time, unless it was made with TL_THREAD_SAFE. Callbacks run only inside
 * the caller's own calls, and only a tl_handler may call the library. */
#ifndef TRUNKLINE_TRUNKLINE_H
#define TRUNKLINE_TRUNKLINE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TL_API __attribute__((visibility("default")))

typedef struct tl_endpoint tl_endpoint;
typedef uint32_t tl_rank;
typedef uint64_t tl_wrid;

#define TL_ANY_SOURCE UINT32_MAX
#define TL_ANY_TAG UINT32_MAX

/* Errors are negative. */
typedef enum tl_status {
    TL_OK = 0,
    TL_DONE = 1,             /* it finished inside the call, which only happens if that was asked for */
    TL_NOT_FOUND = 2,        /* no such message, waiting receive or counter */
    TL_AGAIN = 3,            /* tl_arm has found work: poll, and arm again */
    TL_ERR_ARGUMENT = -1,    /* a rank, tag, buffer, handle or range that cannot be right */
    TL_ERR_SETTING = -2,     /* a setting's name or value */
    TL_ERR_ADDRESS = -3,     /* address bytes are damaged, or from another version or job */
    TL_ERR_KEY = -4,         /* a key is damaged or revoked, or the access is outside its region or rights */
    TL_ERR_TRUNCATED = -5,   /* the message was longer than the buffer, which holds its beginning */
    TL_ERR_CANCELLED = -6,   /* by tl_cancel, tl_cancel_send or tl_remove_peer */
    TL_ERR_UNREACHABLE = -7, /* no link leads to the peer, or it stayed silent past the timeout */
    TL_ERR_PEER_GONE = -8,   /* the peer has died or closed */
    TL_ERR_RESOURCE = -9,    /* memory or another limit of the host */
    TL_ERR_DEVICE = -10,     /* the adapter lacks or refuses what the settings demand */
    TL_ERR_LAUNCHER = -11,   /* joining through PMIx failed */
    TL_ERR_PROTOCOL = -12,   /* the peer sent a frame that makes no sense */
    TL_ERR_OUTCOME_UNKNOWN = -13 /* an adapter's atomic was interrupted, and may or may not have run */
} tl_status;

TL_API const char* tl_version(void);
TL_API const char* tl_status_name(tl_status status);

/* ---- Settings ---- */

/* `name` is a TRUNKLINE_* variable without its prefix, in any case: {"links", "shm,xrc"}. */
typedef struct tl_setting {
    const char* name;
    const char* value;
} tl_setting;

typedef struct tl_setting_info {
    const char* name;
    const char* default_value;
    const char* help;
} tl_setting_info;

/* A row of the settings table, or NULL past its end. */
TL_API const tl_setting_info* tl_setting_at(size_t index);

/* ---- Joining and leaving a job ---- */

#define TL_ADDRESS_MAX 256
#define TL_JOB_SIZE_MAX (UINT32_C(1) << 28)

/* Writes the address of `rank` (at most TL_ADDRESS_MAX bytes) and returns its length, or 0 if unknown. */
typedef size_t (*tl_lookup)(void* state, tl_rank rank, void* address);

enum {
    TL_THREAD_SAFE = 1,
    TL_INTERRUPTIBLE = 2, /* tl_wait gives the caller a chance to act on signals */
    TL_ONE_HOST = 4, /* the whole job is on this host, so no TCP port is opened; tl_join asks the launcher */
    /* A put, get, atomic or flush that ends within its call returns TL_DONE, and makes no completion. */
    TL_ACCESS_MAY_FINISH = 8
};

/* Start from TL_OPTIONS_INIT. A null pointer to options means the defaults. Releases add fields at the end,
 * with a default of zero. Fields beyond `struct_size` keep their defaults, and setting one that the library
 * is too old to know is TL_ERR_ARGUMENT. */
typedef struct tl_options {
    uint32_t struct_size;
    uint32_t flags;
    const tl_setting* settings; /* these win over the environment and the settings file */
    size_t setting_count;
    uint64_t job_key; /* tl_create only: the same for all of a job's endpoints */
    tl_lookup lookup; /* tl_create only: asked when a peer is first needed */
    void* lookup_state;
} tl_options;

#define TL_OPTIONS_INIT \
    { sizeof(tl_options), 0, NULL, 0, 0, NULL, NULL }

typedef struct tl_error {
    char message[1024];
} tl_error;

/* Joins the launcher's job through PMIx, or makes a job of one where there is no launcher. All of the job's
 * processes call it, equally often. `error` may be null. */
TL_API tl_status tl_join(const tl_options* options, tl_endpoint** endpoint, tl_error* error);

/* Joins by hand. Peers' addresses come from tl_add_peer, from the lookup, or with their first message. */
TL_API tl_status tl_create(tl_rank rank, uint32_t job_size, const tl_options* options, tl_endpoint** endpoint,
                           tl_error* error);

/* Waits until the messages of completed sends have arrived (or their peers are gone), then frees the
 * endpoint. Operations that have not completed are abandoned, and regions revoked. */
TL_API void tl_close(tl_endpoint* endpoint);

TL_API tl_rank tl_own_rank(const tl_endpoint* endpoint);
TL_API uint32_t tl_job_size(const tl_endpoint* endpoint);

/* Writes this endpoint's address (at most TL_ADDRESS_MAX bytes) and returns its length. */
TL_API size_t tl_own_address(const tl_endpoint* endpoint, void* address);

/* The address names its own rank. A rank keeps its first address for the endpoint's life. */
TL_API tl_status tl_add_peer(tl_endpoint* endpoint, const void* address, size_t length);

/* ---- Guests: peers that come and go ----
 *
 * Endpoints that have the same `join_key` setting admit each other as guests, whatever their jobs. A guest is
 * inserted, or arrives with its first message. It gets a number that is not below the job's size, which only
 * this endpoint knows it by, and which serves wherever a rank does. A restarted process is a new guest. */

#define TL_NAME_MAX 64
#define TL_GUESTS_MAX (UINT32_C(1) << 20)

/* Makes an endpoint that belongs to no job, and so has only guests. It needs `join_key`. It knows itself as
 * rank 0 of 1. */
TL_API tl_status tl_open(const tl_options* options, tl_endpoint** endpoint, tl_error* error);

/* Writes the name of such an endpoint (at most TL_NAME_MAX bytes) and returns its length. A member of a job
 * has only an address, and gives 0. */
TL_API size_t tl_own_name(const tl_endpoint* endpoint, void* name);

/* Takes a name or an address, and gives the number that its endpoint has here, new or not. It contacts
 * nobody. If the keys differ, an address is refused at once. With a name, the first operation ends with
 * TL_ERR_UNREACHABLE, and the last error says why. */
TL_API tl_status tl_insert_peer(tl_endpoint* endpoint, const void* name, size_t length, tl_rank* peer);

/* Frees all that is kept for a guest, which is the caller's task also for one that has gone. A living one has
 * two seconds to take the messages of completed sends. Then what is pending for it ends with
 * TL_ERR_CANCELLED, its waiting messages are dropped, and it is told that it has been given up. Two that have
 * been in contact cannot meet again. The number is used anew once no completion names it. */
TL_API tl_status tl_remove_peer(tl_endpoint* endpoint, tl_rank peer);

/* From now on, a completion with this WRID tells of each guest that arrives without having been inserted
 * (TL_OK, before any completion or handler for its messages), and of each that is lost without having been
 * removed (the error). Guests that have been in contact are then asked after even while nothing waits for
 * them. */
TL_API void tl_watch_peers(tl_endpoint* endpoint, tl_wrid wrid);

/* ---- Completions ---- */

typedef struct tl_completion {
    tl_wrid wrid;
    uint64_t length; /* bytes sent, stored, put or got */
    tl_status status;
    tl_rank peer;
    uint32_t context;
    uint32_t tag;
} tl_completion;

/* Makes progress, stores up to `capacity` completions and returns their number. Never blocks. */
TL_API size_t tl_poll(tl_endpoint* endpoint, tl_completion* completions, size_t capacity);

/* As tl_poll, but spins, yields and then sleeps until there is a completion, a handler has run, or the time
 * is up. A negative timeout is none. With TL_INTERRUPTIBLE it also returns 0 when a signal's handler
 * interrupts its sleep, and in any case after 100 ms, since a signal may come at another moment or to another
 * thread. */
TL_API size_t tl_wait(tl_endpoint* endpoint, tl_completion* completions, size_t capacity, int64_t timeout_us);

/* For a runtime that builds its blocking waits from tl_poll: the caller is, at this moment, in a wait that
 * only communication can end. Say so at least every 100 ms for as long as it lasts. The default unexpected
 * budget can then grow to end a deadlock, as it does under a tl_wait that has lasted a second. */
TL_API void tl_blocked(tl_endpoint* endpoint);

/* For an event loop: a descriptor for poll or epoll, or a negative tl_status. It stays the library's. */
TL_API int tl_descriptor(tl_endpoint* endpoint);

/* The last call before sleeping on that descriptor, which then becomes readable when there may be something
 * to poll or to probe for, and at least twice a second. After TL_AGAIN, poll instead of sleeping. */
TL_API tl_status tl_arm(tl_endpoint* endpoint);

/* Makes the current or next tl_wait return, or the descriptor readable, or the next tl_arm give TL_AGAIN. Any
 * thread may call it at any time, and so may a signal's handler. */
TL_API void tl_wake(tl_endpoint* endpoint);

/* ---- Messages ---- */

enum {
    TL_SEND_SYNC = 1,       /* complete only once a receive has matched */
    TL_SEND_MAY_FINISH = 2, /* if the buffer is free at once, return TL_DONE and make no completion */
    TL_SEND_ARRIVAL = 4 /* complete only once the receiver has all of it, in a receive or waiting for one */
};

/* A send's completion means that its buffer is free. Any tag but TL_ANY_TAG may be sent. */
TL_API tl_status tl_send(tl_endpoint* endpoint, tl_rank peer, uint32_t context, uint32_t tag,
                         const void* data, size_t length, tl_wrid wrid, unsigned flags);

/* `source` and `tag` may be wildcards; `context` never is. */
TL_API tl_status tl_recv(tl_endpoint* endpoint, tl_rank source, uint32_t context, uint32_t tag, void* buffer,
                         size_t capacity, tl_wrid wrid);

/* Scattered data. `copy` moves exactly `length` bytes, at `offset` of the message, into `bytes` for a send
 * and out of them for a receive. Offsets mostly rise, but may jump or repeat. The structure must stay valid
 * until the operation completes, and the data moves only while the caller is inside the library. */
typedef struct tl_stream {
    void (*copy)(void* state, uint64_t offset, void* bytes, size_t length);
    void* state;
} tl_stream;

TL_API tl_status tl_send_stream(tl_endpoint* endpoint, tl_rank peer, uint32_t context, uint32_t tag,
                                const tl_stream* stream, size_t length, tl_wrid wrid, unsigned flags);
TL_API tl_status tl_recv_stream(tl_endpoint* endpoint, tl_rank source, uint32_t context, uint32_t tag,
                                const tl_stream* stream, size_t capacity, tl_wrid wrid);

/* Withdraws the oldest unmatched receive with this WRID, which then completes with TL_ERR_CANCELLED.
 * TL_NOT_FOUND means that it has matched, and completes as usual. */
TL_API tl_status tl_cancel(tl_endpoint* endpoint, tl_wrid wrid);

/* Asks for a pending send with this WRID to be withdrawn, or returns TL_NOT_FOUND. The send completes with
 * TL_ERR_CANCELLED if its message had neither matched nor been released by its receiver, which may keep a
 * short one that is not synchronous. A cancelled message never matches. */
TL_API tl_status tl_cancel_send(tl_endpoint* endpoint, tl_wrid wrid);

typedef struct tl_message {
    uint64_t handle; /* set by tl_claim only */
    uint64_t length;
    tl_rank source;
    uint32_t context;
    uint32_t tag;
} tl_message;

/* Makes progress and describes the message that such a receive would match, or returns TL_NOT_FOUND.
 * If nothing can come because the source is lost, it returns that error. */
TL_API tl_status tl_probe(tl_endpoint* endpoint, tl_rank source, uint32_t context, uint32_t tag,
                          tl_message* message);

/* As tl_recv, but it may finish within the call: if its message is waiting, or arrives whole while it polls,
 * which it does at most `polls` times. It then returns TL_DONE and makes no completion, and `message`, which
 * may be null, describes what was received. Otherwise the receive is posted. */
TL_API tl_status tl_recv_inline(tl_endpoint* endpoint, tl_rank source, uint32_t context, uint32_t tag,
                                void* buffer, size_t capacity, tl_wrid wrid, unsigned polls,
                                tl_message* message);

/* The matched probe: as tl_probe, and the message can then be received only through its handle, once. */
TL_API tl_status tl_claim(tl_endpoint* endpoint, tl_rank source, uint32_t context, uint32_t tag,
                          tl_message* message);
TL_API tl_status tl_recv_claimed(tl_endpoint* endpoint, uint64_t handle, void* buffer, size_t capacity,
                                 tl_wrid wrid);
TL_API tl_status tl_recv_claimed_stream(tl_endpoint* endpoint, uint64_t handle, const tl_stream* stream,
                                        size_t capacity, tl_wrid wrid);

/* `data` is aligned to 8 bytes and valid until the handler returns. */
typedef void (*tl_handler)(void* state, const tl_message* message, const void* data);

/* Gives each message of `context` that no receive matches to `handler`, from tl_poll or tl_wait, one at a
 * time and in matching order. Until then a message waits like any other, and a receive may still take it. So
 * does one that is longer than both 32 MiB and this rank's share of a quarter of the host's memory, for good
 * and with a warning. A null handler removes it. */
TL_API tl_status tl_set_handler(tl_endpoint* endpoint, uint32_t context, tl_handler handler, void* state);

/* ---- Messages with 64-bit tags and data, in pieces ----
 *
 * These match with all other messages, in one order. To the calls above, TL_ANY_TAG ignores every bit, any
 * other tag has 32 zeros in front, and what they report of a tag is its low half. */

typedef struct tl_header {
    tl_rank peer;
    uint32_t context;
    uint64_t tag;
    uint64_t ignore; /* a receive or probe: the bits of the tag that need not match */
    uint64_t data;   /* travels beside the message if `has_data` */
    uint64_t length; /* set by a receive or probe: of the whole message, even if that was truncated */
    uint64_t handle; /* set by a probe that claims; 0 in a receive that is to match */
    uint64_t has_data;
} tl_header;

/* `count` blocks of `length` bytes, each `stride` bytes after the one before. A plain piece has a count of 1.
 * Blocks of at least 32 KiB go by RDMA, and all move without the caller. */
typedef struct tl_piece {
    void* data;
    size_t length;
    size_t count;
    ptrdiff_t stride;
} tl_piece;

/* The header and the list are read within the call. Any tag may be sent. */
TL_API tl_status tl_sendv(tl_endpoint* endpoint, const tl_header* header, const tl_piece* pieces,
                          size_t count, tl_wrid wrid, unsigned flags);

/* Receives what the header matches, or the claimed message of its `handle`. The list is read within the call.
 * The header must stay valid: the poll that gives out the completion first describes the message in it. */
TL_API tl_status tl_recvv(tl_endpoint* endpoint, tl_header* header, const tl_piece* pieces, size_t count,
                          tl_wrid wrid);

/* As tl_probe, or with `claims` as tl_claim. If it finds a message, it describes that in the header. */
TL_API tl_status tl_probev(tl_endpoint* endpoint, tl_header* header, int claims);

/* ---- One-sided operations ---- */

/* Plain bytes, which name a region and its owner. Copy and send them freely. */
typedef struct tl_key {
    unsigned char bytes[64];
} tl_key;

enum {
    TL_EXPOSE_READ_ONLY = 1,      /* gets only; the memory need not be writable */
    TL_EXPOSE_ADAPTER_ATOMICS = 2 /* every atomic on the region, local ones too, runs on its adapter */
};

TL_API tl_status tl_expose(tl_endpoint* endpoint, void* memory, size_t length, unsigned flags, tl_key* key);

/* As tl_expose, for memory that the library allocates: zeroed, aligned to a page, and null for a length of 0.
 * Endpoints on the same host map it, so that their accesses are loads and stores. tl_revoke and tl_close free
 * it. */
TL_API tl_status tl_allocate(tl_endpoint* endpoint, size_t length, unsigned flags, void** memory,
                             tl_key* key);

/* Once this returns, no operation touches the region, and each use of the key ends in TL_ERR_KEY. A put or
 * get of no bytes does not ask the owner, and so succeeds. */
TL_API tl_status tl_revoke(tl_endpoint* endpoint, const tl_key* key);

/* One-sided operations are not ordered among themselves, and need no call by the region's owner. A put
 * completes when the owner's side has accepted all of it. */
TL_API tl_status tl_put(tl_endpoint* endpoint, const tl_key* key, uint64_t offset, const void* data,
                        size_t length, tl_wrid wrid);
TL_API tl_status tl_get(tl_endpoint* endpoint, const tl_key* key, uint64_t offset, void* buffer,
                        size_t length, tl_wrid wrid);

/* A put, then an empty message with this context and tag, which the owner receives only after the data. */
TL_API tl_status tl_put_notify(tl_endpoint* endpoint, const tl_key* key, uint64_t offset, const void* data,
                               size_t length, uint32_t context, uint32_t tag, tl_wrid wrid);

typedef enum tl_atomic_kind {
    TL_FETCH_ADD,
    TL_SWAP,
    TL_COMPARE_SWAP,
    TL_FETCH_AND,
    TL_FETCH_OR,
    TL_FETCH_XOR
} tl_atomic_kind;

/* Acts on an aligned 64-bit word. Its earlier value is in `previous` (which may be null) on completion.
 * `expected` matters to TL_COMPARE_SWAP alone. */
TL_API tl_status tl_atomic(tl_endpoint* endpoint, const tl_key* key, uint64_t offset, tl_atomic_kind kind,
                           uint64_t operand, uint64_t expected, uint64_t* previous, tl_wrid wrid);

/* Likewise on an aligned 32-bit word. With the adapter's atomics, the 64-bit word around it must be in the
 * region too. */
TL_API tl_status tl_atomic32(tl_endpoint* endpoint, const tl_key* key, uint64_t offset, tl_atomic_kind kind,
                             uint32_t operand, uint32_t expected, uint32_t* previous, tl_wrid wrid);

#define TL_ALL_PEERS UINT32_MAX

/* Completes when the earlier one-sided operations towards `peer` have ended and are visible there. */
TL_API tl_status tl_flush(tl_endpoint* endpoint, tl_rank peer, tl_wrid wrid);

/* ---- Looking inside ---- */

/* A number of the counter file by its key: "send_qps_peak", or "bytes.xrc" for a nested one. */
TL_API tl_status tl_counter(tl_endpoint* endpoint, const char* name, uint64_t* value);

/* Each name that tl_counter knows in turn, and then NULL. The order may differ between releases. */
TL_API const char* tl_counter_name(size_t index);

typedef enum tl_report_kind {
    TL_REPORT_LAST_ERROR, /* one line on the latest call or completion that failed */
    TL_REPORT_COUNTERS,   /* the counter file's JSON */
    TL_REPORT_PENDING,    /* each pending operation, its peer and what it waits for */
    TL_REPORT_LINKS       /* the links in use, with their device and port, and why others are not */
} tl_report_kind;

/* Writes text as snprintf does, and returns its whole length. */
TL_API size_t tl_report(tl_endpoint* endpoint, tl_report_kind kind, char* text, size_t capacity);

#ifdef __cplusplus
}
#endif

#endif
