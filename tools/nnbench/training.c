// Timing a training step: forward, loss, backward and update, on a batch that is on the device.
#include "common/options.h"
#include "workloads.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXPORTED_STEPS = 3 };

typedef struct trainer {
    nn_context *nn;
    training work;
    nn_function step;
    nn_compiled *compiled;
    nn_tensor (*batches)[MOST_TENSORS]; // the steps take them in turn
    int64_t batch_count;
    int64_t steps;
} trainer;

static void train(void *user, const nn_tensor *inputs, nn_tensor *outputs)
{
    const training *work = user;
    outputs[0] = work->loss(work->model, inputs);
    nn_minimize(work->optimizer, outputs[0]);
}

static const nn_tensor *next_batch(trainer *self)
{
    return self->batches[self->steps++ % self->batch_count];
}

static void compiled_step(void *user)
{
    trainer *self = user;
    nn_scope scope = nn_scope_begin(self->nn);
    nn_tensor loss;
    nn_call(self->compiled, next_batch(self), &loss);
    nn_scope_end(scope);
}

static void plain_step(void *user)
{
    trainer *self = user;
    nn_scope scope = nn_scope_begin(self->nn);
    nn_tensor loss;
    self->step(&self->work, next_batch(self), &loss);
    nn_scope_end(scope);
}

static void suit_device(trainer *self)
{
    if (nn_failed(self->nn))
        return;
    nn_scope scope = nn_scope_begin(self->nn);
    nn_set_training(self->work.model, false); // so that it assigns and draws nothing
    nn_suit_device(self->work.loss(self->work.model, self->batches[0]));
    nn_set_training(self->work.model, true);
    nn_scope_end(scope);
}

// A built-in workload has one batch, of which the shorter ones are parts.
static void keep_batch(trainer *self, nn_tensor *kept, bool is_onnx, workload_sizes sizes)
{
    nn_scope scope = nn_scope_begin(self->nn);
    if (is_onnx)
        make_onnx_batch(&self->work, sizes);
    bool is_part = !is_onnx && self->batch_count > 1;
    for (int i = 0; i < self->work.batch_count; i++) {
        nn_tensor whole = self->work.batch[i];
        kept[i] = nn_keep(is_part ? nn_slice(whole, 1, 0, sizes.length, 1) : whole);
    }
    nn_scope_end(scope);
}

// To vary, there is a batch of each length from a half to one and a half of the usual one.
static void prepare(trainer *self, const bench_settings *settings, const char *name)
{
    const workload *chosen = find_workload(name);
    workload_sizes sizes =
        chosen ? choose_sizes(chosen, self->nn, settings->sizes) : settings->sizes;
    if (settings->vary && !sizes.length)
        sizes.length = USUAL_SEQUENCE;
    int64_t spread = settings->vary ? sizes.length / 2 : 0;
    sizes.length += spread;
    self->batch_count = 2 * spread + 1;
    self->batches = calloc((size_t)self->batch_count, sizeof *self->batches);
    if (!self->batches)
        nn_fail(self->nn, NN_ERROR_MEMORY, "out of memory");
    nn_scope scope = nn_scope_begin(self->nn);
    self->work =
        chosen ? chosen->build(self->nn, sizes) : onnx_training(self->nn, name, settings->vary);
    for (int64_t i = 0; self->batches && !nn_failed(self->nn) && i < self->batch_count;
         i++, sizes.length--)
        keep_batch(self, self->batches[i], !chosen, sizes);
    nn_scope_end(scope);
    suit_device(self);
    self->step = chosen && chosen->step ? chosen->step : train;
    self->compiled = nn_compile(self->nn, self->step, &self->work, self->work.batch_count, 1);
    nn_synchronize(self->nn);
}

// ---- Exporting ----------------------------------------------------------------------------------

// A line "name dtype sizes...", and then the elements as they are in memory.
static void export_tensor(FILE *file, const char *name, nn_tensor x)
{
    size_t bytes = (size_t)nn_element_count(x) * nn_dtype_size(nn_dtype_of(x));
    void *data = malloc(bytes + 1);
    if (!data)
        nn_fail(x.context, NN_ERROR_MEMORY, "out of memory");
    if (nn_to_data(x, data, bytes) == NN_OK) {
        fprintf(file, "%s %s", name, nn_dtype_name(nn_dtype_of(x)));
        for (int32_t axis = 0; axis < nn_rank(x); axis++)
            fprintf(file, " %lld", (long long)nn_size(x, axis));
        fprintf(file, "\n");
        fwrite(data, 1, bytes, file);
    }
    free(data);
}

static void export_run(trainer *self, const char *path)
{
    FILE *file = fopen(path, "wb");
    bool written = file != NULL;
    if (file) {
        nn_state *state = nn_layer_state(self->work.model);
        for (int32_t i = 0; i < nn_state_count(state); i++)
            export_tensor(file, nn_state_name(state, i), nn_state_variable(state, i));
        export_tensor(file, "x", self->batches[0][0]);
        export_tensor(file, "y", self->batches[0][1]);
        nn_tensor losses[EXPORTED_STEPS];
        for (int i = 0; i < EXPORTED_STEPS; i++)
            nn_call(self->compiled, self->batches[0], &losses[i]);
        export_tensor(file, "losses", nn_stack(losses, EXPORTED_STEPS, 0));
        written = !ferror(file);
        written = fclose(file) == 0 && written;
    }
    if (!written) {
        char message[512];
        snprintf(message, sizeof message, "cannot write %s: %s", path, strerror(errno));
        nn_fail(self->nn, NN_ERROR_FILE, message);
    }
}

// ---- Timing -------------------------------------------------------------------------------------

static void time_steps(trainer *self, const bench_settings *settings, const char *name,
                       double setup_ms)
{
    const task loops[] = {[LOOP_COMPILED] = {self->nn, compiled_step, self},
                          [LOOP_PLAIN] = {self->nn, plain_step, self}};
    bool both = settings->loop == LOOP_BOTH;
    const task *first = &loops[both ? LOOP_COMPILED : settings->loop];
    result found = {
        .workload = name, .first_step_ms = mean_ms(first, 1), .extras = {{"setup_ms", setup_ms}}};
    extra_figure *extra = &found.extras[1];
    if (self->batch_count > 1)
        *extra++ = (extra_figure){"first_pass_ms", mean_ms(first, self->batch_count - 1)};
    double times[2];
    median_ms(first, both ? 2 : 1, settings->seconds, times);
    found.ms = times[0];
    if (both)
        *extra = (extra_figure){"plain_ms", times[LOOP_PLAIN]};
    print_result(settings, self->nn, &found);
    if (settings->profile)
        print_profile(settings, first, name);
}

int bench_training(const bench_settings *settings, const char *name)
{
    double start = now_ms();
    trainer self = {.nn = open_context(settings, NULL)};
    prepare(&self, settings, name);
    if (!nn_failed(self.nn) && settings->export_path)
        export_run(&self, settings->export_path);
    else if (!nn_failed(self.nn))
        time_steps(&self, settings, name, now_ms() - start);
    free(self.batches);
    return close_context(self.nn, name);
}
