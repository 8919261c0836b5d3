// The life of a small job on every device, side by side: it shows where a GPU starts to pay.
#include "common/format.h"
#include "common/options.h"
#include "workloads.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { CREATION, FORWARD, BACKWARD = FORWARD + 2, CLEAN_UP = BACKWARD + 2, PHASE_COUNT };
enum { MOST_DEVICES = 32 };

#define TOLERANCE 1e-4 // between devices, in f32

static const char *const phase_names[] = {"creation",       "first_forward",   "second_forward",
                                          "first_backward", "second_backward", "clean_up"};

typedef struct device_run {
    const char *id;
    double ms[PHASE_COUNT];
    float *outputs; // the model's, then the gradients
    int64_t output_count;
    double difference; // from the first device's
} device_run;

static void run_passes(nn_context *nn, const training *work, device_run *run)
{
    nn_tensor parameters[] = {nn_layer_variable(work->model, "weight"),
                              nn_layer_variable(work->model, "bias")};
    float *place = run->outputs + nn_element_count(work->batch[1]);
    for (int phase = FORWARD; phase < CLEAN_UP; phase++) {
        double start = now_ms();
        nn_scope scope = nn_scope_begin(nn);
        if (phase < BACKWARD) {
            nn_to_f32(nn_forward(work->model, work->batch[0]), run->outputs,
                      nn_element_count(work->batch[1]));
        } else {
            nn_tensor gradients[2];
            nn_grads(work->loss(work->model, work->batch), parameters, 2, gradients);
            nn_evaluate(nn, gradients, 2);
            int64_t count = nn_element_count(parameters[0]);
            nn_to_f32(gradients[0], place, count);
            nn_to_f32(gradients[1], place + count, nn_element_count(parameters[1]));
        }
        nn_scope_end(scope);
        run->ms[phase] = now_ms() - start;
    }
}

static int run_device(const bench_settings *settings, const nn_device_info *device, device_run *run)
{
    const workload *linear = find_workload("linear");
    double start = now_ms();
    nn_context *nn = open_context(settings, device->backend);
    nn_scope scope = nn_scope_begin(nn);
    training work = linear->build(nn, choose_sizes(linear, nn, settings->sizes));
    work.batch[0] = nn_keep(work.batch[0]);
    work.batch[1] = nn_keep(work.batch[1]);
    nn_scope_end(scope);
    nn_synchronize(nn);
    *run = (device_run){.id = device->id, .ms = {[CREATION] = now_ms() - start}};
    run->output_count =
        nn_element_count(work.batch[1]) + nn_layer_parameter_count(work.model, false);
    run->outputs = calloc((size_t)run->output_count + 1, sizeof *run->outputs);
    if (run->outputs)
        run_passes(nn, &work, run);
    else
        nn_fail(nn, NN_ERROR_MEMORY, "out of memory");
    start = now_ms();
    int status = close_context(nn, device->id);
    run->ms[CLEAN_UP] = now_ms() - start;
    return status;
}

static double largest_difference(const device_run *a, const device_run *b)
{
    double largest = 0;
    for (int64_t i = 0; i < a->output_count; i++) {
        double difference = fabs((double)a->outputs[i] - b->outputs[i]);
        largest = isnan(difference) ? INFINITY : fmax(largest, difference);
    }
    return largest;
}

static void print_json(const device_run *run)
{
    json_t *line = json_pack("{s:s, s:o}", "workload", "linear", "device", json_of_text(run->id));
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        char name[64];
        snprintf(name, sizeof name, "%s_ms", phase_names[phase]);
        set_number(line, name, run->ms[phase]);
    }
    set_number(line, "difference", run->difference);
    print_json_line(line, JSON_COMPACT);
}

static void print_table(const device_run *runs, int count)
{
    printf("%-18s", "linear, ms");
    for (int i = 0; i < count; i++)
        printf(" %12s", runs[i].id);
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        printf("\n%-18s", phase_names[phase]);
        for (int i = 0; i < count; i++)
            printf(" %12.3f", runs[i].ms[phase]);
    }
    printf("\n%-18s", "output difference");
    for (int i = 0; i < count; i++)
        printf(" %12.2g", runs[i].difference);
    printf("\n");
}

int bench_phases(const bench_settings *settings)
{
    nn_probe *probe = nn_probe_create(NULL);
    if (!probe)
        return tool_error("out of memory");
    device_run runs[MOST_DEVICES];
    int count = 0;
    int status = nn_probe_device(probe, 0) ? 0 : tool_error("there is no device: run nnprobe");
    for (int32_t i = 0; nn_probe_device(probe, i) && count < MOST_DEVICES; i++) {
        device_run *run = &runs[count];
        if (run_device(settings, nn_probe_device(probe, i), run) != 0) {
            free(run->outputs);
            status = 1;
            continue;
        }
        count++;
        run->difference = largest_difference(run, &runs[0]);
        if (run->difference > TOLERANCE && settings->precision == NN_PRECISION_FP32)
            status = tool_error("the outputs of %s differ from those of %s", run->id, runs[0].id);
        if (settings->json)
            print_json(run);
    }
    if (!settings->json && count > 0)
        print_table(runs, count);
    for (int i = 0; i < count; i++)
        free(runs[i].outputs);
    nn_probe_destroy(probe);
    return status;
}
