// The training workloads: a model, a loss, a batch and an optimizer each.
#ifndef NNBENCH_WORKLOADS_H
#define NNBENCH_WORKLOADS_H

#include "bench.h"

enum { MOST_TENSORS = 256 };

typedef struct training {
    nn_layer *model;
    nn_tensor (*loss)(nn_layer *model, const nn_tensor *batch);
    nn_tensor batch[MOST_TENSORS]; // the inputs, and then any targets
    int32_t batch_count;
    nn_optimizer *optimizer;
} training;

typedef struct workload {
    const char *name;
    training (*build)(nn_context *nn, workload_sizes sizes);
    workload_sizes sizes;
    workload_sizes gpu_sizes; // those that differ on a GPU
    bool takes_sequences;
    bool only_by_name; // not among those that run by default
    nn_function step;  // of the `training`, if that is not nn_minimize of its loss
} workload;

extern const workload workloads[]; // up to one with no name

const workload *find_workload(const char *name);

// The sizes that were asked for, and the workload's own for the rest.
workload_sizes choose_sizes(const workload *chosen, nn_context *nn, workload_sizes asked);

// ---- Workloads with a file of their own

training fno(nn_context *nn, workload_sizes sizes);
training gp(nn_context *nn, workload_sizes sizes);
training ode(nn_context *nn, workload_sizes sizes);
training unet3d(nn_context *nn, workload_sizes sizes);

// ---- per_sample.c

void step_per_sample(void *user, const nn_tensor *batch, nn_tensor *loss);

// ---- ode.c

nn_layer *perceptron(nn_context *nn, int64_t inputs, int64_t width, int64_t outputs); // with tanh
nn_tensor advanced(nn_tensor y, nn_tensor slope, double time);
nn_tensor runge_kutta(nn_layer *field, nn_tensor y, double h);

// ---- onnx.c

enum { USUAL_SEQUENCE = 128 };

// By its suffix, or since it is a file: nnbench reads no other kind.
bool is_onnx_path(const char *name);

// With no batch yet. With `vary`, the model must leave the length of a sequence free.
training onnx_training(nn_context *nn, const char *path, bool vary);
void make_onnx_batch(training *work, workload_sizes asked);

#endif
