// Programs of the kind that simulations write, whose cost must follow their work: long plain loops,
// large tables of which a step uses a few rows, and sizes that never repeat.
#include "workloads.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { EDGES_PER_NODE = 6, FEATURES = 4 };

typedef struct program {
    nn_context *nn;
    workload_sizes sizes;
    bool is_baseline;
    unsigned seed;
    nn_layer *model;
    nn_optimizer *optimizer;
    nn_tensor table;
    float *numbers; // what the host uploads
    int32_t *indices;
} program;

typedef struct scaling_workload {
    const char *name;
    void (*set_up)(program *self);
    void (*step)(program *self);
    workload_sizes sizes;
    // The baseline has a quarter of the length, or else this names what it does differently.
    const char *baseline;
} scaling_workload;

static nn_tensor total(nn_tensor x)
{
    return nn_sum(x, NN_ALL_AXES, false);
}

static void *host_array(program *self, int64_t count, size_t item_bytes)
{
    void *array = calloc((size_t)count, item_bytes);
    if (!array)
        nn_fail(self->nn, NN_ERROR_MEMORY, "out of host memory");
    return array;
}

static nn_tensor random_indices(program *self, int64_t count, int64_t bound)
{
    for (int64_t i = 0; i < count; i++)
        self->indices[i] = (int32_t)(rand_r(&self->seed) % bound);
    return nn_from_i32(self->nn, self->indices, NN_SHAPE(count));
}

// ---- Integrators --------------------------------------------------------------------------------

static void set_up_field(program *self)
{
    self->model = perceptron(self->nn, 2, self->sizes.width, 2);
    self->optimizer = nn_adam(self->model, 1e-3, NULL);
    self->table = nn_keep(nn_random_normal(self->nn, NN_F32, NN_SHAPE(self->sizes.batch, 2), 0, 1));
}

static void train_through_rk4(program *self)
{
    nn_tensor y = self->table;
    for (int64_t i = 0; i < self->sizes.length; i++)
        y = runge_kutta(self->model, y, 1.0 / (double)self->sizes.length);
    nn_minimize(self->optimizer, total(nn_square(y)));
}

// Each step is compared with Euler's, and their distance sets the next one's size.
static void integrate_adaptively(program *self)
{
    nn_tensor y = self->table;
    double h = 1e-3;
    for (int64_t i = 0; i < self->sizes.length; i++) {
        nn_tensor next = runge_kutta(self->model, y, h);
        nn_tensor rough = advanced(y, nn_forward(self->model, y), h);
        double error = nn_item(nn_norm(nn_sub(next, rough), 2, NN_ALL_AXES, false));
        h = fmin(1e-2, h * (error > 1e-5 ? 0.8 : 1.2));
        y = next;
    }
}

// ---- Parts of a large tensor --------------------------------------------------------------------

static void set_up_controls(program *self)
{
    nn_shape shape = NN_SHAPE(self->sizes.batch, self->sizes.length, self->sizes.width);
    self->table = nn_variable(nn_random_normal(self->nn, NN_F32, shape, 0, 1));
    self->optimizer = nn_optimizer_create(self->nn, NN_SGD);
    nn_optimizer_add_variables(self->optimizer, &self->table, 1, 1e-3, NULL);
}

static void train_controls(program *self)
{
    nn_tensor state = nn_select(self->table, 1, 0);
    for (int64_t t = 1; t < self->sizes.length; t++)
        state = nn_tanh(nn_add(state, nn_select(self->table, 1, t)));
    nn_minimize(self->optimizer, total(nn_square(state)));
}

static void set_up_table(program *self, nn_rule rule, const nn_optimizer_options *options)
{
    self->model = nn_embedding_layer(self->nn, self->sizes.length, self->sizes.width, NULL);
    self->optimizer = nn_optimizer_create(self->nn, rule);
    nn_optimizer_add_layer(self->optimizer, self->model, NULL, 1e-2, options);
    self->indices = host_array(self, self->sizes.batch, sizeof *self->indices);
}

static void set_up_sgd(program *self)
{
    set_up_table(self, NN_SGD, NULL);
}

static void set_up_sparse_adam(program *self)
{
    nn_optimizer_options options;
    nn_adam_options_init(&options, sizeof options);
    options.sparse = true;
    set_up_table(self, NN_ADAM, &options);
}

static void train_rows(program *self)
{
    nn_tensor rows =
        nn_forward(self->model, random_indices(self, self->sizes.batch, self->sizes.length));
    nn_minimize(self->optimizer, total(nn_square(nn_add_scalar(rows, -1))));
}

// ---- Sequences ----------------------------------------------------------------------------------

