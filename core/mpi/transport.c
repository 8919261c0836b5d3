// A group's transport, over a communicator.
#include <nngrad/mpi.h>

#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct channel {
    MPI_Comm communicator;
    MPI_Request sums[NN_TRANSPORT_SUMS]; // a ring
    int64_t started;
    int64_t ended;
    char problem[MPI_MAX_ERROR_STRING];
} channel;

static const char FINALIZED[] = "MPI is not initialized, or is finalized already";

// MPI_Finalize would wait for ranks that cannot be reached. Without it the launcher ends the job.
static atomic_bool connection_failed;

static bool mpi_is_running(void)
{
    int initialized = 0;
    int finalized = 0;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    return initialized && !finalized;
}

static const char *outcome(channel *self, int code)
{
    int length = 0;
    if (code == MPI_SUCCESS)
        return NULL;
    connection_failed = true;
    MPI_Error_string(code, self->problem, &length);
    return self->problem;
}

static const char *start_sum(void *user, void *numbers, nn_dtype dtype, int64_t count)
{
    channel *self = user;
    if (!mpi_is_running())
        return FINALIZED;
    if (count > INT_MAX)
        return "MPI cannot sum more than 2^31 - 1 numbers at once";
    int code = MPI_Iallreduce(MPI_IN_PLACE, numbers, (int)count,
                              dtype == NN_F64 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, self->communicator,
                              &self->sums[self->started++ % NN_TRANSPORT_SUMS]);
    // Most MPI libraries move data only inside their calls.
    int done = 0;
    if (code == MPI_SUCCESS)
        code = MPI_Testall(NN_TRANSPORT_SUMS, self->sums, &done, MPI_STATUSES_IGNORE);
    return outcome(self, code);
}

static const char *wait_for_sum(void *user)
{
    channel *self = user;
    return outcome(self,
                   MPI_Wait(&self->sums[self->ended++ % NN_TRANSPORT_SUMS], MPI_STATUS_IGNORE));
}

static const char *broadcast(void *user, void *data, int64_t bytes, int32_t from)
{
    enum { PIECE = 1 << 30 }; // MPI counts in ints
    channel *self = user;
    int code = MPI_SUCCESS;
    for (int64_t done = 0; done < bytes && code == MPI_SUCCESS; done += PIECE)
        code = MPI_Bcast((char *)data + done, bytes - done < PIECE ? (int)(bytes - done) : PIECE,
                         MPI_BYTE, from, self->communicator);
    return outcome(self, code);
}

static void close_channel(void *user)
{
    channel *self = user;
    if (mpi_is_running())
        MPI_Comm_free(&self->communicator);
    free(self);
}

nn_group *nn_mpi_group_create(nn_context *nn, MPI_Comm communicator)
{
    if (!mpi_is_running() || communicator == MPI_COMM_NULL) {
        nn_fail(nn, NN_ERROR_STATE,
                "mpi_group_create: call MPI_Init first, and pass a communicator");
        return NULL;
    }
    channel *self = calloc(1, sizeof *self);
    if (!self || MPI_Comm_dup(communicator, &self->communicator) != MPI_SUCCESS) {
        nn_fail(nn, NN_ERROR_MEMORY, "mpi_group_create: cannot duplicate the communicator");
        free(self);
        return NULL;
    }
    MPI_Comm_set_errhandler(self->communicator, MPI_ERRORS_RETURN);
    for (int i = 0; i < NN_TRANSPORT_SUMS; i++)
        self->sums[i] = MPI_REQUEST_NULL;
    nn_transport transport = {sizeof transport, self,         0,         0,
                              start_sum,        wait_for_sum, broadcast, close_channel};
    MPI_Comm_rank(communicator, &transport.rank);
    MPI_Comm_size(communicator, &transport.count);
    return nn_group_create(nn, &transport);
}

nn_context *nn_mpi_start(const nn_context_options *options, nn_group **group)
{
    int initialized = 0;
    int level = 0;
    MPI_Initialized(&initialized);
    if (!initialized)
        MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    nn_context *nn = nn_mpi_context_create(MPI_COMM_WORLD, options);
    if (group)
        *group = nn_mpi_group_create(nn, MPI_COMM_WORLD);
    return nn;
}

void nn_mpi_finish(void)
{
    if (mpi_is_running() && !connection_failed)
        MPI_Finalize();
}
