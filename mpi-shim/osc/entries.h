/* The entries of a window's table. Each takes the windows' lock, and returns an MPI error class. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_ENTRIES_H
#define TRUNKLINE_MPI_SHIM_OSC_ENTRIES_H

#include "mpi-shim/osc/window.h"

/* Each of these stores its file's entries. */
void osc_set_access_entries(ompi_osc_base_module_t* module);
void osc_set_active_entries(ompi_osc_base_module_t* module);
void osc_set_passive_entries(ompi_osc_base_module_t* module);

/* lifetime.c */
int osc_make_window(ompi_win_t* win, void** base, size_t size, int unit, ompi_communicator_t* comm,
                    opal_info_t* info, int flavor, int* model);

#endif
