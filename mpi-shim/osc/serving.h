/* Lets the executor run in a process whose sends, receives and probes never have to wait, and so never poll.
 *
 * From its first window on, those entries of Open MPI's PML, whichever it is, pass through here. A program
 * without windows pays nothing. The nonblocking sends and receives are left alone: collectives make them from
 * callbacks, which do not expect further callbacks. */
#ifndef TRUNKLINE_MPI_SHIM_OSC_SERVING_H
#define TRUNKLINE_MPI_SHIM_OSC_SERVING_H

/* Either may be called again. */
void osc_start_serving(void);
void osc_stop_serving(void);

#endif
