/* What the checks share. Every rank runs every check, in a job with an even number of ranks. Each rank of
 * the lower half has a partner in the upper, so that on two nodes every pair crosses the network. */
#ifndef TRUNKLINE_TESTS_MPI_CHECKS_CHECK_H
#define TRUNKLINE_TESTS_MPI_CHECKS_CHECK_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

extern MPI_Comm world; /* MPI_COMM_WORLD, or one of those below */
extern int rank;
extern int ranks;
extern int partner;
extern bool is_sender; /* of the lower half */

/* Below, at and above the limits of the library's protocols. */
enum { kShort = 8, kMedium = 3001, kLong = 300007 };
enum { kLengthCount = 4 };
extern const int kLengths[kLengthCount];

#define REQUIRE(condition) require((condition), #condition, __FILE__, __LINE__)
void require(bool holds, const char* condition, const char* file, int line);

/* Bytes that depend on their position and on the seed. The caller frees them. */
unsigned char* make_pattern(size_t length, unsigned seed);
bool is_pattern(const void* bytes, size_t length, unsigned seed);

int count_of(const MPI_Status* status, MPI_Datatype type);
int class_of(int error);

/* Waits by tests, each of which finds something else completed. */
void wait_busily(MPI_Request* request);

/* The spawned job has as many ranks as this one, and the same arguments. */
MPI_Comm merge_with_spawned_job(char** argv);
MPI_Comm remake_from_group(MPI_Comm comm);

void check_send_modes(void);
void check_synchronous_send_waits(void);
void check_buffered_send_needs_room(void);
void check_persistent_requests(void);
void check_freed_requests(void);
void check_largest_tag(void);

void check_wildcards(void);
void check_wildcards_miss_collectives(void);
void check_sources_in_communicators(void);
void check_intercommunicators(void);
void check_probes(void);
void check_matched_probes(void);
void check_cancel(void);
void check_truncation(void);
void check_failed_waits(void);
void check_empty_receive(void);
void check_freed_communicators(void);
void check_left_messages_return_budget(void);
void check_busy_rank_drops_late_messages(void);
void check_progress_of_collectives(void);
void check_slow_tests_drive_open_mpi(void);

void check_strided_data(void);
void check_displaced_data(void);
void check_random_types(void);
void check_files(void);

void check_put_and_get(void);
void check_allocated_window(void);
void check_shared_counter(void);
void check_short_atomics(void);
void check_message_beside_busy_window(void);
void check_scattered_between_fences(void);
void check_scattered_under_locks(void);
void check_dynamic_windows(void);
void check_attaching_again(void);
void check_adjacent_regions(void);
void check_attaching_one_by_one(void);
void check_read_only_window(void);

void check_every_atomic(void);
void check_accumulates_keep_order(void);
void check_fetching_between_fences_ends_at_once(void);
void check_words_and_arrays_meet(void);
void check_short_integers_and_arrays_meet(void);
void check_short_integers_while_target_computes(void);
void check_short_integer_beside_busy_one(void);
void check_pair_types(void);

void check_exclusive_locks(void);
void check_lock_all_meets_exclusive_locks(void);
void check_post_and_start(void);
void check_target_may_compute(void);
void check_scattered_while_target_computes(void);
void check_busy_origin_takes_orders_back(void);
void check_calls_that_never_wait_serve(void);
void check_loops_of_requests_serve(void);
void check_disjoint_windows(void);
void check_window_errors(void);

void check_threads_keep_order(void);
void check_threads_share_probes(void);
void check_threads_hand_requests_on(void);
void check_threads_share_window(void);
void check_threads_share_dynamic_window(void);

#endif
