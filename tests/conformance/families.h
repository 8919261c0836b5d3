// The families of cases, in the order in which they run. Each NAME has an add_NAME_cases.
#ifndef FAMILIES_H
#define FAMILIES_H

// clang-format off
#define FAMILIES(X)                                                                                \
    X(contract) X(creation) X(unary) X(binary) X(reduction) X(shape) X(indexing) X(product)        \
    X(convolution) X(extreme) X(pooling) X(norm) X(attention) X(loss) X(random) X(autograd)        \
    X(fourier) X(linalg) X(fault) X(limit) X(fusion) X(replay) X(graph) X(volume) X(sampling)
// clang-format on

#define DECLARE_FAMILY(name) void add_##name##_cases(void);
FAMILIES(DECLARE_FAMILY)

#endif
