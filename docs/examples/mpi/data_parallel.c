// Fits y = sin(3x) on any number of ranks: mpirun -n 4 build/examples/data_parallel
#include <nngrad/mpi.h>
#include <nngrad/nn.h>

#include <math.h>
#include <stdio.h>

enum { BATCH = 50, STEPS = 300 };

int main(int argc, char **argv)
{
    float xs[BATCH];
    float ys[BATCH];
    for (int i = 0; i < BATCH; i++) {
        xs[i] = 2.0F * (float)i / BATCH - 1;
        ys[i] = sinf(3 * xs[i]);
    }

    MPI_Init(&argc, &argv);
    nn_context *nn = nn_mpi_context_create(MPI_COMM_WORLD, NULL); // this rank's GPU or cores
    nn_group *group = nn_mpi_group_create(nn, MPI_COMM_WORLD);
    nn_layer *model = nn_sequential(nn);
    nn_append(model, nn_linear(nn, 1, 32, NULL));
    nn_append(model, nn_activation(nn, nn_tanh));
    nn_append(model, nn_linear(nn, 32, 1, NULL));
    nn_optimizer *adam = nn_adam(model, 0.03, NULL);
    nn_group_join(group, model, adam); // everyone starts from rank 0's weights

    double total = NAN;
    for (int step = 0; step < STEPS && !nn_failed(nn); step++) {
        nn_scope scope = nn_scope_begin(nn);
        int64_t first = 0;
        int64_t count = nn_group_share(group, BATCH, &first);
        nn_tensor x = nn_from_f32(nn, xs + first, NN_SHAPE(count, 1));
        nn_tensor y = nn_from_f32(nn, ys + first, NN_SHAPE(count, 1));
        nn_tensor loss = nn_mse_loss(nn_forward(model, x), y, NULL);
        nn_minimize(adam, loss); // with the gradient of the whole batch
        total = count > 0 ? nn_item(loss) * (double)count : 0;
        nn_group_sum(group, &total, 1);
        nn_scope_end(scope);
    }

    nn_group_leave(group); // after this, every rank knows of any rank's failure
    bool right = !nn_failed(nn) && total / BATCH < 1e-2;
    if (nn_group_rank(group) == 0)
        printf("loss %g %s\n", total / BATCH, nn_error_message(nn));
    nn_context_destroy(nn);
    MPI_Finalize();
    return right ? 0 : 1;
}
