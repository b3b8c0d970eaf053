/* How a failure reaches the user: as an MPI error class, and as one line on standard error. */
#ifndef TRUNKLINE_MPI_SHIM_ERRORS_H
#define TRUNKLINE_MPI_SHIM_ERRORS_H

#include <trunkline/trunkline.h>

/* Prints a line under the host's name and this process's rank. */
TL_API __attribute__((cold)) void tl_mpi_say(const char* text);

/* Prints the library's account of the failure, unless the last line had the same status and peer, and
 * returns the MPI error class. Truncation is the program's own affair, and prints nothing. */
TL_API __attribute__((cold)) int tl_mpi_fail(tl_status status, tl_rank peer);

/* Prints one of the library's reports whole. */
TL_API void tl_mpi_print_report(tl_report_kind kind);

#endif