// Lengths lie within a tenth of `length`, and the baseline's are just that.
static int64_t longest_sequence(const program *self)
{
    return self->sizes.length + self->sizes.length / 10;
}

static int64_t next_length(program *self)
{
    int64_t spread = self->sizes.length / 10;
    return self->sizes.length +
           (self->is_baseline ? 0 : rand_r(&self->seed) % (2 * spread + 1) - spread);
}

static void set_up_gru(program *self)
{
    int64_t count = self->sizes.batch * longest_sequence(self) * FEATURES;
    self->model = nn_gru_layer(self->nn, FEATURES, self->sizes.width, NULL);
    self->optimizer = nn_adam(self->model, 1e-3, NULL);
    self->indices = host_array(self, self->sizes.batch, sizeof *self->indices);
    self->numbers = host_array(self, count, sizeof *self->numbers);
    for (int64_t i = 0; self->numbers && i < count; i++)
        self->numbers[i] = sinf((float)i);
}

static void train_gru(program *self, int64_t length, nn_tensor lengths)
{
    nn_shape shape = NN_SHAPE(self->sizes.batch, length, FEATURES);
    nn_tensor inputs[] = {nn_from_f32(self->nn, self->numbers, shape), NN_NO_TENSOR, lengths};
    nn_tensor states;
    nn_forward_many(self->model, inputs, 3, &states, 1);
    nn_minimize(self->optimizer, nn_mean(nn_square(states), NN_ALL_AXES, false));
}

static void train_on_a_sequence(program *self)
{
    train_gru(self, next_length(self), NN_NO_TENSOR);
}

// The length is data, in a batch whose shape stays.
static void train_on_a_padded_sequence(program *self)
{
    for (int64_t i = 0; i < self->sizes.batch; i++)
        self->indices[i] = (int32_t)next_length(self);
    train_gru(self, longest_sequence(self),
              nn_from_i32(self->nn, self->indices, NN_SHAPE(self->sizes.batch)));
}

// ---- A graph network ----------------------------------------------------------------------------

// An encoder, a network for the edges and one for the nodes in each round, and a decoder.
static void set_up_graph_network(program *self)
{
    nn_context *nn = self->nn;
    int64_t width = self->sizes.width;
    self->model = nn_sequential(nn);
    nn_append(self->model, perceptron(nn, FEATURES, width, width));
    for (int64_t i = 0; i < 2 * self->sizes.depth; i++)
        nn_append(self->model, perceptron(nn, 2 * width, width, width));
    nn_append(self->model, perceptron(nn, width, width, FEATURES));
    self->optimizer = nn_adam(self->model, 1e-3, NULL);
    int64_t most = 2 * self->sizes.length;
    self->indices = host_array(self, (EDGES_PER_NODE + 1) * most, sizeof *self->indices);
    self->numbers = host_array(self, FEATURES * most, sizeof *self->numbers);
    for (int64_t i = 0; self->numbers && i < FEATURES * most; i++)
        self->numbers[i] = sinf((float)i);
}

static nn_tensor apply_to_pair(nn_layer *layer, nn_tensor first, nn_tensor second)
{
    return nn_forward(layer, nn_concat((nn_tensor[]){first, second}, 2, 1));
}

// Meshes have from half to one and a half times `length` nodes, and the baseline's just that many.
static void train_on_a_mesh(program *self)
{
    int64_t nodes = self->sizes.length;
    int64_t edges = EDGES_PER_NODE * nodes;
    if (!self->is_baseline) {
        nodes = (nodes + 1) / 2 + rand_r(&self->seed) % nodes;
        edges = EDGES_PER_NODE * nodes - nodes / 2 + rand_r(&self->seed) % nodes;
    }
    nn_tensor x = nn_from_f32(self->nn, self->numbers, NN_SHAPE(nodes, FEATURES));
    nn_tensor senders = random_indices(self, edges, nodes);
    nn_tensor receivers = random_indices(self, edges, nodes);
    nn_tensor places = nn_broadcast(nn_unsqueeze(receivers, 1), NN_SHAPE(edges, self->sizes.width));
    int32_t layer = 0;
    nn_tensor h = nn_forward(nn_layer_child(self->model, layer++), x);
    for (int64_t i = 0; i < self->sizes.depth; i++) {
        nn_tensor messages = apply_to_pair(nn_layer_child(self->model, layer++),
                                           nn_take(h, 0, senders), nn_take(h, 0, receivers));
        nn_tensor received = nn_scatter_add(nn_zeros_like(h), 0, places, messages);
        h = nn_add(h, apply_to_pair(nn_layer_child(self->model, layer++), h, received));
    }
    nn_tensor y = nn_forward(nn_layer_child(self->model, layer), h);
    nn_minimize(self->optimizer, nn_mse_loss(y, x, NULL));
}

