// Loading libnngrad-mpi.
#include "nntrain/ranks.h"

#include "common/options.h"

#include <dlfcn.h>
#include <string.h>

static void (*finish)(void);

nn_context *ranks_start(const nn_context_options *options, nn_group **group)
{
    // Global, since MPI's own modules look for its symbols.
    void *library = dlopen(MPI_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
    void *first = library ? dlsym(library, "nn_mpi_start") : NULL;
    void *last = first ? dlsym(library, "nn_mpi_finish") : NULL;
    if (!last) {
        tool_error("--distributed needs libnngrad-mpi, which is built where MPI is installed "
                   "(Debian: libopenmpi-dev openmpi-bin): %s",
                   dlerror());
        return NULL;
    }
    nn_context *(*start)(const nn_context_options *, nn_group **) = NULL;
    memcpy((void *)&start, (void *)&first, sizeof start);
    memcpy((void *)&finish, (void *)&last, sizeof finish);
    return start(options, group);
}

void ranks_finish(void)
{
    if (finish)
        finish();
}
