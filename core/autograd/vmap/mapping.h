// Turning the graph of one sample into that of many.
//
// A tensor is *mapped* if it differs between samples. It then has one axis more than its node in
// the sample's graph, in front. That is also how the two kinds are told apart.
#ifndef AUTOGRAD_VMAP_MAPPING_H
#define AUTOGRAD_VMAP_MAPPING_H

#include "graph/subgraph.h"

// A placeholder in the sample's graph, and the mapped tensor for which it stands.
typedef struct stand_in {
    nn_tensor sample;
    nn_tensor mapped;
} stand_in;

// Set `nn` and `size`, and start it before the sample's graph is built.
typedef struct mapping {
    nn_context *nn;
    int64_t size; // of the new axis
    int64_t began;
    LIST(stand_in) stand_ins;
} mapping;

mapping mapping_begin(nn_context *nn, int64_t size);
void mapping_end(mapping *self);

// A new placeholder for one sample of a mapped tensor.
nn_tensor sample_of(mapping *self, nn_tensor mapped);

// The same for a placeholder that exists already.
void bind_sample(mapping *self, nn_tensor sample, nn_tensor mapped);

// Replaces each root that was computed from a stand-in, since the mapping began, by its value for
// all samples. NN_NO_TENSOR stays.
void map_roots(const mapping *self, nn_tensor *roots, int32_t count);

// x as a mapped tensor, where one sample has this rank. If it is not one, all samples share it.
nn_tensor spread(nn_tensor x, int32_t sample_rank, int64_t size);

// ---- Rules --------------------------------------------------------------------------------------

// A node of the sample's graph, of which at least one input is mapped.
typedef struct map_args {
    nn_context *nn;
    const node *subject;
    const nn_tensor *input;
    const bool *wanted; // for each result
    int64_t size;
} map_args;

bool is_mapped(const map_args *m, int32_t input);

// Sets the outputs that are wanted.
void map_node(const map_args *m, nn_tensor *outputs);

// The node's op once more, on other operands. If `attributes` is NULL, they are the node's.
void add_like(const map_args *m, const tensor_type *results, const nn_tensor *inputs,
              const nn_number *attributes, nn_tensor *outputs);

// kernels.c. False, having done nothing, if the kernel has no rule for these operands.
bool map_kernel(const map_args *m, nn_tensor *outputs);

// composites.c: any op that has a decomposition.
void map_composite(const map_args *m, nn_tensor *outputs);

// loops.c: a loop; and any op at all, as a loop over the samples.
void map_loop(const map_args *m, nn_tensor *outputs);
void map_one_by_one(const map_args *m, nn_tensor *outputs);

#endif
