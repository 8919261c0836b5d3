// Groups over MPI: libnngrad-mpi. Nothing else in nngrad needs MPI.
//
// Every function here is collective. The library talks over a duplicate of your communicator, and
// only on the thread that calls it, so MPI_THREAD_FUNNELED is enough. Leave the group, or destroy
// its context, before MPI_Finalize.
#ifndef NNGRAD_MPI_H
#define NNGRAD_MPI_H

#include <nngrad/group.h>

#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

// Like nn_context_create, but the ranks of one machine share it out. Unless the backend names an
// index, a file or a list, they take its GPUs in turn. On the CPU each keeps to the cores that the
// launcher gave it, and ranks that were given the same cores divide them. All share the cgroup
// quota.
NN_API nn_context *nn_mpi_context_create(MPI_Comm communicator, const nn_context_options *options);

// A group of the communicator's ranks. If one's context has failed, all fail and get NULL.
NN_API nn_group *nn_mpi_group_create(nn_context *nn, MPI_Comm communicator);

// For a program with no other use for MPI. The first calls MPI_Init_thread, and then the two above
// on MPI_COMM_WORLD. The second calls MPI_Finalize.
NN_API nn_context *nn_mpi_start(const nn_context_options *options, nn_group **group);
NN_API void nn_mpi_finish(void);

#ifdef __cplusplus
}
#endif

#endif
