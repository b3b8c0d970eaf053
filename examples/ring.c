/* Passes each rank's number to the next rank, with the C API.
 *
 *     trunkline mpirun --soft-nodes 2 -n 4 ring */
#include <stdio.h>

#include "trunkline/trunkline.h"

enum { CONTEXT = 0, TAG = 1 };
enum { SENT, RECEIVED, OPERATIONS }; /* the WRIDs */

static int fail(tl_endpoint* endpoint) {
    char why[512];
    tl_report(endpoint, TL_REPORT_LAST_ERROR, why, sizeof why);
    fprintf(stderr, "ring: %s\n", why);
    tl_close(endpoint);
    return 1;
}

int main(void) {
    tl_endpoint* endpoint;
    tl_error error;
    if (tl_join(NULL, &endpoint, &error) != TL_OK) {
        fprintf(stderr, "ring: %s\n", error.message);
        return 1;
    }
    const tl_rank rank = tl_own_rank(endpoint);
    const uint32_t size = tl_job_size(endpoint);
    const tl_rank next = (rank + 1) % size;
    tl_rank heard = 0;

    if (tl_recv(endpoint, TL_ANY_SOURCE, CONTEXT, TAG, &heard, sizeof heard, RECEIVED) != TL_OK ||
        tl_send(endpoint, next, CONTEXT, TAG, &rank, sizeof rank, SENT, 0) != TL_OK) {
        return fail(endpoint);
    }
    for (int count = 0; count < OPERATIONS; ++count) {
        tl_completion completion;
        tl_wait(endpoint, &completion, 1, -1);
        if (completion.status != TL_OK) {
            return fail(endpoint);
        }
    }
    printf("rank %u of %u heard from rank %u\n", rank, size, heard);
    tl_close(endpoint);
    return 0;
}
