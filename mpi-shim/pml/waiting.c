#include "mpi-shim/pml/waiting.h"

#include "mpi-shim/progress.h"

/* After some tens of microseconds, Open MPI may put a thread to sleep, or end a wait for several requests
 * because one has failed. */
enum { kMostPauses = 2048 };

/* After a whole series of tests within this time, those of the next poll as a wait does. */
enum { kTestsInSeries = 32, kRapidSeriesNanoseconds = 8000 };

static ompi_request_fns_t inner_waits;

static inline bool is_pending(const ompi_request_t* request) {
    return !REQUEST_COMPLETE(request) && request->req_state != OMPI_REQUEST_INACTIVE;
}

/* Any other, such as a nonblocking collective, needs opal_progress. */
static inline bool is_ours(const ompi_request_t* request) {
    return request->req_type == OMPI_REQUEST_PML;
}

static inline void poll_for_all(size_t count, ompi_request_t* const* requests) {
    unsigned pauses = 0;
    for (size_t index = 0; index < count; ++index) {
        for (; is_pending(requests[index]); ++pauses) {
            if (pauses == kMostPauses || !is_ours(requests[index])) {
                return;
            }
            tl_mpi_pause();
        }
    }
}

/* Whether it takes only `retire` to end the wait for it. */
static inline bool has_succeeded(const ompi_request_t* request) {
    /* Acquire: the status and the data, from the thread that completed it. */
    return __atomic_load_n(&request->req_complete, __ATOMIC_ACQUIRE) == REQUEST_COMPLETED &&
           (is_ours(request) || request == &ompi_request_empty) &&
           request->req_state != OMPI_REQUEST_INACTIVE && request->req_status.MPI_ERROR == MPI_SUCCESS;
}

static inline void retire(ompi_request_t** request) {
    if ((*request)->req_persistent) {
        (*request)->req_state = OMPI_REQUEST_INACTIVE;
    } else {
        ompi_request_free(request);
    }
}

static int wait_for_one(ompi_request_t** request, ompi_status_public_t* status) {
    do {
        poll_for_all(1, request);
    } while (!tl_mpi.threaded && is_pending(*request) && is_ours(*request));
    return inner_waits.req_wait(request, status);
}

/* Of a request that has completed and is yet to be waited for. */
static int first_error(size_t count, ompi_request_t* const* requests) {
    for (size_t index = 0; index < count; ++index) {
        const ompi_request_t* request = requests[index];
        if (REQUEST_COMPLETE(request) && request->req_state != OMPI_REQUEST_INACTIVE &&
            request->req_status.MPI_ERROR != MPI_SUCCESS) {
            return request->req_status.MPI_ERROR;
        }
    }
    return MPI_SUCCESS;
}

/* Open MPI's wait mishandles a request that has failed before it begins: it reports success for a persistent
 * one, and in 4.1 it hangs with threads. */
static void end_failed_wait(size_t count, ompi_request_t** requests, ompi_status_public_t* statuses) {
    for (size_t index = 0; index < count; ++index) {
        ompi_status_public_t* status =
            statuses != MPI_STATUSES_IGNORE ? &statuses[index] : MPI_STATUSES_IGNORE;
        if (!is_pending(requests[index])) {
            int is_done = 0;
            inner_waits.req_test_all(1, &requests[index], &is_done, status);
        } else if (status != MPI_STATUSES_IGNORE) {
            status->MPI_ERROR = MPI_ERR_PENDING;
        }
    }
}

static int wait_for_all(size_t count, ompi_request_t** requests, ompi_status_public_t* statuses) {
    poll_for_all(count, requests);
    for (; statuses == MPI_STATUSES_IGNORE && count != 0 && has_succeeded(*requests); --count) {
        retire(requests++);
    }
    if (count == 0) {
        return OMPI_SUCCESS;
    }
    const int error = first_error(count, requests);
    if (error == MPI_SUCCESS) {
        return inner_waits.req_wait_all(count, requests, statuses);
    }
    end_failed_wait(count, requests, statuses);
    return statuses != MPI_STATUSES_IGNORE ? MPI_ERR_IN_STATUS : error;
}

