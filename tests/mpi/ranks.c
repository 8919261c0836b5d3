// One rank of a test: `ranks SCENARIO`. It prints what it saw, and exits with 1 if its context
// failed.
#include <nngrad/mpi.h>
#include <nngrad/nn.h>

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *scenario;
static int rank;

static bool is_scenario(const char *name)
{
    return strcmp(scenario, name) == 0;
}

typedef struct learner {
    nn_context *nn;
    nn_group *group;
    nn_layer *model;
    nn_optimizer *optimizer;
} learner;

static learner make_learner(nn_context *nn, nn_group *group, int64_t width)
{
    learner self = {nn, group, nn_sequential(nn), NULL};
    nn_seed(nn, 7 + (uint64_t)nn_group_rank(group)); // joining must undo this
    nn_append(self.model, nn_linear(nn, 5, width, NULL));
    nn_append(self.model, is_scenario("buffers") ? nn_batch_norm_layer(nn, width, NULL)
                                                 : nn_activation(nn, nn_tanh));
    nn_append(self.model, nn_linear(nn, width, 3, NULL));
    if (is_scenario("f64"))
        nn_layer_convert(nn_layer_child(self.model, 2), NN_F64);
    self.optimizer =
        is_scenario("buckets") ? nn_sgd(self.model, 1e-5, NULL) : nn_adamw(self.model, 0.01, NULL);
    nn_group_join(group, self.model, self.optimizer);
    return self;
}

static nn_tensor loss_of(const learner *self, int64_t first, int64_t count, int32_t bad_label)
{
    float inputs[16][5];
    int32_t labels[16];
    for (int64_t i = 0; i < count; i++) {
        labels[i] = bad_label ? bad_label : (int32_t)((first + i) % 3);
        for (int j = 0; j < 5; j++)
            inputs[i][j] = sinf((float)((first + i) * (j + 2)));
    }
    nn_tensor y = nn_from_f32(self->nn, inputs[0], NN_SHAPE(count, 5));
    for (int32_t i = 0; i < 3; i++)
        y = nn_forward(nn_layer_child(self->model, i),
                       i == 2 && is_scenario("f64") ? nn_cast(y, NN_F64) : y);
    return nn_cross_entropy(y, nn_from_i32(self->nn, labels, NN_SHAPE(count)), NULL);
}

// Uneven shares, and one batch that leaves all ranks but the first with nothing.
static void train(const learner *self)
{
    static const int64_t batches[] = {7, 11, 1, 8};
    bool is_culprit = self->group && rank == 1;
    for (int64_t step = 0; step < 4 && !nn_failed(self->nn); step++) {
        if (is_culprit && step == 1 && is_scenario("leaves"))
            return;
        if (is_culprit && step == 1 && is_scenario("killed"))
            raise(SIGKILL);
        if (is_culprit && step == 1 && is_scenario("fails"))
            nn_fail(self->nn, NN_ERROR_FILE, "the disk is on fire");
        nn_scope scope = nn_scope_begin(self->nn);
        int64_t first = 0;
        int64_t count =
            nn_group_share(self->group, is_scenario("buffers") ? 12 : batches[step], &first);
        if (count > 0)
            nn_accumulate(self->optimizer, loss_of(self, 20 * step + first, count,
                                                   is_culprit && is_scenario("bad index") ? 9 : 0));
        if (!is_scenario("buckets"))
            nn_clip_gradient_norm(self->optimizer, 0.3);
        nn_apply_gradients(self->optimizer);
        nn_scope_end(scope);
    }
}

static void compare_with_one_process(const learner *shared, int64_t width)
{
    learner alone = make_learner(shared->nn, NULL, width);
    learner untrained = make_learner(shared->nn, NULL, width);
    train(&alone);
    nn_state *states[] = {nn_layer_state(alone.model), nn_layer_state(shared->model),
                          nn_layer_state(untrained.model)};
    for (int32_t i = 0; i < nn_state_count(states[0]); i++) {
        nn_tensor expected = nn_state_variable(states[0], i);
        double error = nn_item(
            nn_norm(nn_sub(nn_state_variable(states[1], i), expected), 2, NN_ALL_AXES, false));
        double moved = nn_item(
            nn_norm(nn_sub(nn_state_variable(states[2], i), expected), 2, NN_ALL_AXES, false));
        if (!(error < 1e-3 * moved)) {
            printf("%s is off by %g, and moved by %g\n", nn_state_name(states[0], i), error, moved);
            nn_fail(shared->nn, NN_ERROR_STATE, "the weights differ");
        }
    }
}

static void check_buffers_and_random_numbers(const learner *self)
{
    nn_tensor mean = nn_layer_variable(self->model, "1.running_mean");
    double own = nn_item(nn_select(mean, 0, 0));
    double numbers[] = {own, nn_item(nn_random_uniform(self->nn, NN_F32, NN_SCALAR_SHAPE, 0, 1))};
    double draw = numbers[1];
    nn_group_sum(self->group, numbers, 2);
    nn_group_synchronize(self->group, self->model);
    double expected = numbers[0] / nn_group_size(self->group);
    if (own == expected || !(fabs(nn_item(nn_select(mean, 0, 0)) - expected) < 1e-7))
        nn_fail(self->nn, NN_ERROR_STATE, "the running mean is not the mean over the ranks");
    if (draw * nn_group_size(self->group) == numbers[1])
        nn_fail(self->nn, NN_ERROR_STATE, "the ranks draw the same numbers");
}

static void run_scenario(nn_context *nn, MPI_Comm communicator)
{
    int64_t width = is_scenario("buckets") ? 900000 : 8 + (is_scenario("other model") && rank == 1);
    nn_group *group = nn_mpi_group_create(nn, communicator);
    nn_group_agree(group, "their data", &(int){is_scenario("other data") ? rank : 0}, sizeof(int));
    learner self = make_learner(nn, group, width);
    train(&self);
    if (is_scenario("buffers"))
        check_buffers_and_random_numbers(&self);
    else if (!is_scenario("leaves"))
        compare_with_one_process(&self, width);
}

// For `ranks cores MASK CPU_MAX`: 16 cores of two CPUs each, which MPI itself must not see.
static void pretend(char *const *arguments)
{
    unsetenv("NN_THREADS");
    setenv("HWLOC_SYNTHETIC", "core:16 pu:2", 1);
    setenv("MOCK_CPUS", arguments[2], 1);
    setenv("MOCK_CPU_MAX", arguments[3], 1);
}

int main(int count, char **arguments)
{
    MPI_Init(&count, &arguments);
    scenario = count > 1 ? arguments[1] : "";
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm communicator;
    MPI_Comm_split(MPI_COMM_WORLD, is_scenario("own communicator") && rank == 1,
                   -rank * is_scenario("own communicator"), &communicator);
    if (is_scenario("cores"))
        pretend(arguments);
    nn_context *nn = nn_mpi_context_create(communicator, NULL);
    if (is_scenario("cores"))
        puts(nn_context_device_details(nn));
    else if (!is_scenario("devices"))
        run_scenario(nn, communicator);
    printf("rank %d on %s: %s\n", rank, nn_context_device_id(nn),
           nn_failed(nn) ? nn_error_message(nn) : "fine");
    fflush(stdout);
    bool failed = nn_failed(nn);
    nn_context_destroy(nn);
    MPI_Finalize();
    return failed;
}
