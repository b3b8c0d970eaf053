/* Each rank passes its number to the next. */
#include <stdio.h>
#include <trunkline/trunkline.h>

int main(void) {
    tl_endpoint* endpoint = NULL;
    tl_error error;
    if (tl_join(NULL, &endpoint, &error) != TL_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    const tl_rank rank = tl_own_rank(endpoint);
    const uint32_t size = tl_job_size(endpoint);
    tl_rank heard = TL_ANY_SOURCE;
    tl_status status = tl_recv(endpoint, TL_ANY_SOURCE, 0, 0, &heard, sizeof heard, 0);
    if (status == TL_OK) {
        status = tl_send(endpoint, (rank + 1) % size, 0, 0, &rank, sizeof rank, 1, 0);
    }
    for (size_t pending = 2; pending > 0 && status == TL_OK;) {
        tl_completion completion = {0};
        pending -= tl_wait(endpoint, &completion, 1, -1);
        status = completion.status;
    }
    printf("rank %u of %u heard %u\n", rank, size, heard);
    tl_close(endpoint);
    return status == TL_OK ? 0 : 1;
}
