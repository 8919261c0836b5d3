// A small checked computation on one device, which also measures its speed.
#ifndef NNPROBE_TRIAL_H
#define NNPROBE_TRIAL_H

#include <nngrad/context.h>

typedef struct trial_result {
    double matmul_gflops; // in f32
    double bandwidth_gbps;
} trial_result;

// A wrong result fails the context, as any other fault does.
trial_result run_trial(nn_context *nn);

#endif
