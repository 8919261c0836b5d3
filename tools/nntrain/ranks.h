// --distributed. MPI is loaded only here, so nntrain runs on machines that have none.
#ifndef NNTRAIN_RANKS_H
#define NNTRAIN_RANKS_H

#include <nngrad/group.h>

// nn_mpi_start. If the library cannot be loaded, prints why and returns NULL.
nn_context *ranks_start(const nn_context_options *options, nn_group **group);

// nn_mpi_finish, if MPI was started.
void ranks_finish(void);

#endif
