// A group of processes, as its two files see it.
#ifndef TRAIN_GROUP_H
#define TRAIN_GROUP_H

#include "graph/build.h"
#include "graph/owned.h"

#include <nngrad/group.h>

struct nn_group {
    owned link;
    nn_context *nn;
    nn_transport transport;
    bool broken; // every member knows it, and none communicates any more
    bool closed;
    double weight;
    double total_weight; // at the last roll call
    double *roll;        // room for what each member says there
    void *staging;       // host memory for gradients and weights on their way
    size_t staging_bytes;
};

// Every member says whether it has failed, and what it is about to do. False on all of them unless
// none has failed and all say the same. `what` differs if the signatures do.
bool roll_call(nn_group *self, const char *what, uint64_t signature);

// Takes what the transport returned. False if that is a failure.
bool transported(nn_group *self, const char *problem);

// Sums over the members, and waits for that.
bool sum_now(nn_group *self, double *numbers, int64_t count);

// Fails the context if memory runs out.
void reserve_staging(nn_group *self, size_t bytes);

uint64_t hash_type(uint64_t hash, nn_tensor x);

// An nn_combine_function, for a group.
void average_gradients(void *group, const nn_tensor *variables, nn_tensor *gradients,
                       int32_t count);

#endif
