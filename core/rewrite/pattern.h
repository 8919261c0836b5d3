// The language in which a rewrite is written. docs/rewrites.md explains it.
#ifndef REWRITE_PATTERN_H
#define REWRITE_PATTERN_H

#include "graph/context.h"
#include "ops/definitions.h"

enum { MAX_NAMES = 16, MAX_PARTS = 3 };

typedef struct match match;

typedef enum pattern_kind { IS_ANY, IS_NUMBER, IS_OP, IS_PRODUCT, IS_EITHER } pattern_kind;

typedef struct pattern {
    pattern_kind kind;
    int32_t name; // of what it matches: a node, or a number; 0 for none
    const op_def *op;
    bool (*accepts)(match *m, const node *found); // or NULL
    double number;                                // that a nameless number or factor must be
    const struct pattern *parts[MAX_PARTS];
} pattern;

#define PATTERN(...) (&(const pattern){__VA_ARGS__})

#define ANY(label) PATTERN(IS_ANY, .name = (label))
#define NUMBER(value) PATTERN(IS_NUMBER, .number = (value))
#define ANY_NUMBER(label) PATTERN(IS_NUMBER, .name = (label))
#define EITHER(...) PATTERN(IS_EITHER, .parts = {__VA_ARGS__})

// An op, and its first inputs. Those of add and mul match in either order.
#define OP(def, ...) OP_IF(0, def, NULL, __VA_ARGS__)
#define OP_IF(label, def, test, ...)                                                               \
    PATTERN(IS_OP, label, (const op_def *)&op_##def, test, .parts = {__VA_ARGS__})

// A number times the parts, however the multiplications, squares and divisions by numbers are
// ordered and bracketed. SCALED takes any number, and names it.
#define PRODUCT(value, ...) PATTERN(IS_PRODUCT, .number = (value), .parts = {__VA_ARGS__})
#define SCALED(label, ...) PATTERN(IS_PRODUCT, label, .parts = {__VA_ARGS__})

// A part that others refer to as &name. Use it past five levels of nesting: each level doubles the
// time that clang-tidy takes.
#define DEFINE(name, value) static const pattern name = {IS_EITHER, .parts = {value}}

// What a pattern has found so far.
typedef struct findings {
    node *nodes[MAX_NAMES];    // by name, or NULL
    double numbers[MAX_NAMES]; // by name, or 0
    uint32_t numbered;         // a bit for each name that has a number
    bool has_rough;            // among the products that are bypassed
    bool has_exact;
    int32_t bypassed_count;
} findings;

typedef struct rewrite {
    const pattern *pattern;
    bool (*condition)(const match *m); // or NULL
    // The root's elements in row-major order. They are given the root's shape and dtype.
    nn_tensor (*replacement)(match *m);
    bool in_gradients; // it also applies to what gradient rules build
} rewrite;

struct match {
    nn_context *nn;
    const rewrite *row;
    node *root;
    findings found;
    nn_number *bypassed; // the serials of the nodes that the replacement does without
    int32_t steps_left;
};

extern const rewrite rewrites[];
extern const int32_t rewrite_count;

static inline const node *node_named(const match *m, int32_t name)
{
    return m->found.nodes[name];
}

static inline const nn_shape *input_shape(const node *subject, int32_t index)
{
    return &subject->inputs[index]->type.shape;
}

// `back` is 1 for the last axis.
static inline int64_t size_from_end(const nn_shape *shape, int32_t back)
{
    return shape->rank < back ? 1 : shape->sizes[shape->rank - back];
}

// The tensor that ANY found.
nn_tensor tensor_named(const match *m, int32_t name);

// Notes that the replacement does without a node. False if it must not.
bool bypass(match *m, const node *subject);

// An earlier node with the same elements in the same order, or NULL. If `may_round`, they may have
// been rounded since, though no more than the root's are.
node *look_through(match *m, const node *subject, bool may_round);

// The number that all its elements hold, or NaN.
double number_in(match *m, const node *subject);

// Names a number. False if the name stands for another.
bool name_number(match *m, int32_t name, double value);

// Whether two numbers differ by no more than the rounding of a constant.
bool is_near(const match *m, double value, double wanted);

#endif