// ---- Measuring ----------------------------------------------------------------------------------

static const scaling_workload programs[] = {
    {"rk4", set_up_field, train_through_rk4, {.batch = 32, .width = 32, .length = 1000}, NULL},
    {"adaptive",
     set_up_field,
     integrate_adaptively,
     {.batch = 32, .width = 32, .length = 400},
     NULL},
    {"select", set_up_controls, train_controls, {.batch = 16, .width = 8, .length = 8000}, NULL},
    {"embedding", set_up_sgd, train_rows, {.batch = 32, .width = 64, .length = 1000000}, NULL},
    {"embedding_adam",
     set_up_sparse_adam,
     train_rows,
     {.batch = 32, .width = 64, .length = 1000000},
     NULL},
    {"gru",
     set_up_gru,
     train_on_a_sequence,
     {.batch = 4, .width = 32, .length = 1000},
     "over_fixed_size"},
    {"gru_padded",
     set_up_gru,
     train_on_a_padded_sequence,
     {.batch = 4, .width = 32, .length = 1000},
     "over_fixed_size"},
    {"mesh",
     set_up_graph_network,
     train_on_a_mesh,
     {.width = 32, .depth = 3, .length = 300},
     "over_fixed_size"},
};

static const scaling_workload *find_program(const char *name)
{
    for (int i = 0; i < COUNT_OF(programs); i++)
        if (strcmp(programs[i].name, name) == 0)
            return &programs[i];
    return NULL;
}

bool is_scaling_workload(const char *name)
{
    return find_program(name) != NULL;
}

typedef struct trial {
    const scaling_workload *chosen;
    program state;
} trial;

static void take_step(void *user)
{
    trial *self = user;
    if (nn_failed(self->state.nn))
        return;
    nn_scope scope = nn_scope_begin(self->state.nn);
    self->chosen->step(&self->state);
    nn_scope_end(scope);
}

static trial begin_trial(const bench_settings *settings, const scaling_workload *chosen,
                         bool is_baseline)
{
    workload_sizes asked = settings->sizes;
    workload_sizes sizes = {asked.batch ? asked.batch : chosen->sizes.batch,
                            asked.width ? asked.width : chosen->sizes.width,
                            asked.depth ? asked.depth : chosen->sizes.depth,
                            asked.length ? asked.length : chosen->sizes.length};
    if (is_baseline && !chosen->baseline)
        sizes.length = (sizes.length + 3) / 4;
    trial made = {chosen, {open_context(settings, NULL), sizes, is_baseline, .seed = 1}};
    chosen->set_up(&made.state);
    return made;
}

static int end_trial(trial *self)
{
    free(self->state.numbers);
    free(self->state.indices);
    return close_context(self->state.nn, self->chosen->name);
}

static int64_t plans_of(const nn_context *nn)
{
    nn_counters counters;
    nn_get_counters(nn, &counters, sizeof counters);
    return counters.plans;
}

int bench_scaling(const bench_settings *settings, const char *name)
{
    const scaling_workload *chosen = find_program(name);
    double idle_bytes = (double)peak_resident_bytes();
    trial own = begin_trial(settings, chosen, false);
    task tasks[2] = {{own.state.nn, take_step, &own}};
    result found = {name, .first_step_ms = mean_ms(&tasks[0], 1)};
    int64_t first_plans = plans_of(own.state.nn);
    median_ms(tasks, 1, settings->seconds / 4, &found.ms);
    double early_bytes = (double)peak_resident_bytes();
    median_ms(tasks, 1, settings->seconds / 4, &found.ms);
    double host_bytes = (double)peak_resident_bytes();

    trial baseline = begin_trial(settings, chosen, true);
    tasks[1] = (task){baseline.state.nn, take_step, &baseline};
    double ms[2];
    median_ms(tasks, 2, settings->seconds / 4, ms);
    found.extras[0] = (extra_figure){"host_mb", (host_bytes - idle_bytes) / 1e6};
    found.extras[1] = (extra_figure){"host_growth_mb", (host_bytes - early_bytes) / 1e6};
    found.extras[2] =
        (extra_figure){chosen->baseline ? chosen->baseline : "over_quarter_length", ms[0] / ms[1]};
    found.extras[3] = (extra_figure){"later_plans", (double)(plans_of(own.state.nn) - first_plans)};
    if (!nn_failed(baseline.state.nn))
        print_result(settings, own.state.nn, &found);
    return end_trial(&baseline) | end_trial(&own);
}
