/* Free requests.
 *
 * Without threads they are one list. With threads each has a few of its own, which it takes and returns
 * without an atomic instruction, and the rest are shared under a lock. */
#ifndef TRUNKLINE_MPI_SHIM_PML_STOCK_H
#define TRUNKLINE_MPI_SHIM_PML_STOCK_H

#include <stdbool.h>

struct pml_request;

/* Always null with threads. */
extern __attribute__((visibility("hidden"))) struct pml_request* pml_free_requests;

bool pml_open_stocks(void);

/* It frees the requests. */
void pml_close_stocks(void);

/* For when that list is empty. Null if there is none. */
struct pml_request* pml_take_from_stock(void);
void pml_put_in_stock(struct pml_request* request);

#endif