/* Whether some of them are pending, and polling the endpoint is all that it takes to end any. */
static inline bool await_only_the_endpoint(size_t count, ompi_request_t* const* requests) {
    bool is_any_active = false;
    for (size_t index = 0; index < count; ++index) {
        const ompi_request_t* request = requests[index];
        if (request->req_state == OMPI_REQUEST_INACTIVE) {
            continue;
        }
        if (!is_ours(request) || REQUEST_COMPLETE(request)) {
            return false;
        }
        is_any_active = true;
    }
    return is_any_active;
}

/* A program that tests seldom may count on each test to drive its other requests, such as a nonblocking
 * collective. Threads may lose an update without harm. */
static inline bool are_tests_rapid(void) {
    static struct tl_mpi_throttle throttle;
    static _Atomic int64_t series_began;
    static atomic_bool was_rapid;
    if (tl_mpi_is_one_in(kTestsInSeries, &throttle)) {
        const int64_t now = tl_mpi_time();
        const int64_t taken = now - atomic_load_explicit(&series_began, memory_order_relaxed);
        atomic_store_explicit(&was_rapid, taken < kRapidSeriesNanoseconds, memory_order_relaxed);
        atomic_store_explicit(&series_began, now, memory_order_relaxed);
    }
    return atomic_load_explicit(&was_rapid, memory_order_relaxed);
}

/* Begins a test. If that finds nothing, it may make its poll here, and then returns true. */
static inline bool tests_in_vain(size_t count, ompi_request_t* const* requests) {
    tl_mpi_set_testing(true);
    if (!await_only_the_endpoint(count, requests) || !are_tests_rapid()) {
        return false;
    }
    tl_mpi_pause();
    return true;
}

static int test_one(ompi_request_t** request, int* is_done, ompi_status_public_t* status) {
    if (tests_in_vain(1, request) && is_pending(*request)) {
        *is_done = false;
        return pml_end_test(OMPI_SUCCESS);
    }
    return pml_end_test(inner_waits.req_test(request, is_done, status));
}

static int test_any(size_t count, ompi_request_t** requests, int* index, int* is_done,
                    ompi_status_public_t* status) {
    if (tests_in_vain(count, requests)) {
        *index = MPI_UNDEFINED;
        *is_done = false;
        return pml_end_test(OMPI_SUCCESS);
    }
    return pml_end_test(inner_waits.req_test_any(count, requests, index, is_done, status));
}

static int test_all(size_t count, ompi_request_t** requests, int* is_done, ompi_status_public_t* statuses) {
    if (tests_in_vain(count, requests)) {
        *is_done = false;
        return pml_end_test(OMPI_SUCCESS);
    }
    return pml_end_test(inner_waits.req_test_all(count, requests, is_done, statuses));
}

static int test_some(size_t count, ompi_request_t** requests, int* done_count, int* indices,
                     ompi_status_public_t* statuses) {
    if (tests_in_vain(count, requests)) {
        *done_count = 0;
        return pml_end_test(OMPI_SUCCESS);
    }
    return pml_end_test(inner_waits.req_test_some(count, requests, done_count, indices, statuses));
}

void pml_take_waits(void) {
    if (inner_waits.req_wait == NULL) {
        inner_waits = ompi_request_functions;
        ompi_request_functions.req_wait = wait_for_one;
        ompi_request_functions.req_wait_all = wait_for_all;
        ompi_request_functions.req_test = test_one;
        ompi_request_functions.req_test_any = test_any;
        ompi_request_functions.req_test_all = test_all;
        ompi_request_functions.req_test_some = test_some;
    }
}

void pml_give_back_waits(void) {
    if (inner_waits.req_wait != NULL) {
        ompi_request_functions = inner_waits;
        inner_waits.req_wait = NULL;
    }
}
